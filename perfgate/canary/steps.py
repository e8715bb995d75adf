"""The steps of a batch. Each is journalled, and none that has ended is ever done again."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from perfgate.canary.before_after import unchanged
from perfgate.canary.journal import Journal
from perfgate.canary.site import Site
from perfgate.canary.state import Batch, Phase
from perfgate.fleet.events import Hooked
from perfgate.fleet.hooks import pause_between_polls
from perfgate.judge.differences import Visits
from perfgate.model.findings import Trait
from perfgate.model.fleet import Canary
from perfgate.model.reading import Visit, faults_of, is_silent


class Steps:
    def __init__(self, batch: Batch, journal: Journal, site: Site, canary: Canary) -> None:
        self._batch = batch
        self._journal = journal
        self._site = site
        self._canary = canary
        self._rollout = journal.rollout
        self._course = journal.rollout.courses[batch.sku]

    def stack_on(self, node: str) -> str:
        return self._course.new if node in self._rollout.changed else self._course.old

    def hook(self, name: str, nodes: Sequence[str], stack: str | None = None) -> dict[str, str]:
        """Returns the failures, by node."""
        batch, hooks = self._batch, self._rollout.hooks

        def call(node: str) -> None:
            earlier = hooks.get((batch.number, node, name))
            # An apply that a kill cut off may have happened. What is loaded will tell.
            again = {"apply": (), "release": ("started", "failed")}.get(name, ("started",))
            if earlier is None or earlier.state in again:
                self._journal.record(Hooked(batch.number, node, name, "started"))
                why = self._rollout.nodes[batch.sku][node].reason
                failure = self._site.hook(name, batch.sku, node, stack or self.stack_on(node), why)
                self._journal.record(
                    Hooked(batch.number, node, name, "failed" if failure else "done", failure or "")
                )
                if failure:
                    self._site.note(f"{batch.sku}: {node}: {failure}")

        self._site.each(call, nodes)
        ends = (hooks[batch.number, node, name] for node in nodes)
        return {end.node: end.detail for end in ends if end.state == "failed"}

    def roll_back(self, nodes: Sequence[str], with_image: bool = True) -> dict[str, str]:
        """The driver first. The image follows even where that failed."""
        failures = self.hook("rollback", nodes, self._course.old)
        of_image = self.hook("rollback_image", nodes, self._course.old) if with_image else {}
        return of_image | failures

    def measure(
        self, phase: Phase, nodes: Sequence[str], switched: Mapping[str, Visit | None]
    ) -> Visits:
        """All at one time, once the switched ones are up. Each must differ from its visit there."""
        if (self._batch.number, phase) not in self._rollout.measured:
            proofs = self._site.each(lambda node: self._await(node, switched[node]), switched)
            down = {node: proof for node, proof in zip(switched, proofs, strict=True) if proof}
            up = [node for node in nodes if node not in down]
            visits = dict(zip(up, self._site.each(self._read, up), strict=True))
            self._journal.keep(self._batch.number, phase, visits | down)
        return self._journal.visits(self._batch.number, phase)

    def _read(self, node: str) -> Visit:
        visit = self._site.read(self._batch.sku, node, self.stack_on(node))
        # A node may reboot in the middle. Nothing else is tried twice, lest it get lucky.
        touched = (self._batch.origin, node, "apply") in self._rollout.hooks
        if is_silent(visit) and touched and not self._await(node, None):
            return self._site.read(self._batch.sku, node, self.stack_on(node))
        return visit

    def _await(self, node: str, earlier: Visit | None) -> Visit | None:
        """Returns what was wrong, if the node does not come up with its stack in time."""
        wait = self._canary.reboot_wait
        deadline = self._site.now() + timedelta(seconds=wait)
        while True:
            proof = self._site.prove(self._batch.sku, node, self.stack_on(node))
            faults = faults_of(proof)
            stale = not faults and earlier is not None and unchanged(earlier, proof)
            passing = stale or any(fault.code.has(Trait.TRANSIENT) for fault in faults)
            if not passing or self._site.now() >= deadline:
                # A new compiler shows only in a build, so measuring has the last word on stale.
                return proof if faults else None
            self._site.sleep(pause_between_polls(wait))
