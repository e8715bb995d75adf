"""The map of nodes by benchmarks, and the table of readings to which its cells lead.

A page carries every reading as data, from which its script draws what the filters leave. All words
are made here. Only the worst readings are also written as HTML, for viewers that block scripts.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from perfgate.model.target import Target
from perfgate.report.document import Tone
from perfgate.report.plots import Bar, ChangeAxis
from perfgate.report.words import printable

Value = TypeVar("Value", bound=Hashable)
_MOST_WRITTEN = 150
_RANKS = {tone: rank for rank, tone in enumerate(Tone)}


class Reading(NamedTuple):
    """What one metric came to on one device, or what befell that device."""

    target: Target
    benchmark: str  # What concerns no benchmark has a name of its own, such as a finding's code.
    tone: Tone
    failed: bool  # Whether "Failures only" keeps it.
    metric: str = ""
    change: str = ""
    size: float | None = None  # The table sorts the changes by this.
    label: str = ""  # The outcome in a word, if that is not the tone's name.
    note: str = ""
    stack: str | None = None
    numbers: Sequence[str] = ()  # There is one for each of the map's `titles`, or none at all.
    bar: Bar | None = None

    @property
    def outcome(self) -> str:
        return f"{self.tone.symbol or '·'} {self.label or self.tone}"

    def number(self, column: int) -> str:
        return self.numbers[column] if self.numbers else ""


class NodeMap:
    """All readings of a page. Within a tone they keep their order, so give the worst first."""

    def __init__(
        self,
        readings: Iterable[Reading],
        titles: Sequence[str] = (),
        axis: ChangeAxis | None = None,
    ) -> None:
        self.readings = sorted(readings, key=lambda row: (not row.failed, _RANKS[row.tone]))
        self.axis = axis if axis and axis.is_used else None
        self.columns = {
            column: title
            for column, title in enumerate(titles)
            if any(row.number(column) for row in self.readings)
        }
        self._places = _Column((row.target, row.stack) for row in self.readings)
        parts = [_parts(*place) for place in self._places.values]
        # A place is named by those of its SKU, stack, node and device that tell it from others.
        self._telling = [len(set(filter(None, part))) > 1 for part in zip(*parts, strict=True)]

    @property
    def has_places(self) -> bool:
        return any(self._telling)

    @property
    def written(self) -> list[Reading]:
        return self.readings[:_MOST_WRITTEN]

    def where(self, target: Target, stack: str | None) -> str:
        parts = zip(_parts(target, stack), self._telling, strict=True)
        return " ".join(part for part, is_telling in parts if part and is_telling)

    def further_failures(self) -> dict[tuple[str, str], list[str]]:
        """Returns the nodes of the failures that are not `written`, by outcome and metric."""
        nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for row in self.readings[_MOST_WRITTEN:]:
            if row.failed:
                where = self.where(row.target.whole_node, row.stack) or row.target.device or ""
                nodes[row.outcome, f"{row.benchmark} {row.metric}"][where] = None
        return {failure: list(names) for failure, names in nodes.items()}

    def data(self) -> dict[str, object]:
        """Returns the readings by columns, as nodemap.js takes them."""
        rows = self.readings
        kinds = _Column((r.benchmark, r.metric, r.tone, r.outcome, r.failed, r.note) for r in rows)
        changes = _Column(row.change for row in rows)
        sizes = {row.change: row.size for row in reversed(rows)}
        return {
            "count": len(rows),
            "place": self._places.data(_parts(*place) for place in self._places.values),
            "kind": kinds.data(),
            "change": changes.data((change, sizes[change]) for change in changes.values),
            "bar": _Column(row.bar for row in rows).data(),
            "numbers": [_Column(row.number(n) for row in rows).data() for n in self.columns],
        }


def _parts(target: Target, stack: str | None) -> tuple[str, ...]:
    return target.sku or "", stack or "", target.node or "", target.device or ""


class _Column(Generic[Value]):
    """Holds each distinct value once, since a fleet repeats most of them thousands of times."""

    def __init__(self, cells: Iterable[Value]) -> None:
        numbers: dict[Value, int] = {}
        self._indexes = [numbers.setdefault(cell, len(numbers)) for cell in cells]
        self.values = list(numbers)

    def data(self, shown: Iterable[object] | None = None) -> dict[str, object]:
        """Returns each row's index with the values, or with what is `shown` in their place."""
        values = list(map(_printable, self.values if shown is None else shown))
        return {"values": values, "indexes": self._indexes if len(values) > 1 else []}


def _printable(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value
