"""The journal entries that a rollout and a bisect have in common."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Hooked:
    batch: int
    node: str
    hook: str
    state: Literal["started", "done", "failed"]
    detail: str = ""
    event: Literal["hook"] = "hook"


@dataclass(frozen=True)
class Marked:
    """`finished` ends a pass. `reopened` starts another, for what the last one left."""

    event: Literal["finished", "reopened"]
