"""The waves of a rollout. What comes next follows from the journal, so a kill loses nothing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from perfgate.canary import decision as rulings
from perfgate.canary.batches import Batches
from perfgate.canary.journal import Journal
from perfgate.canary.site import Site
from perfgate.canary.state import Batch, Decided, Soaking
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import FAILED, UPGRADED, Decision, Status
from perfgate.fleet.events import Marked
from perfgate.judge.error_rates import Split, sku_alpha
from perfgate.model.plan import Plan
from perfgate.model.units import count, some

SMALL_WAVES = 2  # which may go on while the evidence is still too thin, but never as the last


class Controller:
    def __init__(self, plan: Plan, journal: Journal, site: Site) -> None:
        self._canary = plan.canary
        self._journal = journal
        self._site = site
        self._rollout = journal.rollout
        self._batches = {sku: Batches(sku, plan, journal, site) for sku in self._rollout.courses}

    def roll_out(self) -> None:
        rollout, waves = self._rollout, len(self._canary.waves)
        if rollout.finished:
            self._journal.record(Marked("reopened"))
        self._release_leftovers()
        for batch in rollout.open_batches:
            self._batches[batch.sku].run(batch)
        for sku, decided in list(rollout.decided.items()):
            if decided.decision is Decision.STOP:
                self._undo(sku, retry=False)
        for wave in range(1, waves + 1):
            for sku in self._going():
                self._wave(sku, wave)
            if wave < waves and self._canary.soak:
                self._soak(wave)
        for sku in self._going():
            nodes, metrics = rollout.nodes[sku].values(), rollout.assessment(sku).metrics
            ruling = self._stop(sku) or rulings.halt(nodes, self._canary.may_skip)
            self._decide(sku, ruling or rulings.doubt(nodes, metrics) or rulings.go(nodes, metrics))
        self._journal.record(Marked("finished"))

    def roll_back(self, skus: Sequence[str], only: str | None) -> bool:
        """At the operator's word, from wherever the rollout stands. Tells whether all went well."""
        rollout = self._rollout
        if only == "image":
            return self._roll_images_back(skus)
        for sku in skus:
            if sku not in rollout.decided or rollout.decided[sku].decision is not Decision.STOP:
                self._announce(sku, (Decision.STOP, "the operator rolled it back"))
        self._release_leftovers()
        for batch in (batch for batch in rollout.open_batches if batch.sku in skus):
            if batch.kind == "undo":
                self._batches[batch.sku].run(batch)
            else:
                steps = Steps(batch, self._journal, self._site, self._canary)
                self._batches[batch.sku].close(batch, steps, keep=self._unsettled(batch))
        for sku in skus:
            self._undo(sku, retry=True, with_image=only is None)
        if not self._going():
            self._journal.record(Marked("finished"))
        astray = rollout.changed | rollout.drained | rollout.reserved
        return not any(astray.intersection(rollout.courses[sku].nodes) for sku in skus)

    def _roll_images_back(self, skus: Sequence[str]) -> bool:
        """Of every node that was ever touched: its driver may be back already."""
        touched = {node for _, node, hook in self._rollout.hooks if hook == "apply"}
        failures = []
        for course in (self._rollout.courses[sku] for sku in skus):
            for node in (node for node in course.nodes if node in touched):
                failures.append(self._site.hook("rollback_image", course.sku, node, course.old))
                self._site.note(f"{course.sku}: {node}: {failures[-1] or 'image rolled back'}")
        return not any(failures)

    def _going(self) -> list[str]:
        return [sku for sku in self._rollout.courses if sku not in self._rollout.decided]

    def _stop(self, sku: str) -> rulings.Ruling | None:
        rollout = self._rollout
        alarms = sku_alpha(rollout.begun.false_alarm, Split(len(rollout.courses)))
        return rulings.stop(rollout.nodes[sku].values(), rollout.assessment(sku).metrics, alarms)

    def _release_leftovers(self) -> None:
        """Nodes whose release failed in an earlier run."""
        rollout = self._rollout
        last = {
            node: batch for batch in rollout.batches for node in (*batch.nodes, *batch.controls)
        }
        for node in sorted(rollout.reserved):
            if (last[node].number, node, "release") in rollout.hooks:
                Steps(last[node], self._journal, self._site, self._canary).hook("release", [node])

    def _decide(self, sku: str, ruling: rulings.Ruling) -> None:
        self._announce(sku, ruling)
        if ruling[0] is Decision.STOP:
            self._undo(sku, retry=False)

    def _announce(self, sku: str, ruling: rulings.Ruling) -> None:
        self._journal.record(Decided(sku, *ruling))
        message = f"{sku}: {ruling[0].upper()}: {ruling[1]}"
        self._site.note(message)
        if failure := self._site.hook("notify", sku, "", self._rollout.courses[sku].new, message):
            self._site.note(failure)

    def _wave(self, sku: str, wave: int) -> None:
        rollout, canary = self._rollout, self._canary
        target = canary.targets(len(rollout.courses[sku].nodes))[wave - 1]
        while sku not in rollout.decided:
            nodes, metrics = rollout.nodes[sku].values(), rollout.assessment(sku).metrics
            waiting, upgraded = rollout.having(sku, Status.WAITING), rollout.having(sku, *UPGRADED)
            confirm = bool(waiting) and self._wants_a_second_node(sku)
            wanted = 1 if confirm else min(target - len(upgraded), len(waiting))
            ruling = self._stop(sku)
            if not confirm:
                ruling = ruling or rulings.halt(nodes, canary.may_skip)
                if wanted > 0 and upgraded and (wave > SMALL_WAVES or wave == len(canary.waves)):
                    ruling = ruling or rulings.doubt(nodes, metrics)
            room = canary.max_out - len(rollout.drained | rollout.reserved)
            if not ruling and wanted > 0 and room < 1:
                out = some(sorted(rollout.drained | rollout.reserved))
                ruling = Decision.HOLD, f"`max_out` allows no more nodes out of service than {out}"
            if ruling:
                self._decide(sku, ruling)
            elif wanted > 0:
                controls = min(canary.controls, room - 1)
                # The last nodes stay on the old stack as controls for as long as they can.
                spare = len(waiting) - controls if len(waiting) > controls else len(waiting)
                size = min(wanted, room - controls, spare) if upgraded else 1
                others = [*reversed(waiting[size:]), *upgraded]
                self._run(sku, "change", wave, waiting[:size], others[:controls])
            else:
                return

    def _wants_a_second_node(self, sku: str) -> bool:
        """After the first failure, one more node goes alone."""
        rollout = self._rollout
        failed = rollout.having(sku, *FAILED)
        tried = [
            node
            for batch in rollout.batches
            if batch.sku == sku
            for node in batch.nodes
            if (batch.origin, node, "apply") in rollout.hooks
        ]
        return len(failed) == 1 and tried[-1:] == failed

    def _run(
        self,
        sku: str,
        kind: Literal["change", "recheck", "undo"],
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
        doing = {"change": "changing", "recheck": "measuring again", "undo": "rolling back"}[kind]
        beside = f", beside {count(len(controls), 'control')}"
        self._site.note(f"{sku}: wave {wave}: {doing} {some(nodes, 10)}{beside}")
        self._batches[sku].run(batch, with_image)

    def _controls_of(self, origin: Batch, nodes: int) -> list[str]:
        """Those that are still fit to be."""
        fit = self._rollout.having(origin.sku, Status.WAITING, Status.ROLLED_BACK, *UPGRADED)
        room = self._canary.max_out - len(self._rollout.drained) - nodes
        controls = [n for n in origin.controls if n in fit and n not in self._rollout.drained]
        return controls[: max(room, 0)]

    def _soak(self, wave: int) -> None:
        """Lets the wave's nodes serve, then measures each SKU's newest batch again."""
        rollout, newest = self._rollout, {}
        for sku in self._going():
            upgraded = rollout.having(sku, *UPGRADED)
            for batch in rollout.batches_of(sku, "change"):
                if nodes := [node for node in batch.nodes if node in upgraded]:
                    newest[sku] = batch, nodes
        due = [
            (batch, nodes)
            for batch, nodes in newest.values()
            if batch.wave == wave
            and not any(again.wave == wave for again in rollout.batches_of(batch.sku, "recheck"))
        ]
        if due and wave not in rollout.soaks:
            self._journal.record(
                Soaking(wave, self._site.now() + timedelta(seconds=self._canary.soak))
            )
        if due:
            self._site.note(f"wave {wave} soaks until {rollout.soaks[wave]:%H:%M:%S} UTC")
            self._site.sleep((rollout.soaks[wave] - self._site.now()).total_seconds())
        for batch, nodes in due:
            self._run(
                batch.sku,
                "recheck",
                wave,
                nodes,
                self._controls_of(batch, len(nodes)),
                batch.number,
            )

    def _unsettled(self, batch: Batch) -> list[str]:
        """Its nodes that have the new stack, or were not proved to be rid of it."""
        changing = self._rollout.having(batch.sku, Status.CHANGING)
        return [node for node in batch.nodes if node in self._rollout.changed or node in changing]

    def _undo(self, sku: str, retry: bool, with_image: bool = True) -> None:
        """Newest first, which leaves each batch's controls as they were at its baseline."""
        rollout = self._rollout
        for origin in reversed(rollout.batches_of(sku, "change")):
            tried = {n for undo in rollout.batches_of(sku, "undo") for n in undo.nodes}
            nodes = [
                node
                for node in self._unsettled(origin)
                if (origin.number, "before") in rollout.measured and (retry or node not in tried)
            ]
            size = max(self._canary.max_out - len(rollout.drained), 1)
            for start in range(0, len(nodes), size):
                part = nodes[start : start + size]
                controls = self._controls_of(origin, len(part))
                self._run(sku, "undo", origin.wave, part, controls, origin.number, with_image)
