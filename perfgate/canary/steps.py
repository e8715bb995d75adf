"""The steps of a batch: hooks and measurements on several nodes at once, each done only once."""

from collections.abc import Mapping, Sequence

from perfgate.canary.journal import Journal
from perfgate.canary.state import Batch, Phase
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import NodeChanger
from perfgate.fleet.events import Hook
from perfgate.judge.differences import Visits
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit, faults_of, is_silent


class Steps:
    """Takes the steps of one batch. A step that has ended gives its result from the journal."""

    def __init__(self, batch: Batch, plan: Plan, journal: Journal, access: NodeAccess) -> None:
        self._batch = batch
        self._journal = journal
        self._access = access
        self._rollout = journal.rollout
        self._hooks = journal.rollout.hooks
        self._course = journal.rollout.courses[batch.sku]
        self._changer = NodeChanger(plan, batch.sku, access, self._hooks, journal.record)

    def _stack_on(self, node: str) -> str:
        return self._course.new if self._hooks.state(node).is_changed else self._course.old

    def hook(self, hook: Hook, nodes: Sequence[str], stack: str | None = None) -> dict[str, str]:
        """Runs the hook on all these nodes at once. Returns the failures, by node."""

        def run(node: str) -> str | None:
            reason = self._rollout.nodes[self._batch.sku][node].reason
            given = stack or self._stack_on(node)
            return self._changer.run_once(hook, node, given, self._batch.number, reason)

        failures = zip(nodes, self._access.each(run, nodes), strict=True)
        return {node: failure for node, failure in failures if failure}

    def roll_back(self, nodes: Sequence[str], with_image: bool = True) -> dict[str, str]:
        """Rolls the driver back, and then the image, even where the driver's rollback failed."""
        failures = self.hook(Hook.ROLLBACK, nodes, self._course.old)
        if with_image:
            return self.hook(Hook.ROLLBACK_IMAGE, nodes, self._course.old) | failures
        return failures

    def hand_back(self, is_fit: Mapping[str, bool]) -> None:
        """Drains the nodes that are not fit to serve, and releases the others."""
        closing = {node: self._changer.closing_hook(node, fit) for node, fit in is_fit.items()}
        for hook in (Hook.DRAIN, Hook.RELEASE):
            self.hook(hook, [node for node in closing if closing[node] is hook])

    def measure(
        self, phase: Phase, nodes: Sequence[str], switched: Mapping[str, Visit | None]
    ) -> Visits:
        """Measures all nodes at one time, once those that were switched have come up.

        `switched` gives each such node's visit before its switch, if it must now differ from that.
        """
        if (self._batch.number, phase) not in self._rollout.measured:
            proofs = self._access.each(lambda node: self._await(node, switched[node]), switched)
            # A node that seems unchanged is measured too: a new compiler shows only in a build.
            down = {
                node: proof
                for node, proof in zip(switched, proofs, strict=True)
                if faults_of(proof)
            }
            up = [node for node in nodes if node not in down]
            visits = dict(zip(up, self._access.each(self._read, up), strict=True))
            self._journal.keep(self._batch.number, phase, visits | down)
        return self._journal.visits(self._batch.number, phase)

    def _read(self, node: str) -> Visit:
        visit = self._access.read(self._batch.sku, node, self._stack_on(node))
        # A node may reboot in the middle. Nothing else is tried twice, since it might get lucky.
        touched = self._hooks.in_batch(self._batch.origin, node, Hook.APPLY)
        if is_silent(visit) and touched and not faults_of(self._await(node, None)):
            return self._access.read(self._batch.sku, node, self._stack_on(node))
        return visit

    def _await(self, node: str, earlier: Visit | None) -> Visit:
        return self._changer.await_stack(node, self._stack_on(node), earlier)
