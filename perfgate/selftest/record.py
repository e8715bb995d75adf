"""The selftest's file holds each check, and all that its maintainers need to mend a failed one."""

from dataclasses import dataclass
from typing import Any, Literal

from perfgate.model.fingerprint import Fingerprint

CheckOutcome = Literal["pass", "warn", "fail", "skipped"]


@dataclass(frozen=True)
class Check:
    """One thing that was tried, and what came of it."""

    name: str
    outcome: CheckOutcome
    detail: str = ""
    log: str = ""


@dataclass(frozen=True)
class Record:
    """A whole selftest. It fails if any of its checks does."""

    outcome: Literal["pass", "fail"]
    perfgate: str
    seconds: float
    host: dict[str, Any]  # These are its architecture, cores, memory and cards, and not its name.
    checks: tuple[Check, ...]
    loaded: dict[str, Fingerprint]  # Each SKU's workers loaded this.
    sensors: dict[str, dict[str, Any]]
