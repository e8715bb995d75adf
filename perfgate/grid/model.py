"""The data of the grid: its cells, and the kept result behind each."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from perfgate.ledger.folder import Entry, Ledger
from perfgate.model.findings import Outcome
from perfgate.model.record import PairResult, Standing
from perfgate.model.verdict import EXIT_CODES
from perfgate.report.addresses import view_of

SITE_REPORTS = "reports"


def page_of(entry: Entry) -> str:
    """Returns the path of its report within the site."""
    return f"{SITE_REPORTS}/{entry.name}.html"


def link_to(entry: Entry, pair: PairResult | None) -> str:
    """Returns the address of a pair within its report, which begins with the worst pair."""
    if pair and entry.record.kind == "gate" and len(entry.record.pairs) > 1:
        return page_of(entry) + view_of(sku=pair.sku, stack=pair.stack)
    return page_of(entry)


@dataclass(frozen=True)
class Evidence:
    """One kept result of a stack on a SKU, with each reason why it no longer holds."""

    entry: Entry
    pair: PairResult
    stale: tuple[str, ...] = ()

    @property
    def started(self) -> datetime:
        return self.entry.record.started


@dataclass(frozen=True)
class Cell:
    """What is known of one stack on one SKU."""

    sku: str
    stack: str
    evidence: Evidence | None = None
    is_known_good: bool = False
    partial: tuple[str, ...] = ()  # These say what a pass does not cover.
    notes: tuple[str, ...] = ()
    earlier_regression: str | None = None  # This note is too important to be folded away.
    proof: tuple[Evidence, ...] = ()  # These passes add up to a whole one.
    # A stack that is whatever its nodes have installed gets a cell for each version of the driver.
    # That of an earlier version is named `stack@version`.
    driver: str | None = None

    @property
    def outcome(self) -> Standing:
        return self.evidence.pair.outcome if self.evidence else Standing.UNTESTED

    @property
    def stale(self) -> tuple[str, ...]:
        return self.evidence.stale if self.evidence else ()

    @property
    def widened(self) -> str | None:
        """Says how far the tolerances of a pass were widened, if they were."""
        behind = (self.evidence, *self.proof) if self.evidence and self.outcome.is_good else ()
        return next(filter(None, (result.pair.widened for result in behind)), None)

    @property
    def is_failure(self) -> bool:
        """Whether it was tested, and is no pass that still holds."""
        return bool(self.stale) or self.outcome.rank < Standing.UNTESTED.rank

    @property
    def family(self) -> str:
        """The name of its stack in the matrix, without a driver's version."""
        return self.stack.removesuffix(f"@{self.driver}")

    def answer(self, whole: bool = True) -> Outcome:
        """Returns what a deployment script is told. Without `whole`, a partial pass is enough."""
        if self.stale or self.outcome is Standing.UNTESTED or (whole and self.partial):
            return Outcome.INCONCLUSIVE
        return Outcome.PASS if self.outcome.is_good else Outcome(self.outcome.value)


@dataclass(frozen=True)
class Asked:
    """The SKUs and stacks that a grid is narrowed to. Where none is named, all are meant."""

    skus: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()

    def has(self, sku: str | None, stack: str | None) -> bool:
        return sku in (self.skus or [sku]) and stack in (self.stacks or [stack])

    def within(self, ledger: Ledger) -> Ledger:
        """Returns the kept results that say something about these."""
        if not (self.skus or self.stacks):
            return ledger
        entries = (
            entry
            for entry in ledger.entries
            if any(self.has(pair.sku, pair.stack) for pair in entry.record.pairs)
        )
        return replace(ledger, entries=tuple(entries))


@dataclass(frozen=True)
class Grid:
    """The cells of each SKU and stack, in the order of the matrix."""

    cells: tuple[Cell, ...]
    at: datetime
    results: int  # It was made from so many records.
    left_out: tuple[str, ...] = ()  # Each line names a file, and gives the reason.
    retired: tuple[str, ...] = ()  # These stacks have results, and the matrix no longer has them.
    asked: Asked = Asked()

    @property
    def skus(self) -> list[str]:
        return list(dict.fromkeys(cell.sku for cell in self.cells))

    @cached_property
    def stacks(self) -> list[str]:
        """The names of its columns. The versions of one stack stand together, with today's last."""
        names: dict[str, dict[str, None]] = {}
        for cell in self.cells:
            names.setdefault(cell.family, {})[cell.stack] = None
        return [name for stack, of in names.items() for name in sorted(of, key=stack.__eq__)]

    def heading(self, stack: str) -> str:
        """Returns a column's name, with the driver's version if all of its cells have one."""
        versions = {cell.driver for cell in self.cells if cell.stack == stack and cell.driver}
        at_version = f"@{versions.pop()}" if len(versions) == 1 else ""
        return stack.removesuffix(at_version) + at_version

    def row(self, sku: str) -> list[Cell]:
        cells = {cell.stack: cell for cell in self.cells if cell.sku == sku}
        return [cells.get(stack) or Cell(sku, stack) for stack in self.stacks]

    @property
    def counts(self) -> Counter[Standing]:
        """Counts the cells of each standing, without stale results."""
        return Counter(cell.outcome for cell in self.cells if not cell.stale)

    def exit_code(self, whole: bool = True) -> int:
        """Returns the exit code of the worst cell."""
        answers = (cell.answer(whole) for cell in self.cells)
        return EXIT_CODES[min(answers, key=lambda outcome: outcome.rank)]
