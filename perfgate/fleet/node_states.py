"""The states of a node that perfgate changes, and the table of hooks that move it between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

NO_BATCH = -1  # A hook that belongs to none of a canary's batches has this number.


class Hook(StrEnum):
    """One of the user's commands that moves a node from one state to another."""

    RESERVE = "reserve"
    APPLY = "apply"
    ROLLBACK = "rollback"
    ROLLBACK_IMAGE = "rollback_image"
    DRAIN = "drain"
    RELEASE = "release"


@dataclass(frozen=True)
class Hooked:
    """A journal entry that says that a hook has started on a node, or how it ended."""

    batch: int
    node: str
    hook: Hook
    state: Literal["started", "done", "failed"]
    detail: str = ""  # How it failed.
    stack: str = ""  # What the hook was given as {stack}. Older rollouts did not record it.
    event: Literal["hook"] = "hook"
    is_absent: bool = False  # The matrix has no such hook, so nothing was done to the node.


class NodeState(StrEnum):
    """Where a node stands, by the journal: in service or not, and changed or not."""

    SERVING = "serving"  # It is in service, on the stack that it is meant to return to.
    IN_DOUBT = "in-doubt"  # Its reserve or release failed or was cut off, so it may be serving.
    RESERVED = "reserved"  # It is out of service, and has not been changed.
    CHANGED = "changed"  # It is out of service. An apply began, and no rollback has ended since.
    RESTORED = "restored"  # It is out of service. Its rollback ended, which has yet to be proved.
    UPGRADED = "upgraded"  # It is in service, and keeps the stack that was applied.
    UPGRADED_IN_DOUBT = "upgraded-in-doubt"  # It is in doubt, and has the stack that was applied.
    DRAINED = "drained"  # Its rollback ended, but it did not recover.
    DRAINED_CHANGED = "drained-changed"  # It is drained, and its rollback did not end well.
    DRAINED_UNCHANGED = "drained-unchanged"  # Its driver hung before anything was changed.

    def allows(self, hook: Hook) -> bool:
        return hook in TRANSITIONS[self]

    @property
    def is_in_service(self) -> bool:
        return self in (NodeState.SERVING, NodeState.UPGRADED)

    @property
    def is_drained(self) -> bool:
        return self in (NodeState.DRAINED, NodeState.DRAINED_CHANGED, NodeState.DRAINED_UNCHANGED)

    @property
    def is_held(self) -> bool:
        """Whether it is known to be out of service."""
        return self.allows(Hook.APPLY)

    @property
    def is_changed(self) -> bool:
        return self in _CHANGED_STATES


class Transition(NamedTuple):
    """Where a hook takes a node. A hook that fails or is cut off leaves it in `started`."""

    started: NodeState
    done: NodeState


_CHANGED_STATES = (
    NodeState.CHANGED,
    NodeState.UPGRADED,
    NodeState.UPGRADED_IN_DOUBT,
    NodeState.DRAINED_CHANGED,
)

# A hook that is not in a state's row never runs on a node in that state.
TRANSITIONS: dict[NodeState, dict[Hook, Transition]] = {
    NodeState.SERVING: {
        Hook.RESERVE: Transition(NodeState.IN_DOUBT, NodeState.RESERVED),
    },
    NodeState.IN_DOUBT: {
        Hook.RESERVE: Transition(NodeState.IN_DOUBT, NodeState.RESERVED),
        Hook.RELEASE: Transition(NodeState.IN_DOUBT, NodeState.SERVING),
    },
    NodeState.RESERVED: {
        Hook.RESERVE: Transition(NodeState.RESERVED, NodeState.RESERVED),
        Hook.APPLY: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.DRAIN: Transition(NodeState.DRAINED_UNCHANGED, NodeState.DRAINED_UNCHANGED),
        Hook.RELEASE: Transition(NodeState.IN_DOUBT, NodeState.SERVING),
    },
    NodeState.CHANGED: {
        Hook.RESERVE: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.APPLY: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.ROLLBACK: Transition(NodeState.CHANGED, NodeState.RESTORED),
        Hook.ROLLBACK_IMAGE: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.DRAIN: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.RELEASE: Transition(NodeState.UPGRADED_IN_DOUBT, NodeState.UPGRADED),
    },
    NodeState.RESTORED: {
        Hook.RESERVE: Transition(NodeState.RESTORED, NodeState.RESTORED),
        Hook.APPLY: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.ROLLBACK: Transition(NodeState.CHANGED, NodeState.RESTORED),
        Hook.ROLLBACK_IMAGE: Transition(NodeState.RESTORED, NodeState.RESTORED),
        Hook.DRAIN: Transition(NodeState.DRAINED, NodeState.DRAINED),
        Hook.RELEASE: Transition(NodeState.IN_DOUBT, NodeState.SERVING),
    },
    NodeState.UPGRADED: {
        Hook.RESERVE: Transition(NodeState.UPGRADED_IN_DOUBT, NodeState.CHANGED),
    },
    NodeState.UPGRADED_IN_DOUBT: {
        Hook.RESERVE: Transition(NodeState.UPGRADED_IN_DOUBT, NodeState.CHANGED),
        # A node that cannot be reserved is rolled back all the same, since the stack may do harm.
        Hook.ROLLBACK: Transition(NodeState.CHANGED, NodeState.RESTORED),
        Hook.RELEASE: Transition(NodeState.UPGRADED_IN_DOUBT, NodeState.UPGRADED),
    },
    NodeState.DRAINED: {
        Hook.RESERVE: Transition(NodeState.DRAINED, NodeState.DRAINED),
        Hook.APPLY: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.ROLLBACK: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED),
        Hook.ROLLBACK_IMAGE: Transition(NodeState.DRAINED, NodeState.DRAINED),
        Hook.DRAIN: Transition(NodeState.DRAINED, NodeState.DRAINED),
        Hook.RELEASE: Transition(NodeState.IN_DOUBT, NodeState.SERVING),
    },
    NodeState.DRAINED_CHANGED: {
        Hook.RESERVE: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.APPLY: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.ROLLBACK: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED),
        Hook.ROLLBACK_IMAGE: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.DRAIN: Transition(NodeState.DRAINED_CHANGED, NodeState.DRAINED_CHANGED),
        Hook.RELEASE: Transition(NodeState.UPGRADED_IN_DOUBT, NodeState.UPGRADED),
    },
    NodeState.DRAINED_UNCHANGED: {
        Hook.RESERVE: Transition(NodeState.DRAINED_UNCHANGED, NodeState.DRAINED_UNCHANGED),
        Hook.APPLY: Transition(NodeState.CHANGED, NodeState.CHANGED),
        Hook.DRAIN: Transition(NodeState.DRAINED_UNCHANGED, NodeState.DRAINED_UNCHANGED),
        Hook.RELEASE: Transition(NodeState.IN_DOUBT, NodeState.SERVING),
    },
}

