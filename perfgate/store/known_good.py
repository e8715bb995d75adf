"""Keeps known-good.json, which names the stack that each SKU was last promoted to."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from perfgate.store import documents
from perfgate.store.files import write_atomically

FILE = "known-good.json"


@dataclass(frozen=True)
class Promotion:
    """A stack that became a SKU's known-good one, what its nodes then loaded, and when."""

    stack: str
    loaded: str
    at: datetime


@dataclass(frozen=True)
class _KnownGood:
    skus: dict[str, Promotion]


def read_known_good(folder: Path) -> dict[str, Promotion]:
    path = folder / FILE
    if not path.exists():
        return {}
    return documents.load(_KnownGood, path).skus


def promote(folder: Path, sku: str, promotion: Promotion) -> None:
    known = _KnownGood(read_known_good(folder) | {sku: promotion})
    write_atomically({folder / FILE: documents.encode("known-good", known, indent=1)})
