"""The canary's main loop: the waves of a rollout, and its rollback.

`Controller.roll_out` is the loop, and `Controller._ruling` asks `decision.py` for GO, HOLD or STOP.
What comes next always follows from the journal, so a kill loses nothing.
"""

from collections.abc import Sequence
from datetime import timedelta

from perfgate.canary.batches import BatchRunner
from perfgate.canary.decision import Ruling, doubt, go, halt, stop
from perfgate.canary.journal import Journal
from perfgate.canary.state import Batch, BatchKind, Decided, Soaking
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import FAILED, UPGRADED, Decision, Status
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.events import Hook, Marked
from perfgate.judge.error_rates import Split, sku_alpha
from perfgate.model.plan import Plan
from perfgate.model.units import count, some

SMALL_WAVES = 2  # So many waves may go on while the evidence is still thin, but never the last.
_DOING = {"change": "changing", "recheck": "measuring again", "undo": "rolling back"}


class Controller:
    """Chooses each next batch of a rollout, until every SKU has its decision."""

    def __init__(self, plan: Plan, journal: Journal, access: NodeAccess) -> None:
        self._plan = plan
        self._canary = plan.canary
        self._journal = journal
        self._access = access
        self._rollout = journal.rollout
        self._hooks = journal.rollout.hooks
        self._runners = {
            sku: BatchRunner(sku, plan, journal, access) for sku in self._rollout.courses
        }

    def roll_out(self) -> None:
        """Runs each wave on all SKUs before the next, from wherever the journal stands."""
        if self._rollout.finished:
            self._journal.record(Marked("reopened"))
        self._finish_what_was_cut_off(list(self._rollout.courses))
        for sku in self._rollout.courses:
            if self._rollout.is_stopped(sku):
                self._undo(sku, retry=False)
        waves = len(self._canary.waves)
        for wave in range(1, waves + 1):
            for sku in self._undecided():
                self._run_wave(sku, wave)
            if wave < waves and self._canary.soak:
                self._soak(wave)
        for sku in self._undecided():
            nodes = self._rollout.nodes[sku].values()
            ruling = self._ruling(sku, may_halt=True, may_doubt=True)
            self._decide(sku, ruling or go(nodes, self._rollout.assessment(sku).metrics))
        self._journal.record(Marked("finished"))

    def _run_wave(self, sku: str, wave: int) -> None:
        """Changes batch after batch, until the wave has its nodes or the SKU is decided."""
        rollout, canary = self._rollout, self._canary
        target = canary.targets(len(rollout.courses[sku].nodes))[wave - 1]
        is_large = wave > SMALL_WAVES or wave == len(canary.waves)
        while True:
            waiting, upgraded = rollout.having(sku, Status.WAITING), rollout.having(sku, *UPGRADED)
            if waiting and self._wants_a_second_node(sku):
                wanted = 1
                ruling = self._ruling(sku, may_halt=False, may_doubt=False)
            else:
                wanted = min(target - len(upgraded), len(waiting))
                may_doubt = is_large and wanted > 0 and bool(upgraded)
                ruling = self._ruling(sku, may_halt=True, may_doubt=may_doubt)
            if not ruling and wanted > 0:
                ruling = self._lack_of_room()
            if ruling:
                self._decide(sku, ruling)
            if ruling or wanted <= 0:
                return
            nodes, controls = self._next_batch(waiting, upgraded, wanted)
            self._start_batch(sku, "change", wave, nodes, controls)

    def _ruling(self, sku: str, may_halt: bool, may_doubt: bool) -> Ruling | None:
        """The STOP or HOLD that the results so far call for, if any."""
        rollout = self._rollout
        nodes, metrics = rollout.nodes[sku].values(), rollout.assessment(sku).metrics
        alpha = sku_alpha(rollout.begun.false_alarm, Split(len(rollout.courses)))
        ruling = stop(nodes, metrics, alpha)
        if not ruling and may_halt:
            ruling = halt(nodes, self._canary.may_skip)
        if not ruling and may_doubt:
            ruling = doubt(nodes, metrics)
        return ruling

    def _lack_of_room(self) -> Ruling | None:
        out = self._hooks.out_of_service
        if len(out) < self._canary.max_out:
            return None
        reason = f"`max_out` allows no more nodes out of service than {some(sorted(out))}"
        return Ruling(Decision.HOLD, reason)

    def _next_batch(
        self, waiting: Sequence[str], upgraded: Sequence[str], wanted: int
    ) -> tuple[Sequence[str], Sequence[str]]:
        """The nodes to change next, and their controls. Until one has passed, each goes alone."""
        room = self._canary.max_out - len(self._hooks.out_of_service)
        controls = min(self._canary.controls, room - 1)
        # The last nodes stay on the old stack as controls for as long as they can.
        spare = len(waiting) - controls if len(waiting) > controls else len(waiting)
        size = min(wanted, room - controls, spare) if upgraded else 1
        others = list(reversed(waiting[size:])) + list(upgraded)
        return waiting[:size], others[:controls]

    def _wants_a_second_node(self, sku: str) -> bool:
        """After the first failure, one more node goes alone."""
        failed = self._rollout.having(sku, *FAILED)
        tried = [
            node
            for batch in self._rollout.batches
            if batch.sku == sku
            for node in batch.nodes
            if self._hooks.in_batch(batch.origin, node, Hook.APPLY)
        ]
        return len(failed) == 1 and tried[-1:] == failed

    def roll_back(self, skus: Sequence[str], only: str | None) -> bool:
        """Undoes the rollout for the operator, from wherever it stands. True if all went well."""
        if only == "image":
            return self._roll_images_back(skus)
        for sku in skus:
            if not self._rollout.is_stopped(sku):
                self._announce(sku, Ruling(Decision.STOP, "the operator rolled it back"))
        self._finish_what_was_cut_off(skus)
        for sku in skus:
            self._undo(sku, retry=True, with_image=only is None)
        if not self._undecided():
            self._journal.record(Marked("finished"))
        not_back = self._hooks.changed | self._hooks.out_of_service
        return not any(not_back.intersection(self._rollout.courses[sku].nodes) for sku in skus)

    def _roll_images_back(self, skus: Sequence[str]) -> bool:
        """Covers every node that was ever changed, since its driver may be back already."""
        failures = []
        for sku in skus:
            course = self._rollout.courses[sku]
            for node in course.nodes:
                if self._hooks.entries(node, Hook.APPLY):
                    failures.append(self._access.hook(Hook.ROLLBACK_IMAGE, sku, node, course.old))
                    self._access.note(f"{sku}: {node}: {failures[-1] or 'image rolled back'}")
        return not any(failures)

    def _undecided(self) -> list[str]:
        return [sku for sku in self._rollout.courses if sku not in self._rollout.decided]

    def _finish_what_was_cut_off(self, skus: Sequence[str]) -> None:
        """Retries each release that failed, and ends the batches that an earlier run left open."""
        rollout = self._rollout
        last = {node: batch for batch in rollout.batches for node in batch.everyone}
        for node in sorted(self._hooks.reserved):
            if self._hooks.in_batch(last[node].number, node, Hook.RELEASE):
                steps = Steps(last[node], self._plan, self._journal, self._access)
                steps.hook(Hook.RELEASE, [node])
        for batch in rollout.open_batches:
            if batch.sku not in skus:
                continue
            if rollout.is_stopped(batch.sku) and batch.kind != "undo":
                self._runners[batch.sku].abandon(batch)
            else:
                self._runners[batch.sku].run(batch)

    def _decide(self, sku: str, ruling: Ruling) -> None:
        self._announce(sku, ruling)
        if ruling.decision is Decision.STOP:
            self._undo(sku, retry=False)

    def _announce(self, sku: str, ruling: Ruling) -> None:
        self._journal.record(Decided(sku, ruling.decision, ruling.reason))
        message = f"{sku}: {ruling.decision.upper()}: {ruling.reason}"
        self._access.note(message)
        if failure := self._access.hook("notify", sku, "", self._rollout.courses[sku].new, message):
            self._access.note(failure)

    def _start_batch(
        self,
        sku: str,
        kind: BatchKind,
        wave: int,
        nodes: Sequence[str],
        controls: Sequence[str],
        origin: int | None = None,
        with_image: bool = True,
    ) -> None:
        number = len(self._rollout.batches)
        origin = number if origin is None else origin
        batch = Batch(number, sku, kind, wave, tuple(nodes), tuple(controls), origin)
        self._journal.record(batch)
        beside = count(len(controls), "control")
        self._access.note(f"{sku}: wave {wave}: {_DOING[kind]} {some(nodes, 10)}, beside {beside}")
        self._runners[sku].run(batch, with_image)

    def _controls_of(self, origin: Batch, nodes: int) -> list[str]:
        """Those of the batch's controls that are still fit, and have room beside so many nodes."""
        fit = self._rollout.having(origin.sku, Status.WAITING, Status.ROLLED_BACK, *UPGRADED)
        drained = self._hooks.drained
        room = self._canary.max_out - len(drained) - nodes
        controls = [node for node in origin.controls if node in fit and node not in drained]
        return controls[: max(room, 0)]

    def _soak(self, wave: int) -> None:
        """Lets the wave's nodes serve, then measures each SKU's newest batch again."""
        due = [one for sku in self._undecided() if (one := self._due_for_recheck(sku, wave))]
        if not due:
            return
        if wave not in self._rollout.soaks:
            end = self._access.now() + timedelta(seconds=self._canary.soak)
            self._journal.record(Soaking(wave, end))
        until = self._rollout.soaks[wave]
        self._access.note(f"wave {wave} soaks until {until:%H:%M:%S} UTC")
        self._access.sleep((until - self._access.now()).total_seconds())
        for batch, nodes in due:
            controls = self._controls_of(batch, len(nodes))
            self._start_batch(batch.sku, "recheck", wave, nodes, controls, origin=batch.number)

    def _due_for_recheck(self, sku: str, wave: int) -> tuple[Batch, list[str]] | None:
        """The newest batch with upgraded nodes, and those nodes, if that batch is this wave's."""
        if any(batch.wave == wave for batch in self._rollout.batches_of(sku, "recheck")):
            return None
        upgraded = self._rollout.having(sku, *UPGRADED)
        for batch in reversed(self._rollout.batches_of(sku, "change")):
            if nodes := [node for node in batch.nodes if node in upgraded]:
                return (batch, nodes) if batch.wave == wave else None
        return None

    def _undo(self, sku: str, retry: bool, with_image: bool = True) -> None:
        """Rolls the newest batch back first, which leaves each one's controls as it knew them.

        With `retry`, nodes whose rollback has failed or has had no effect get another.
        """
        rollout = self._rollout
        for origin in reversed(rollout.batches_of(sku, "change")):
            nodes = rollout.unsettled(origin, with_lost=retry)
            if not retry:
                tried = {node for undo in rollout.batches_of(sku, "undo") for node in undo.nodes}
                nodes = [node for node in nodes if node not in tried]
            size = max(self._canary.max_out - len(self._hooks.drained), 1)
            for start in range(0, len(nodes), size):
                group = nodes[start : start + size]
                controls = self._controls_of(origin, len(group))
                self._start_batch(
                    sku, "undo", origin.wave, group, controls, origin.number, with_image
                )