# Where a node shows another stack than the journal remembers, its state is corrected by these.
_IF_CHANGED = {
    NodeState.SERVING: NodeState.UPGRADED,
    NodeState.IN_DOUBT: NodeState.UPGRADED_IN_DOUBT,
    NodeState.RESERVED: NodeState.CHANGED,
    NodeState.RESTORED: NodeState.CHANGED,
    NodeState.DRAINED_UNCHANGED: NodeState.DRAINED_CHANGED,
    NodeState.DRAINED: NodeState.DRAINED_CHANGED,
}
_IF_UNCHANGED = {
    NodeState.UPGRADED: NodeState.SERVING,
    NodeState.UPGRADED_IN_DOUBT: NodeState.IN_DOUBT,
    NodeState.CHANGED: NodeState.RESTORED,
    NodeState.DRAINED_CHANGED: NodeState.DRAINED,
}


def state_after(state: NodeState, entry: Hooked) -> NodeState:
    """Returns the next state. An old journal's hook that the table forbids counts as a change."""
    row = TRANSITIONS[state if state.allows(entry.hook) else NodeState.CHANGED]
    return row[entry.hook].done if entry.state == "done" else row[entry.hook].started


class HookLog:
    """The hook entries of one journal, and the state that they add up to for each node."""

    def __init__(self, events: Iterable[object] = ()) -> None:
        self._entries: dict[str, list[Hooked]] = {}
        self._states: dict[str, NodeState] = {}
        for event in events:
            if isinstance(event, Hooked):
                self.add(event)

    def add(self, entry: Hooked) -> None:
        self._entries.setdefault(entry.node, []).append(entry)
        self._states[entry.node] = state_after(self.state(entry.node), entry)

    def correct(self, node: str, is_changed: bool) -> None:
        """Takes in what the node has shown, which outweighs the hooks' entries."""
        state = self.state(node)
        self._states[node] = (_IF_CHANGED if is_changed else _IF_UNCHANGED).get(state, state)

    def forget(self, node: str) -> None:
        self._entries.pop(node, None)
        self._states.pop(node, None)

    def state(self, node: str) -> NodeState:
        return self._states.get(node, NodeState.SERVING)

    def entries(self, node: str, *hooks: Hook) -> list[Hooked]:
        """Returns the node's entries for these hooks, oldest first."""
        return [entry for entry in self._entries.get(node, ()) if entry.hook in hooks]

    def in_batch(self, batch: int, node: str, hook: Hook) -> Hooked | None:
        """Returns the newest entry of that hook in that batch, if it has begun there."""
        newest_first = reversed(self.entries(node, hook))
        return next((entry for entry in newest_first if entry.batch == batch), None)

    def why_not_drained(self, node: str) -> str | None:
        """Says where a node really is, if it was to be drained and no hook has done that."""
        drains, reserves = self.entries(node, Hook.DRAIN), self.entries(node, Hook.RESERVE)
        if not drains or not self.state(node).is_drained:
            return None
        where = "still in service" if reserves and reserves[-1].is_absent else "still reserved"
        if drains[-1].is_absent:
            return f"{where}, as there is no drain hook"
        return None if drains[-1].state == "done" else f"{where}, as the drain hook did not succeed"

    def _nodes(self, is_wanted: Callable[[NodeState], bool]) -> set[str]:
        # The copy is made in one step, while other threads may be adding entries.
        return {node for node, state in self._states.copy().items() if is_wanted(state)}

    @property
    def changed(self) -> set[str]:
        return self._nodes(lambda state: state.is_changed)

    @property
    def drained(self) -> set[str]:
        return self._nodes(lambda state: state.is_drained)

    @property
    def out_of_service(self) -> set[str]:
        """The nodes that are drained or reserved, or may be."""
        return self._nodes(lambda state: not state.is_in_service)

    @property
    def reserved(self) -> set[str]:
        return self.out_of_service - self.drained
