"""The one way to change a node: reserve, apply, prove, roll back, and release or drain.

`NodeChanger` has the steps. `HeldNode` takes one node through them, for a bisect or a switchback,
and `canary/steps.py` takes a rollout's nodes. Each hook is journalled before it starts, and
runs only where the table in `node_states.py` allows it. The journal is only a memory: whether a
node has a stack is always settled by asking the node, in `proof.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from perfgate.fleet.access import NodeAccess
from perfgate.fleet.node_states import NO_BATCH, Hook, Hooked, HookLog, NodeState
from perfgate.fleet.proof import Shown, Switch, identify, is_pinned, loads_the_same
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Fault, Trait
from perfgate.model.plan import Plan, Sku
from perfgate.model.reading import Visit, faults_of
from perfgate.store.known_good import FILE, read_known_good

_POLLS = 10  # A node is asked at least so often within one `reboot_wait`.
_LONGEST_PAUSE = 15.0


class HookFailed(Exception):
    """A hook did not end well. The message says how."""


def known_good_stack(plan: Plan, sku: Sku, other_than: str | None = None) -> str | None:
    """Returns the stack to roll the SKU back to: that of known-good.json, or else its baseline."""
    promoted = read_known_good(plan.path.parent).get(sku.name)
    if not promoted or promoted.stack == other_than:
        return sku.baseline if sku.baseline in plan.stacks else None
    if promoted.stack not in plan.stacks:
        # To fall back on the baseline would silently downgrade the node.
        raise InputError(
            f"SKU '{sku.name}' was promoted to stack '{promoted.stack}', which the matrix lacks",
            f"Put that stack back into {plan.path}, or delete the SKU's entry here if its nodes "
            "no longer run it.",
            Place(str(plan.path.parent / FILE)),
        )
    return promoted.stack


@dataclass(frozen=True)
class NodeChanger:
    """Runs and journals hooks on the nodes of one SKU, and waits for a node to load a stack.

    A `batch` starts over after a kill, so a hook that has ended in it is not repeated.
    """

    plan: Plan
    sku: str
    access: NodeAccess
    log: HookLog
    record: Callable[[Hooked], None]  # It must put an entry into the journal, and add it to `log`.
    batch: int = NO_BATCH

    def in_batch(self, hook: Hook, node: str) -> Hooked | None:
        """Returns the hook's newest entry, if it has begun on the node in this batch."""
        return None if self.batch == NO_BATCH else self.log.in_batch(self.batch, node, hook)

    def run(self, hook: Hook, node: str, stack: str, message: str = "") -> str | None:
        """Runs the hook, unless the node's state forbids it. Returns how it failed."""
        earlier = self.in_batch(hook, node)
        if earlier and not _is_due_again(earlier):
            return earlier.detail if earlier.state == "failed" else None
        if not self.log.state(node).allows(hook):
            return None
        is_absent = hook not in self.plan.canary.hooks
        started = Hooked(self.batch, node, hook, "started", stack=stack, is_absent=is_absent)
        self.record(started)
        self.access.status(f"running the {hook} hook on {node}")
        failure = self.access.hook(hook, self.sku, node, stack, message)
        self.record(replace(started, state="failed" if failure else "done", detail=failure or ""))
        if failure:
            self.access.note(f"{self.sku}: {node}: {failure}")
        return failure

    def closing_hook(self, node: str, is_fit: bool) -> Hook:
        """Returns the hook that ends a node's turn. Only one that is out of service is drained."""
        if not is_fit and self.log.state(node).allows(Hook.DRAIN):
            return Hook.DRAIN
        return Hook.RELEASE

    def prove(self, node: str, switch: Switch, waits: bool = True) -> Shown:
        """Returns which stack the node has. If it `waits`, the node first has time to come up."""
        proof = self.await_stack(node, switch.wanted, switch.as_other) if waits else None
        return identify(switch, self.plan.stacks, partial(self.access.prove, self.sku, node), proof)

    def await_stack(self, node: str, stack: str, earlier: Visit | None = None) -> Visit:
        """Waits up to `reboot_wait` for the node to come up with the stack. Returns its last proof.

        With an `earlier` visit, it also waits for the node to load something else than it did then.
        """
        wait = self.plan.canary.reboot_wait
        deadline = self.access.now() + timedelta(seconds=wait)
        while True:
            proof = self.access.prove(self.sku, node, stack)
            if not _may_still_come_up(proof, earlier) or self.access.now() >= deadline:
                return proof
            self.access.status(f"waiting for {node} to come up with {stack}")
            self.access.sleep(min(wait / _POLLS, _LONGEST_PAUSE))


def _is_due_again(earlier: Hooked) -> bool:
    if earlier.state == "started":
        # An apply that a kill cut off may have happened. What the node has loaded will tell.
        return earlier.hook is not Hook.APPLY
    # The rollback of another SKU may have released a reserved node, as it needed the room.
    return (earlier.hook, earlier.state) in ((Hook.RELEASE, "failed"), (Hook.RESERVE, "done"))


