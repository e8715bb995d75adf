"""Takes one batch from reserve to release. After a kill, the batch is simply run again."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from perfgate.canary.before_after import node_result, unusable
from perfgate.canary.entries import Atypical, Batch, BatchKind, Closed, Phase
from perfgate.canary.journal import RolloutJournal
from perfgate.canary.outliers.finding import unlike_their_peers
from perfgate.canary.steering import Steering
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import UNKNOWN, UPGRADED, NodeEvent, NodeResult, Status
from perfgate.canary.words import in_words
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.node_states import Hook
from perfgate.fleet.proof import loads_the_same
from perfgate.judge import error_rates
from perfgate.judge.differences import Differences, Visits
from perfgate.judge.fleet import Evidence, NodeVerdict
from perfgate.judge.readings import loaded_by
from perfgate.model.findings import Outcome, Trait
from perfgate.model.fleet_reason import Because, FleetReason
from perfgate.model.pair import Split
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit, faults_of, lacked_partners

_SOUND = (Outcome.PASS, Outcome.INCONCLUSIVE)
_PHASES: tuple[Phase, ...] = ("before", "after", "restored")


class BatchRunner:
    """Runs the batches of one SKU, and judges each of their nodes."""

    def __init__(
        self, sku: str, plan: Plan, journal: RolloutJournal, access: NodeAccess, steering: Steering
    ) -> None:
        self._sku = sku
        self._plan = plan
        self._journal = journal
        self._access = access
        self._steering = steering
        self._rollout = journal.rollout
        self._split = Split(len(journal.rollout.courses))
        self._evidence: Evidence | None = None
        self._differences: dict[int, Differences] = {}
        self.refusals = Counter[str]()  # How often each control could not be had in this run.

    def start(
        self,
        kind: BatchKind,
        wave: int,
        nodes: Sequence[str],
        controls: Sequence[str],
        origin: int | None = None,
    ) -> None:
        number = self._rollout.next_batch
        origin = number if origin is None else origin
        batch = Batch(number, self._sku, kind, wave, tuple(nodes), tuple(controls), origin)
        self._journal.record(batch)
        self._access.note(f"{self._sku}: {batch.in_words}")
        self.run(batch)

    def follow_up(
        self, kind: BatchKind, origin: Batch, nodes: Sequence[str], may_serve: Collection[str]
    ) -> None:
        """Measures nodes of an earlier batch again, beside those of its controls that `may_serve`.

        A control must also be sound, and have the stack that it had then.
        """
        rollout, sku = self._rollout, self._sku
        fit = set(rollout.having(sku, Status.WAITING, Status.ROLLED_BACK, *UPGRADED))
        fit = fit.intersection(may_serve) - rollout.hooks.drained - set(nodes)
        before = self._journal.visits(origin.number, "before")
        controls = [
            node
            for node in origin.controls
            if node in fit and _stack_in(before.get(node)) == rollout.stack_on(sku, node)
        ]
        self.start(kind, origin.wave, nodes, controls, origin.number)

    def run(self, batch: Batch) -> None:
        """Reserves the batch's nodes, changes or measures them, and hands them back."""
        steps = Steps(self._sku, self._plan, self._journal, self._access, batch.number)
        if batch.kind == "change":
            self._change(batch, steps)
        else:
            held, _ = steps.reserve(batch.everyone, anew=batch.kind == "recheck")
            if batch.kind == "recheck":
                after = steps.measure("after", held, switched={})
                before = self._journal.visits(batch.origin, "before")
                self._judge(batch, steps, before, after, apply_failures={})
            else:
                self._measure_recovery(batch, steps, held)
        self._close(batch, steps)

    def abandon(self, batch: Batch) -> None:
        """Ends a batch where it stands. The nodes that may have the new stack stay reserved."""
        steps = Steps(self._sku, self._plan, self._journal, self._access, batch.number)
        self._close(batch, steps, keep=self._rollout.not_back(self._sku))

    def _close(self, batch: Batch, steps: Steps, keep: Collection[str] = ()) -> None:
        """Releases or drains each node, except for those to keep."""
        results, visits = self._rollout.nodes[self._sku], dict[str, Visit]()
        for phase in _PHASES:
            visits |= self._journal.visits(batch.number, phase)
        hung = [node for node in batch.controls if _has_hung(visits.get(node, ()))]
        steps.record(self._left_out(node, visits[node]) for node in hung)
        is_fit = {}
        for node in batch.everyone:
            is_ours = steps.has_begun(node, Hook.RESERVE) or (
                batch.kind == "undo" and node in batch.nodes
            )
            if is_ours and node not in keep:
                is_drained = self._rollout.hooks.state(node).is_drained
                is_fit[node] = _is_fit(results[node], visits.get(node), is_drained)
        steps.hand_back(is_fit)
        closed = Closed(batch.number)
        if batch.kind == "change" and (evidence := self._updated_evidence()):
            upgraded = set(self._rollout.having(self._sku, *UPGRADED))
            looks = len(self._rollout.batches_of(self._sku, "change"))
            metrics = evidence.judge_sku(upgraded, error_rates.mean_share_in_turn(looks))
            slow = {node: in_words(why) for node, why in evidence.slow_before().items()}
            notes = tuple(map(in_words, evidence.notes()))
            closed = Closed(batch.number, tuple(metrics), slow, notes)
        self._journal.record(closed)

    def _change(self, batch: Batch, steps: Steps) -> None:
        """Measures the nodes, applies the new stack to the sound ones, and measures them again."""
        requested = set(self._rollout.requests[self._sku].nodes)
        held, refused = steps.reserve(
            [n for n in batch.everyone if n in requested or steps.has_begun(n, Hook.RESERVE)],
            anew=True,
        )
        if self._steering.holds_back() and (batch.number, "before") not in self._rollout.measured:
            return
        before = steps.measure("before", held, switched={})
        steps.record(self._not_usable(batch, before, refused))
        sound = [node for node in held if node in before and not faults_of(before[node])]
        controls = [node for node in batch.controls if node in sound]
        results = self._rollout.nodes[self._sku]
        begun = [node for node in batch.nodes if steps.has_begun(node, Hook.APPLY)]
        untouched = [node for node in sound if node not in begun]
        steps.record(replace(results[node], loaded=loaded_by(before[node])) for node in untouched)
        due = [
            node
            for node in untouched
            if node in batch.nodes and node in requested and not steps.is_handed_back(node)
        ]
        is_too_late = (batch.number, "after") in self._rollout.measured
        lacks_controls = bool(batch.controls) and not controls
        lacks_controls |= any(map(lacked_partners, before.values()))
        if is_too_late or lacks_controls or self._defers_atypical_node(due, sound, before):
            due = []  # A later batch takes them.
        steps.record(replace(results[node], wave=batch.wave) for node in due)
        failures = steps.run(Hook.APPLY, begun + due, self._steering.holds_back)
        begun = [node for node in batch.nodes if steps.has_begun(node, Hook.APPLY)]
        steps.record(
            results[node].after(NodeEvent.PASSED_OVER, wave=None)
            for node in batch.nodes
            if node in sound and node not in begun
        )
        if begun:
            applied = {node: before[node] for node in begun if node not in failures}
            to_measure = list(applied) + controls if applied else []
            after = steps.measure("after", to_measure, switched=applied)
            self._judge(batch, steps, before, after, failures)

    def _not_usable(
        self, batch: Batch, before: Visits, refused: Mapping[str, str]
    ) -> list[NodeResult]:
        """Returns the results of the nodes that were not reserved, or gave no sound baseline.

        A control that was merely not to be had keeps its status, and others serve before it.
        """
        busy = [node for node, visit in before.items() if _is_busy(visit)]
        not_had = {node for node in batch.controls if node in refused or node in busy}
        self.refusals.update(not_had)
        results = [
            NodeResult(node).after(NodeEvent.FAULT_BEFORE, reason=FleetReason.quote(failure))
            for node, failure in refused.items()
        ]
        results += [
            self._left_out(node, visit) for node, visit in before.items() if faults_of(visit)
        ]
        return [result for result in results if result.node not in not_had]

    def _left_out(self, node: str, faulty: Visit) -> NodeResult:
        result = unusable(node, faulty)
        assert result
        if not self._rollout.hooks.state(node).is_changed:
            return result
        # A control that has the new stack already is no longer the sound node that it was.
        wave = self._rollout.nodes[self._sku][node].wave
        return result.after(NodeEvent.UNSOUND_AFTER, wave=wave, loaded=result.loaded or UNKNOWN)

    def _defers_atypical_node(
        self, due: Sequence[str], sound: Sequence[str], before: Visits
    ) -> bool:
        """Whether the SKU's first canary is unlike its controls, and a typical node can be it."""
        rollout, sku = self._rollout, self._sku
        if len(due) != 1 or rollout.origins(sku):
            return False
        found = unlike_their_peers(sku, {node: before[node] for node in sound}, self._plan.policy)
        if found.keys() - rollout.atypical[sku].keys():
            self._journal.record(Atypical(sku, found))
        has_typical = set(rollout.requested(sku, Status.WAITING)) - rollout.atypical[sku].keys()
        if due[0] in found and has_typical:
            self._access.note(f"{sku}: {due[0]} goes later, as it is atypical: {found[due[0]]}")
            return True
        return False

    def _updated_evidence(self) -> Evidence | None:
        """Returns the evidence from every change that has been measured, also before a kill."""
        for batch in self._rollout.batches_of(self._sku, "change"):
            if batch.number in self._differences:
                continue
            visits = self._journal.visits(batch.number, "before")
            before = {node: visit for node, visit in visits.items() if not faults_of(visit)}
            # The first visits say which benchmarks are judged. A control may lack those that span.
            has_all = any(not lacked_partners(before[n]) for n in batch.nodes if n in before)
            if has_all and not self._evidence:
                today = self._access.now().date()
                self._evidence = Evidence(self._sku, before, self._plan.policy, self._split, today)
            after = self._journal.visits(batch.number, "after")
            if self._evidence and after:
                self._differences[batch.number] = self._evidence.add(before, after, batch.controls)
        return self._evidence

    def _share_of(self, batch: Batch, node: str) -> float:
        """Returns the node's share of the SKU's alpha, which is spent on the nodes in turn."""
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
            node: NodeResult(node, wave=batch.wave).after(
                NodeEvent.NOT_COMPARABLE, reason=FleetReason.quote(failure)
            )
            for node, failure in apply_failures.items()
        }
        verdicts = {}
        for node in differences.nodes:
            share = self._share_of(batch, node)
            verdicts[node] = evidence.judge_node(differences, node, after[node], share)
            stale = not faults_of(after[node]) and loads_the_same(before[node], after[node])
            result = node_result(node, verdicts[node], after[node], stale)
            results[node] = replace(result, wave=batch.wave)
        steps.record(result for result in results.values() if result.status in UPGRADED)
        failing = {
            node: result for node, result in results.items() if result.status not in UPGRADED
        }
        if failing:
            # The reason tells the hooks why, and puts these first if a rollback takes over.
            known = self._rollout.nodes[self._sku]
            steps.record(replace(known[node], reason=failing[node].reason) for node in failing)
            failures = steps.roll_back(list(failing))
            self._verify(batch, steps, failing, list(differences.controls), verdicts, failures)

    def _measure_recovery(self, batch: Batch, steps: Steps, held: Sequence[str]) -> None:
        """Compares nodes that a rollback has put back with their own baselines."""
        results = self._rollout.nodes[self._sku]
        if nodes := [node for node in batch.nodes if node in held]:
            controls = [node for node in batch.controls if node in held]
            restored = steps.measure("restored", nodes + controls, switched={})
            idle = {node: results[node] for node in nodes if not _is_busy(restored[node])}
            self._verify(batch, steps, idle, controls, verdicts={}, failures={})

    def _verify(
        self,
        batch: Batch,
        steps: Steps,
        results: Mapping[str, NodeResult],
        controls: list[str],
        verdicts: Mapping[str, NodeVerdict],
        failures: Mapping[str, str],
    ) -> None:
        """Measures nodes after their rollback, which tells a bad node from a bad stack."""
        back = [node for node in results if node not in self._rollout.hooks.changed]
        before = self._journal.visits(batch.origin, "before")
        after = self._journal.visits(batch.number, "after")
        query = steps.query
        switched = {node: query.switch_back(node).as_other for node in back}
        restored = steps.measure("restored", back + controls if back else [], switched)
        evidence = self._updated_evidence()
        assert evidence
        before_to_restored = evidence.between(before, restored, batch.controls)
        restored_to_after = evidence.between(restored, after, batch.controls)
        # The last nodes' controls had the new stack, and went back with them.
        lacks_controls = batch.kind == "undo" and self._plan.canary.controls and not controls

        def final_result(node: str, result: NodeResult) -> NodeResult:
            if node in failures:
                why: FleetReason | None = FleetReason.quote(failures[node])
            else:
                why = query.why_not_back(query.shown_by(node, restored[node]))
            if why:
                result = replace(result, loaded=steps.loaded_now(node), recovery=Outcome.BROKEN)
                return result.after(NodeEvent.NOT_BACK, reason=replace(why, earlier=result.reason))
            recovery = evidence.judge_node(
                before_to_restored, node, restored[node], error_rates.NODE_SHARE
            )
            if lacks_controls and recovery.outcome is Outcome.REGRESSION and not recovery.findings:
                recovery = replace(recovery, outcome=Outcome.INCONCLUSIVE)  # It may be drift.
            loaded = loaded_by(restored[node]) or UNKNOWN
            result = replace(result, recovery=recovery.outcome, loaded=loaded)
            if recovery.outcome is Outcome.BROKEN:
                reason = FleetReason(Because.BROKEN_AFTER_ROLLBACK, cause=recovery.reason)
                return result.after(NodeEvent.NOT_BACK, reason=reason)
            has_recovered = recovery.outcome in _SOUND
            if not result.allows(NodeEvent.BETTER_WITHOUT):
                return result if has_recovered else replace(result, reason=recovery.reason)
            was_harmed, failing = has_recovered, verdicts[node].failing
            if failing.any() and not recovery.findings and not lacked_partners(restored[node]):
                # Also on a node that has gone bad, the stack may have made it worse still.
                was_harmed = evidence.is_still_worse(restored_to_after, node, failing)
            return result.after(
                NodeEvent.BETTER_WITHOUT if was_harmed else NodeEvent.NO_BETTER_WITHOUT
            )

        steps.record(final_result(node, result) for node, result in results.items())


def _stack_in(visit: Visit | None) -> str | None:
    stack = visit[0].measurement.stack if visit else None
    return stack.name if stack else None


def _has_hung(visit: Visit) -> bool:
    return any(fault.code.has(Trait.HANGS_NODE) for fault in faults_of(visit))


def _is_busy(visit: Visit) -> bool:
    faults = faults_of(visit)
    return bool(faults) and all(fault.code.has(Trait.BUSY) for fault in faults)


def _is_fit(result: NodeResult, last_visit: Visit | None, is_drained: bool) -> bool:
    """Whether a node may serve. One that is drained must first give a sound visit."""
    if result.status in (Status.BAD_NODE, Status.LOST) or _has_hung(last_visit or ()):
        return False
    if is_drained and (last_visit is None or faults_of(last_visit)):
        return False
    return result.recovery is None or result.recovery in _SOUND
