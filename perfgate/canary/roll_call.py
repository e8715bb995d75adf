"""Asks nodes which of a rollout's stacks they have loaded, now."""

from collections.abc import Callable, Sequence
from functools import partial

from perfgate.canary.before_after import unchanged
from perfgate.canary.entries import Found, Phase
from perfgate.canary.journal import Readings
from perfgate.fleet.access import NodeAccess
from perfgate.judge.readings import loaded_by
from perfgate.model.findings import Code
from perfgate.model.plan import Expect, Plan
from perfgate.model.reading import Visit, faults_of
from perfgate.model.units import some

Ask = Callable[[str, str, str], Visit]  # It takes a SKU, a node and the stack to prove.
_ALIKE = "what it loads does not tell the two stacks apart; give each an `expect`"


def _is_other_stack(proof: Visit) -> bool:
    return any(fault.code is Code.PIN_MISMATCH for fault in faults_of(proof))


class RollCall:
    """Tells the old stack from the new on one SKU's nodes.

    The stacks' pins decide. Where they cannot, a node is compared with the rollout's own visits.
    A node that looks as it always has, under either stack, is taken to be where its hooks left it.
    """

    def __init__(self, sku: str, plan: Plan, readings: Readings, access: NodeAccess) -> None:
        self._course = readings.rollout.courses[sku]
        self._stacks = plan.stacks
        self._readings = readings
        self._access = access
        self._origins = readings.rollout.origins(sku)

    def of(self, nodes: Sequence[str]) -> dict[str, Found | str]:
        """Glances at nodes that may be at work. One that shows nothing gets the reason why."""
        if nodes:
            self._access.status(f"asking {some(nodes)} what is loaded")
        answers = self._access.each(partial(self.identify, ask=self._access.glance), nodes)
        return dict(zip(nodes, answers, strict=True))

    def identify(self, node: str, ask: Ask, as_old: Visit | None = None) -> Found | str:
        """Says what the node has loaded, or else why that is not known."""
        course = self._course
        as_old = as_old or ask(course.sku, node, course.old)
        found = partial(Found, course.sku, node, loaded=loaded_by(as_old))
        is_not_old, faults = _is_other_stack(as_old), faults_of(as_old)
        if faults and not is_not_old:
            return faults[0].message
        before, after = self._visit(node, "before"), self._visit(node, "after")
        is_changed = self._readings.rollout.hooks.state(node).is_changed
        # A SKU that only times commands has no driver to show.
        is_as_before = not loaded_by(as_old) or bool(before and unchanged(before, as_old))
        if is_as_before and not is_not_old and not is_changed:
            return found(course.old)
        as_new = as_old
        if course.new in self._stacks:  # The operator may have deleted a bad stack already.
            as_new = ask(course.sku, node, course.new)
            if _is_other_stack(as_new):
                return found("" if is_not_old else course.old)
            if faults := faults_of(as_new):
                return faults[0].message
        is_as_after = bool(after and unchanged(after, as_new))
        if is_not_old:
            return found(course.new if is_as_after or self._is_pinned(course.new) else "")
        if is_as_after and not is_as_before:
            return found(course.new)
        if is_as_before and after and not is_as_after:
            return found(course.old)
        # It differs from before, and nothing says what the new stack looks like on it.
        may_be_new = node in self._origins and not after and not self._is_pinned(course.old)
        return _ALIKE if is_changed or may_be_new else found(course.old)

    def _is_pinned(self, stack: str) -> bool:
        return stack in self._stacks and self._stacks[stack].expect != Expect()

    def on_new(self, node: str) -> Visit | None:
        """The node's own visit under the new stack, if that differs from the one before."""
        return self._visit(node, "after") if node in self._origins else None

    def _visit(self, node: str, phase: Phase) -> Visit | None:
        """The node's visit before or after its change. If it has had none, another node's."""
        for changed in [node] if node in self._origins else self._origins:
            number = self._origins[changed].number
            before = self._readings.visits(number, "before")[changed]
            visit = self._readings.visits(number, phase).get(changed)
            if visit and loaded_by(visit) and (phase == "before" or not unchanged(before, visit)):
                return visit
        return None
