"""Takes one batch from reserve to release. After a kill, the batch is simply run again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from perfgate.canary.before_after import node_result, unchanged, unusable
from perfgate.canary.journal import Journal
from perfgate.canary.state import Batch, Closed, Judged
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import UPGRADED, NodeResult, Status
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.events import Hook
from perfgate.judge import error_rates
from perfgate.judge.differences import Differences, Visits
from perfgate.judge.fleet import Evidence, NodeVerdict
from perfgate.judge.readings import loaded_by
from perfgate.model.findings import Outcome
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit, faults_of, is_silent

_SOUND = (Outcome.PASS, Outcome.INCONCLUSIVE)


class BatchRunner:
    """Runs the batches of one SKU, and judges each of their nodes."""

    def __init__(self, sku: str, plan: Plan, journal: Journal, access: NodeAccess) -> None:
        self._sku = sku
        self._plan = plan
        self._journal = journal
        self._access = access
        self._rollout = journal.rollout
        self._split = error_rates.Split(len(journal.rollout.courses))
        self._evidence: Evidence | None = None
        self._differences: dict[int, Differences] = {}

    def run(self, batch: Batch, with_image: bool = True) -> None:
        """Reserves the batch's nodes, changes, rechecks or undoes them, and hands them back."""
        steps = Steps(batch, self._plan, self._journal, self._access)
        refused = steps.hook(Hook.RESERVE, batch.everyone)
        controls = [node for node in batch.controls if node not in refused]
        if batch.kind == "change":
            self._change(batch, steps, refused)
        elif batch.kind == "recheck":
            nodes = [node for node in batch.nodes if node not in refused]
            after = steps.measure("after", nodes + controls, switched={})
            before = self._journal.visits(batch.origin, "before")
            self._judge(batch, steps, before, after, apply_failures={})
        else:
            # A node that cannot be reserved is rolled back all the same.
            results = self._rollout.nodes[self._sku]
            undone = {
                node: replace(results[node], status=Status.ROLLED_BACK, reason="")
                for node in batch.nodes
            }
            self._restore(batch, steps, undone, controls, verdicts={}, with_image=with_image)
        self._close(batch, steps)

    def abandon(self, batch: Batch) -> None:
        """Ends a batch where it stands. The nodes that it changed stay reserved, for their undo."""
        keep = self._rollout.unsettled(batch)
        changing = self._rollout.having(self._sku, Status.CHANGING)
        untouched = [node for node in batch.nodes if node in changing and node not in keep]
        self._record(NodeResult(node) for node in untouched)
        self._close(batch, Steps(batch, self._plan, self._journal, self._access), keep)

    def _close(self, batch: Batch, steps: Steps, keep: Sequence[str] = ()) -> None:
        """Releases or drains each node, except for those to keep."""
        results = self._rollout.nodes[self._sku]
        is_fit = {
            node: node in batch.controls or not _is_unfit(results[node])
            for node in batch.everyone
            if self._rollout.hooks.in_batch(batch.number, node, Hook.RESERVE) and node not in keep
        }
        steps.hand_back(is_fit)
        closed = Closed(batch.number)
        if batch.kind == "change" and (evidence := self._updated_evidence()):
            upgraded = set(self._rollout.having(self._sku, *UPGRADED))
            looks = len(self._rollout.batches_of(self._sku, "change"))
            metrics = evidence.judge_sku(upgraded, error_rates.mean_share_in_turn(looks))
            closed = Closed(batch.number, tuple(metrics), evidence.slow_before(), evidence.notes())
        self._journal.record(closed)

    def _record(self, results: Iterable[NodeResult]) -> None:
        """Journals and announces the results that are news."""
        known = self._rollout.nodes[self._sku]
        news = tuple(result for result in results if result != known[result.node])
        if news:
            self._journal.record(Judged(self._sku, news))
        for result in news:
            if result.status not in (Status.CHANGING, Status.WAITING):
                why = f": {result.reason}" if result.reason else ""
                self._access.note(f"{self._sku}: {result.node} {result.status}{why}")

    def _change(self, batch: Batch, steps: Steps, refused: Mapping[str, str]) -> None:
        """Measures the nodes, applies the new stack to the sound ones, and measures them again."""
        reserved = [node for node in batch.everyone if node not in refused]
        before = steps.measure("before", reserved, switched={})
        left_out = self._leave_out(before, refused)
        nodes = [node for node in batch.nodes if node not in left_out]
        controls = [node for node in batch.controls if node not in left_out]
        results = self._rollout.nodes[self._sku]
        self._record(replace(results[node], loaded=loaded_by(before[node])) for node in controls)
        if not nodes or (batch.controls and not controls):
            return  # The next batch takes other nodes.
        self._record(NodeResult(node, Status.CHANGING, wave=batch.wave) for node in nodes)
        failures = steps.hook(Hook.APPLY, nodes, self._rollout.courses[self._sku].new)
        applied = {node: before[node] for node in nodes if node not in failures}
        to_measure = list(applied) + controls if applied else []
        after = steps.measure("after", to_measure, switched=applied)
        self._judge(batch, steps, before, after, failures)

    def _leave_out(self, before: Visits, refused: Mapping[str, str]) -> set[str]:
        """Records and returns the nodes that were not reserved, or gave no sound baseline."""
        results = [NodeResult(node, Status.FAULTY, why) for node, why in refused.items()]
        results += [bad for node, visit in before.items() if (bad := unusable(node, visit))]
        # A control that has the new stack already is no longer the sound node that it was.
        changed = self._rollout.hooks.changed
        self._record(
            replace(result, status=Status.LOST) if result.node in changed else result
            for result in results
        )
        return {result.node for result in results}

    def _updated_evidence(self) -> Evidence | None:
        """The evidence from every change that has been measured, also before a kill."""
        for batch in self._rollout.batches_of(self._sku, "change"):
            if batch.number in self._differences:
                continue
            visits = self._journal.visits(batch.number, "before")
            before = {node: visit for node, visit in visits.items() if not faults_of(visit)}
            if before and not self._evidence:
                today = self._access.now().date()
                self._evidence = Evidence(self._sku, before, self._plan.policy, self._split, today)
            after = self._journal.visits(batch.number, "after")
            if self._evidence and after:
                self._differences[batch.number] = self._evidence.add(before, after, batch.controls)
        return self._evidence

    def _share_of(self, batch: Batch, node: str) -> float:
        """This node's share of the SKU's alpha, which is spent on the nodes in turn."""
        earlier = sum(
            len(other.nodes)
            for other in self._rollout.batches
            if other.sku == self._sku and other.number < batch.number
        )
        turn = earlier + batch.nodes.index(node) + 1
        alpha = error_rates.sku_alpha(self._plan.policy.false_alarm, self._split)
        return error_rates.node_share_in_turn(turn, alpha, alone=len(batch.nodes) == 1)

    def _judge(
        self,
        batch: Batch,
        steps: Steps,
        before: Visits,
        after: Visits,
        apply_failures: Mapping[str, str],
    ) -> None:
        """Gives each node its result under the new stack, and restores those that fail."""
        evidence = self._updated_evidence()
        assert evidence
        differences = self._differences.get(batch.number)
        if differences is None:  # A recheck is judged, but adds nothing to the evidence.
            differences = evidence.between(before, after, batch.controls)
        results = {
            node: NodeResult(node, Status.STALE, why, wave=batch.wave)
            for node, why in apply_failures.items()
        }
        verdicts = {}
        for node in differences.nodes:
            share = self._share_of(batch, node)
            verdicts[node] = evidence.judge_node(differences, node, after[node], share)
            stale = not faults_of(after[node]) and unchanged(before[node], after[node])
            result = node_result(node, verdicts[node], after[node], stale)
            results[node] = replace(result, wave=batch.wave)
        self._record(result for result in results.values() if result.status in UPGRADED)
        failing = {node: one for node, one in results.items() if one.status not in UPGRADED}
        self._restore(batch, steps, failing, list(differences.controls), verdicts, with_image=True)

    def _restore(
        self,
        batch: Batch,
        steps: Steps,
        results: Mapping[str, NodeResult],
        controls: list[str],
        verdicts: Mapping[str, NodeVerdict],
        with_image: bool,
    ) -> None:
        """Rolls these back and measures them again, which tells a bad node from a bad stack."""
        if not results:
            return
        failures = steps.roll_back(list(results), with_image)
        back = [node for node in results if node not in self._rollout.hooks.changed]
        before = self._journal.visits(batch.origin, "before")
        after = self._journal.visits(batch.number, "after")
        # Where the old stack pins nothing, only this shows that a rollback has taken effect.
        on_new = {
            node: visit
            for node, visit in self._journal.visits(batch.origin, "after").items()
            if node in back and not unchanged(before[node], visit)
        }
        switched = {node: on_new.get(node) for node in back}
        restored = steps.measure("restored", back + controls if back else [], switched)
        evidence = self._updated_evidence()
        assert evidence
        before_to_restored = evidence.between(before, restored, batch.controls)
        restored_to_after = evidence.between(restored, after, batch.controls)

        def final_result(node: str, result: NodeResult) -> NodeResult:
            if why := failures.get(node) or _not_back(restored[node], on_new.get(node)):
                reason = f"{result.reason}; {why}" if result.reason else why
                return replace(result, status=Status.LOST, reason=reason, recovery=Outcome.BROKEN)
            recovery = evidence.judge_node(
                before_to_restored, node, restored[node], error_rates.NODE_SHARE
            )
            result = replace(result, recovery=recovery.outcome, loaded=loaded_by(restored[node]))
            if recovery.outcome is Outcome.BROKEN:
                reason = f"after its rollback, {recovery.reason}"
                return replace(result, status=Status.LOST, reason=reason)
            has_recovered = recovery.outcome in _SOUND
            if result.status not in (Status.WORSE, Status.LOST):
                return result if has_recovered else replace(result, reason=recovery.reason)
            was_harmed, failing = has_recovered, verdicts[node].failing
            if failing.any() and not recovery.findings:
                # Also on a node that has gone bad, the stack may have made it worse still.
                was_harmed = evidence.is_still_worse(restored_to_after, node, failing)
            return replace(result, status=Status.HARMED if was_harmed else Status.BAD_NODE)

        self._record(final_result(node, result) for node, result in results.items())


def _not_back(restored: Visit, on_new: Visit | None) -> str | None:
    """Why a node is not shown to be rid of the new stack, if it is not."""
    if is_silent(restored):
        return f"after its rollback, {faults_of(restored)[0].message}"
    if on_new and unchanged(on_new, restored):
        return "after its rollback, it still loads the new stack"
    return None


def _is_unfit(result: NodeResult) -> bool:
    if result.status is Status.BAD_NODE:
        return True
    return result.recovery is not None and result.recovery not in _SOUND
