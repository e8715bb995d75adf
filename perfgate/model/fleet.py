"""The matrix's settings for reaching its nodes, and for rolling a stack out over them."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

# A node's name can never be an option, a path or a shell's syntax.
NODE_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
HOOKS = ("reserve", "apply", "rollback", "rollback_image", "drain", "release", "notify")


@dataclass(frozen=True)
class NodeQuery:
    """Nodes that the scheduler knows by something other than their names."""

    partition: str | None = None
    feature: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Fleet:
    """The transport that reaches the nodes, and its options."""

    transport: str
    command: tuple[str, ...] = ()  # It starts perfgate on a node.
    options: tuple[str, ...] = ()  # They go to ssh, srun or kubectl.
    image: str | None = None
    parallel: int = 16
    wait: float = 120.0  # It may take so many seconds to reach a node, or to be given it.
    deadline: float = 3600.0  # One visit to a node may take so many seconds.
    kept_drivers: str | None = None  # A job must see this folder of its node, even in a pod.
    pod: dict[str, Any] = field(default_factory=dict)  # It patches the pod's spec.


@dataclass(frozen=True)
class Roster:
    """The nodes of one job over several, and the way in which their agents find each other."""

    nodes: tuple[str, ...]
    port: int  # The leader listens on it.
    key: str  # It takes only those who know this.
    wait: float  # So many seconds without a sign of life, and an agent counts as lost.
    stacks: dict[str, str] = field(default_factory=dict)  # These nodes run their own stack.
    address: str = ""  # The transport knows the leader by it.
    node: str | None = None  # This is the agent's own, unless its scheduler tells it that.


@dataclass(frozen=True)
class Wave:
    """How many of a SKU's nodes have the new stack once this wave is over."""

    count: int = 0
    share: float = 0.0


@dataclass(frozen=True)
class Canary:
    """The waves, waits and hooks of a rollout."""

    waves: tuple[Wave, ...] = (Wave(count=1), Wave(share=0.1), Wave(share=1.0))
    controls: int = 3
    runs: int = 3
    rounds: int | None = None
    soak: float = 600.0
    max_out: int = 10
    may_skip: float = 0.1
    idle_wait: float = 600.0
    reboot_wait: float = 900.0
    hook_timeout: float = 1800.0
    approve: bool = False  # Each wave after the first waits for `canary resume`.
    hooks: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def targets(self, nodes: int) -> list[int]:
        """Returns how many nodes are changed after each wave. Each wave adds at least one."""
        reached = [0]
        for wave in self.waves:
            wanted = max(wave.count, math.ceil(wave.share * nodes - 1e-9), reached[-1] + 1)
            reached.append(min(wanted, nodes))
        return reached[1:]
