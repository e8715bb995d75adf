"""The results of the doctor's checks."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

PROBED = "probe"  # This is the topic of the check that sums up a probe.


class Health(StrEnum):
    """The result of one check, from most to least in need of a look."""

    FAIL = "fail"
    WARN = "warn"
    OK = "ok"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True)
class Checkup:
    """One check: what it saw, what that means, and what to do."""

    topic: str
    health: Health
    saw: str
    means: str = ""
    remedy: str = ""
    log: str = ""
    stack: str | None = None
    node: str | None = None


@dataclass(frozen=True)
class Examination:
    """All of a doctor's checks, with failures and their causes first. It is true if none failed."""

    checks: tuple[Checkup, ...]

    @classmethod
    def of(cls, checks: Iterable[Checkup]) -> "Examination":
        order = list(Health)
        return cls(tuple(sorted(dict.fromkeys(checks), key=lambda c: order.index(c.health))))

    @property
    def failures(self) -> list[Checkup]:
        return [check for check in self.checks if check.health is Health.FAIL]

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        return "\n".join(f"{c.topic}: {c.saw}. {c.remedy}" for c in self.failures) or "ok"
