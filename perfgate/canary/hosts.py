"""Says which node and SKU a file of results belongs to, however its host name is spelled."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from perfgate.model.run import Target

UNNAMED = "all"  # This is the SKU of tables that nothing else names.
_SUFFIXES = (
    ".gz", ".xz", ".bz2", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt",
    ".log", ".out", ".md", ".xml",
)  # fmt: skip


def stem_of(file: Path) -> str:
    while file.suffix.lower() in _SUFFIXES:
        file = file.with_suffix("")
    return file.name


class Hosts:
    """Known host names. A full name and a short one are the same host, in any letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.lower(): name for name in names}
        self._by_short: dict[str, list[str]] = defaultdict(list)
        for lowered, name in self._names.items():
            self._by_short[lowered.partition(".")[0]].append(name)

    def find(self, spelling: str) -> str | None:
        """The known name that it stands for, unless there is none or there are several."""
        lowered = spelling.lower()
        if lowered in self._names:
            return self._names[lowered]
        same = [
            name
            for name in self._by_short.get(lowered.partition(".")[0], ())
            if lowered.startswith(f"{name.lower()}.") or name.lower().startswith(f"{lowered}.")
        ]
        return same[0] if len(same) == 1 else None


def node_of(written: str, folders: tuple[str, ...], hosts: Hosts) -> str:
    """`folders` are those between the side's folder and the file. One may be the node's."""
    return next(filter(None, map(hosts.find, (written, *reversed(folders)))), written)


def sku_of(target: Target, folders: tuple[str, ...], listed: Mapping[str, list[str]]) -> str:
    """`listed` has each node's SKUs. A folder's name counts where they do not settle it."""
    if target.sku:
        return target.sku
    if skus := listed.get(str(target.node)):
        return next((folder for folder in folders if folder in skus), skus[0])
    return folders[0] if folders else UNNAMED
