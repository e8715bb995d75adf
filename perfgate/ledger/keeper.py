"""Adds a command's result to the ledger, and turns whatever goes wrong with that into a warning."""

import gzip
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

from perfgate.ledger import ageing, folder, spares
from perfgate.ledger.encoding import Sheet
from perfgate.ledger.pairs import Scope, with_evidence
from perfgate.ledger.sheets import sheet_of
from perfgate.model.errors import InputError
from perfgate.model.pair import Comparison
from perfgate.model.record import PairResult, Record, RecordKind, Standing
from perfgate.model.run import Measurement, Run
from perfgate.node.probes.host import host_name
from perfgate.report import words
from perfgate.report.folder import Files, encoded
from perfgate.store.reports import BISECT, CANARY, REPORT, VERDICT
from perfgate.version import __version__

SummedUp = tuple[Record, Sequence[Sheet]]
_DIGITS = 6


class Keeper:
    """Keeps one command's result. Nothing that happens here may change its verdict."""

    def __init__(self, matrix: Path, warn: Callable[[str], None], command: str = "") -> None:
        self._matrix, self._warn, self._command = matrix, warn, command
        self._early: dict[tuple[str, str], list[Path]] = {}
        self._lock = threading.Lock()  # Each device and each node has a thread.

    def keep_regression(
        self, kind: RecordKind, scope: Scope, sku: str, stack: str, baseline: str | None
    ) -> None:
        """Keeps a regression at once, in case the command never gets to its verdict."""
        with self._lock, self._warning("this regression is not kept yet"):
            if (sku, stack) in self._early or scope.selection.plan.earlier:
                return
            self._early[sku, stack] = []
            reason = f"a {kind} found a regression, and has not kept its verdict"
            pair = replace(
                scope.pair(sku, stack, baseline, Standing.REGRESSION, reason),
                failed=tuple(benchmark.name for benchmark in scope.benchmarks(sku)),
            )
            record = Record(kind, datetime.now(UTC), "regression", (pair,), follows=scope.follows)
            self._early[sku, stack] = self._add(record, (), {})[0]

    def keep(self, summed_up: Callable[[], SummedUp], files: Files) -> None:
        """Takes the verdict, the page and the samples from the report's files."""
        with self._warning("this result is not kept"):
            record, sheets = summed_up()
            early = list(chain.from_iterable(self._early.values()))
            tags = sorted({str(folder.tag_in(path.name)) for path in early})
            record = replace(record, replaces=tuple(tags))
            made, refusal = self._add(record, sheets, encoded(files))
            # Where only marks were made, or only spares, the early records must go on telling.
            for path in () if refusal else early:
                with suppress(OSError):
                    folder.remove(path)
            if refusal:
                self._warn(f"warning: this result is not kept: {refusal}")
                if made:
                    self._warn(f"The grid still learns of the failure, from {made[0]}.")
                return
            with self._warning("old samples are not deleted"):
                spares.move_home(self._matrix)
                ageing.age(made[0].parent, datetime.now(UTC), spared=made[0])

    def _add(
        self, record: Record, sheets: Sequence[Sheet], contents: Mapping[str, bytes]
    ) -> tuple[list[Path], InputError | None]:
        """Returns the paths that it made, and why the folder of results refused, if it did."""
        record = replace(record, command=self._command, host=host_name(), perfgate=__version__)
        lasting = {
            f"{name}.gz": _packed(contents[name])
            for name in (VERDICT, CANARY, BISECT)
            if name in contents
        }
        heavy = {name: contents[name] for name in (REPORT, *ageing.SAMPLES) if name in contents}
        add = partial(folder.add, record=record, sheets=sheets, lasting=lasting)
        results = folder.folder_of(self._matrix)
        try:
            return [add(results, ageing=heavy).folder], None
        except InputError as error:
            refusal = error
        with suppress(InputError):  # The disk may have room for it without its page and samples.
            return [add(results).folder], None
        return spares.add_anywhere(self._matrix, record, add) if record.failures else [], refusal

    @contextmanager
    def _warning(self, failure: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._warn(f"warning: {failure}: {error}")
        except Exception as error:
            self._warn(f"warning: {failure}, by a bug in perfgate: {error!r}")


def sum_up_gate(kind: RecordKind, scope: Scope, comparison: Comparison, run: Run) -> SummedUp:
    plan = scope.selection.plan
    record = Record(
        kind,
        run.started or datetime.now(UTC),
        comparison.verdict.outcome.value,
        tuple(_pairs_of_gate(scope, comparison, run)),
        against=plan.earlier.name if plan.earlier else None,
        follows=scope.follows,
    )
    sheets = [sheet_of(measurement, plan.policy) for measurement in run.measurements]
    return record, [sheet for sheet in sheets if sheet.columns]


def _pairs_of_gate(scope: Scope, comparison: Comparison, run: Run) -> Iterator[PairResult]:
    for pair in comparison.verdict.pairs:
        sku, compared = scope.matrix.skus[str(pair.sku)], comparison.of_pair(pair)
        verdict, waivers = compared.verdict, scope.selection.plan.policy.waivers
        outcome, reason = Standing(pair.outcome.value), words.headline(verdict)
        measured = [pair.candidate for pair in compared.pairs if pair.candidate]
        baselines = [p.baseline for p in compared.pairs if isinstance(p.baseline, Measurement)]
        # A node that could not be reached or changed names no stack, and must not go unrecorded.
        for stack in [pair.stack] if pair.stack else scope.candidates or sku.candidates:
            result = scope.pair(
                sku.name, stack, pair.baseline, outcome, reason, measured, baselines
            )
            yield with_evidence(result, verdict.metrics, verdict.findings, waivers, run.day)


def _packed(document: bytes) -> bytes:
    """Packs a verdict to be kept for good, without the digits that are only noise."""
    rounded = json.loads(document, parse_float=lambda text: float(f"{float(text):.{_DIGITS}g}"))
    return gzip.compress(json.dumps(rounded, separators=(",", ":")).encode() + b"\n", mtime=0)
