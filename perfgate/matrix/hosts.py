"""Expands and folds lists of nodes in Slurm's notation, and says whether a SKU is for a host."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product

from perfgate.model.fleet import NODE_NAME
from perfgate.model.plan import Condition, Sku

MAX_NODES = 100_000  # In one list.
_ITEM = re.compile(r"(?:[^,\n\[]|\[[^\[\]]*\]?)+")  # A comma in brackets does not end one.
_RANGE = re.compile(r"\[([^\[\]]*)\]")
_ARCH_NAMES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Host:
    """A machine, as far as `when` and `nodes` can ask about it."""

    name: str
    os: str
    arch: str


def expand_nodes(*lists: str) -> list[str]:
    """Expands `sinfo`'s lists: `gpu[01-02,7],big` is gpu01, gpu02, gpu7 and big."""
    names: list[str] = []
    for written in lists:
        items = [item.strip() for item in _ITEM.findall(written) if item.strip()]
        for item in items or [written]:
            names += _expanded(item, at_most=MAX_NODES - len(names))
    return names


def fold_nodes(names: Iterable[str]) -> list[str]:
    """Returns the items from which `expand_nodes` makes these names, such as `gpu[01-40,43]`."""
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    items = []
    for name in names:
        if found := re.fullmatch(r"(.*?)(\d{1,9})(\D*)", name):
            numbers[found[1], found[3]].append(found[2])
        else:
            items.append(name)
    for (head, tail), written in numbers.items():
        spans: list[list[str]] = []
        for number in sorted(written, key=lambda digits: (len(digits), digits)):
            if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
                spans[-1][1:] = [number]
            else:
                spans.append([number])
        inside = ",".join("-".join(span) for span in spans)
        items.append(f"{head}[{inside}]{tail}" if written[1:] else f"{head}{inside}{tail}")
    return items


def _expanded(item: str, at_most: int) -> list[str]:
    """Returns the names of one item. Their number and length are checked before any is made."""
    pieces = _RANGE.split(item)
    choices, total, longest = [], 1, ""
    for index, piece in enumerate(pieces):
        choices.append(_numbers(piece) if index % 2 else [piece])
        total *= len(choices[-1])
        if total > at_most:
            raise ValueError(f"with '{item[:80]}' the list has more than {MAX_NODES:,} nodes")
        longest += max(choices[-1], key=len)
        if longest and not NODE_NAME.fullmatch(longest):
            break
    if not NODE_NAME.fullmatch(longest):
        raise ValueError(f"'{item[:80]}' is not a host name or a range such as gpu[01-40]")
    return ["".join(name) for name in product(*choices)]


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for written in ranges.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", written)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not span:
            raise ValueError(f"[{ranges[:80]}] is not a range such as [01-40] or [1-3,7]")
        if len(numbers) + len(span) > MAX_NODES:
            raise ValueError(f"[{ranges[:80]}] makes more than {MAX_NODES:,} nodes")
        numbers += [str(number).zfill(len(match[1])) for number in span]
    return numbers


def _names(host: Host) -> set[str]:
    return {host.name.lower(), host.name.lower().partition(".")[0]}


def _arch(name: str) -> str:
    return _ARCH_NAMES.get(name.lower(), name.lower())


def _holds(condition: Condition, host: Host) -> bool:
    tests = [
        ([_arch(glob) for glob in condition.arch], {_arch(host.arch)}),
        (list(condition.os), {host.os.lower()}),
        (list(condition.host), _names(host)),
    ]
    for globs, values in tests:
        if globs and not any(
            fnmatchcase(value, glob.lower()) for glob in globs for value in values
        ):
            return False
    return not (condition.negated and _holds(condition.negated, host))


def why_left_out(sku: Sku, host: Host) -> str | None:
    """Returns the reason why the SKU does not apply to the host, or None if it does."""
    if sku.nodes and _names(host).isdisjoint(node.lower() for node in sku.nodes):
        return f"{host.name} is not among its `nodes`"
    if not _holds(sku.when, host):
        return f"its `when` does not hold on {host.name} ({host.os}, {host.arch})"
    return None
