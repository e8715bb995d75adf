"""Says what else differed between two runs of a line."""

from collections.abc import Mapping

from perfgate.history.lines import Point
from perfgate.history.model import DriverChange
from perfgate.ledger.encoding import Column
from perfgate.model.facts import changed_facts
from perfgate.model.units import count, some
from perfgate.scrubber.digests import differing, without_digest
from perfgate.scrubber.text import hide

_MOST_FACTS = 6
_MOST_CLAUSES = 3
# These are the facts of the driver and the system, each with its name in a sentence.
_OF_DRIVER = {
    "ROCm": "ROCm",
    "driver": "the driver",
    "OS kernel": "the OS kernel",
    "firmware": "the firmware",
    "NCCL version": "NCCL",
    "image digest": "the image",
}
_OF_CODE = ("commit", "revision", "build")
_OF_HOST = ("host", "node")
_VERSIONED = ("module ", "system package ", "package ")


def differences(before: Point, after: Point, columns: tuple[Column, Column]) -> tuple[str, ...]:
    """Returns each fact that differs, as the JSON lists them."""
    old, new = (
        column.identity | point.sheet.facts | _node(point)
        for column, point in zip(columns, (before, after), strict=True)
    )
    keys = changed_facts(old, new)
    said = [hide(f"{key} {old.get(key, 'none')} to {new.get(key, 'none')}") for key in keys]
    if len(said) > _MOST_FACTS:
        said[_MOST_FACTS:] = [f"and {len(said) - _MOST_FACTS} more"]
    return tuple(said)


def _node(point: Point) -> dict[str, str]:
    return {"node": point.sheet.target.node} if point.sheet.target.node else {}


def driver_change(before: Point, after: Point) -> DriverChange | None:
    """Returns the change of the stack, the driver or the system, by its most telling names."""
    old, new = before.sheet.facts, after.sheet.facts
    if before.sheet.stack == after.sheet.stack and (old is new or old == new):
        return None
    keys = changed_facts(old, new)
    said = [(new.get(k), _moved(_OF_DRIVER[k], k, old, new)) for k in _OF_DRIVER if k in keys]
    stacks = before.sheet.stack, after.sheet.stack
    if all(stacks) and stacks[0] != stacks[1]:
        said.insert(0, (stacks[1], f"the stack went from {stacks[0]} to {stacks[1]}"))
    if not said:
        versioned = [key for key in keys if key.startswith(_VERSIONED)]
        said = [(new.get(key), _moved(f"the {key}", key, old, new)) for key in versioned]
    libraries = [
        k.rpartition(" ")[2] for k in keys if new.get(k, old.get(k, "")).startswith("sha256 ")
    ]
    if not said and libraries:
        said = [("new libraries", f"the driver's files changed ({some(libraries, 2)})")]
    if not said:
        return None
    return DriverChange(after.run, said[0][0] or "", tuple(words for _, words in said))


def cause(before: Point, after: Point, columns: tuple[Column, Column], moved_host: bool) -> str:
    """Returns what changed, in words. `moved_host` says that a host's name means something here."""
    old, new = before.sheet.facts, after.sheet.facts
    clauses = []
    if keys := differing(columns[0].identity, columns[1].identity):
        clauses.append(f"the benchmark itself changed ({some(keys, 2)})")
    if moved_host and before.host and after.host and before.host != after.host:
        clauses.append(f"the host went from {before.host} to {after.host}")
    elif before.sheet.card and after.sheet.card and before.sheet.card != after.sheet.card:
        clauses.append("it is another card")
    keys = [key for key in changed_facts(old, new) if key not in _OF_HOST]
    if change := driver_change(before, after):
        clauses += change.clauses
        keys = [key for key in keys if key in _OF_CODE]
    clauses += [_moved(f"the {key}", key, old, new) for key in keys]
    return _sentence(clauses)


def _moved(subject: str, key: str, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    if key not in old or key not in new:
        return f"{subject} was {'added' if key in new else 'removed'}"
    values = [without_digest(facts[key]) for facts in (old, new)]
    if key in _OF_CODE and all(len(value) >= 12 and value.isalnum() for value in values):
        short = [value[:8] for value in values]
        values = short if short[0] != short[1] else values
    if values[0] == values[1] or max(map(len, values)) > 60:
        return f"{subject} changed"
    return f"{subject} went from {values[0]} to {values[1]}"


def _sentence(clauses: list[str]) -> str:
    if len(clauses) > _MOST_CLAUSES:
        rest = len(clauses) - _MOST_CLAUSES
        clauses = [*clauses[:_MOST_CLAUSES], f"{count(rest, 'other thing')} changed"]
    return "; ".join(clauses)