def _may_still_come_up(proof: Visit, earlier: Visit | None) -> bool:
    if faults := faults_of(proof):
        return any(fault.code.has(Trait.TRANSIENT) for fault in faults)
    return earlier is not None and loads_the_same(earlier, proof)


class HeldNode:
    """One node that a job takes out of service, loads stacks on, and hands back.

    After a kill or a reboot, make the same calls again with the same journal. `fallback` is the
    stack to hand the node back on if its SKU has no known-good one.
    """

    def __init__(self, changer: NodeChanger, name: str, fallback: str) -> None:
        self.name = name
        self._changer = changer
        self._fallback = fallback

    @property
    def state(self) -> NodeState:
        return self._changer.log.state(self.name)

    def home_stack(self) -> str:
        """Returns the stack that the node is handed back on."""
        plan = self._changer.plan
        known_good = known_good_stack(plan, plan.skus[self._changer.sku])
        return known_good or plan.stack(self._fallback).name

    def reserve(self) -> str | None:
        """Takes the node out of service, unless it is already. Returns how that failed."""
        home = self.home_stack()  # Refuses to take a node that could not be handed back.
        if self.state.is_held:
            return None
        return self._run(Hook.RESERVE, home)

    def obstacles(self) -> list[Fault]:
        """Reserves the node, and says what forbids its first change. Raises `HookFailed`.

        That is any fault that no stack would mend, such as a node that does not answer.
        """
        if failure := self.reserve():
            raise HookFailed(failure)
        if self.state is not NodeState.RESERVED:
            return []
        shown = self._changer.prove(self.name, Switch(self.home_stack()), waits=False)
        return [fault for fault in shown.faults if fault.code.has(Trait.HALTS_BISECT)]

    def load(self, stack: str) -> list[Fault]:
        """Reserves the node and applies the stack, as far as needed. Raises `HookFailed`.

        Returns what is still wrong once the node has had its time to come up.
        """
        if failure := self.reserve():
            raise HookFailed(failure)
        return self._switch(Hook.APPLY, stack)

    def hand_back(self) -> str | None:
        """Rolls the node back if it was changed, and releases it, or drains it if it is not sound.

        Returns why it is not back in service. It may then be called again.
        """
        if self.state.is_in_service:
            return None
        problem, where = None, ""
        if self.state.allows(Hook.ROLLBACK):
            stack = self.home_stack()
            problem, where = self._roll_back(stack), f" with {stack}"
        else:
            stack = self._changer.log.entries(self.name, *Hook)[-1].stack
        failure = self._run(self._changer.closing_hook(self.name, not problem), stack, problem)
        if problem or failure:
            instead = self._changer.log.why_not_drained(self.name)
            left = f"; it is {instead}" if instead else ""
            return f"{self.name} is not back in service{where}: {problem or failure}{left}"
        self._changer.access.note(f"{self.name} is back in service{where}")
        return None

    def _roll_back(self, stack: str) -> str | None:
        self.reserve()
        try:
            faults = self._switch(Hook.ROLLBACK, stack)
        except HookFailed as error:
            return str(error)
        return faults[0].message if faults else None

    def _run(self, hook: Hook, stack: str, message: str | None = None) -> str | None:
        def run(node: str) -> str | None:
            return self._changer.run(hook, node, stack, message or "")

        return self._changer.access.each(run, [self.name])[0]

    def _switch(self, hook: Hook, stack: str) -> list[Fault]:
        """Runs `apply` or `rollback`, unless its last run is shown to have loaded this stack."""
        switches = self._changer.log.entries(self.name, Hook.APPLY, Hook.ROLLBACK)
        last = switches[-1] if switches else None
        if last and (last.hook, last.stack) == (hook, stack) and self._took_effect(last):
            if last.state != "done":
                # A hook that reboots this very host never ends, so its proof stands for its end.
                self._changer.record(replace(last, state="done", detail=""))
            return []
        self._changer.access.note(f"{self.name}: loading {stack}")
        if failure := self._run(hook, stack):
            raise HookFailed(failure)
        return list(self._changer.prove(self.name, Switch(stack)).faults)

    def _took_effect(self, entry: Hooked) -> bool:
        """Returns whether the node shows the stack of an earlier `apply` or `rollback`."""
        stacks, switch = self._changer.plan.stacks, Switch(entry.stack)
        if entry.state != "done" and not is_pinned(stacks, entry.stack):
            # Any node proves a stack that expects nothing, so only the stack before it can tell.
            applies = reversed(self._changer.log.entries(self.name, Hook.APPLY))
            others = stacks.keys() - {entry.stack}
            before = next((apply.stack for apply in applies if apply.stack in others), "")
            switch = Switch(entry.stack, before, may_have_other=True)
        # Otherwise no reboot is under way, but the operator may have mended the node by hand.
        may_reboot = entry.state != "failed" and not self.state.is_drained
        return self._changer.prove(self.name, switch, may_reboot).stack == entry.stack
