"""The canary's main loop: the waves of a rollout, and the orders that steer it.

`Controller.roll_out` is the loop, and `Controller._ruling` asks `decision.py` for GO, HOLD or STOP.
What comes next always follows from the journal, so a kill loses nothing.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta

from perfgate.canary.batches import BatchRunner
from perfgate.canary.decision import Ruling, doubt, go, halt, stop
from perfgate.canary.entries import Approved, Batch, Decided, Found, Soaking, Steered
from perfgate.canary.journal import RolloutJournal
from perfgate.canary.query_stacks import StackQuery
from perfgate.canary.rollback import Rollback
from perfgate.canary.steering import Action, Order, Steering
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import FAILED, UPGRADED, Decision, NodeResult, Status
from perfgate.canary.waves import SMALL_WAVES, Choice, most_in_doubt, next_batch
from perfgate.canary.words import in_words
from perfgate.commands import Cancelled
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.journal import FINISHED
from perfgate.fleet.node_states import Hook
from perfgate.judge.error_rates import sku_alpha
from perfgate.model.fleet_reason import BY_OPERATOR, Because, FleetReason
from perfgate.model.pair import Split
from perfgate.model.plan import Plan
from perfgate.model.units import some

_POLL = 1.0  # While it waits, the controller looks for an order every so many seconds.


class _Stopped(Exception):
    """An operator has stopped the rollout. Its argument says who."""


class Controller:
    """Chooses each next batch of a rollout, until each of its SKUs has a decision.

    `elsewhere` are nodes that another rollout holds, and `resume` is the command that ends a pause.
    """

    def __init__(
        self,
        plan: Plan,
        journal: RolloutJournal,
        access: NodeAccess,
        skus: Sequence[str],
        steering: Steering | None = None,
        elsewhere: Collection[str] = (),
        resume: str = "perfgate canary resume",
    ) -> None:
        self._plan = plan
        self._canary = plan.canary
        self._journal = journal
        self._access = access
        self._skus = skus
        self._steering = steering or Steering()
        self._elsewhere = elsewhere
        self._resume = resume
        self._rollout = journal.rollout
        self._hooks = journal.rollout.hooks
        self._runners = {
            sku: BatchRunner(sku, plan, journal, access, self._steering) for sku in skus
        }

    def roll_out(self, in_doubt: Collection[str] = ()) -> None:
        """Runs each wave on all SKUs before the next, from wherever the journal stands.

        The nodes `in_doubt` are first asked what they have loaded.
        """
        self._undo([sku for sku in self._skus if self._rollout.is_stopped(sku)])
        for sku in self._undecided():
            self._finish_what_was_cut_off(sku)
            self._ask(sku, [node for node in self._rollout.nodes[sku] if node in in_doubt])
            self._recheck_lost_controls(sku)
        try:
            waves = len(self._canary.waves)
            for wave in range(1, waves + 1):
                while True:
                    for sku in self._undecided():
                        self._run_wave(sku, wave)
                    if wave == waves or not self._canary.soak or self._soak(wave):
                        break
        except _Stopped as stopped:
            for sku in self._undecided():
                self._decide(
                    sku,
                    self._ruling(sku)
                    or Ruling(Decision.HOLD, FleetReason(Because.STOPPED, str(stopped))),
                )
        for sku in self._undecided():
            self._ask(sku, self._rollout.having(sku, *UPGRADED))
            nodes, metrics = (
                self._rollout.nodes[sku].values(),
                self._rollout.assessment(sku).metrics,
            )
            self._decide(sku, self._ruling(sku) or self._doubt(sku) or go(nodes, metrics))
        self._journal.record(FINISHED)

    def _run_wave(self, sku: str, wave: int) -> None:
        """Changes batch after batch, until the wave has its nodes or the SKU is decided."""
        while True:
            wanted, ruling = self._next_step(sku, wave)
            choice = self._choose(sku, wanted) if wanted > 0 and not ruling else None
            if wanted > 0 and not ruling and not choice:
                out = tuple(sorted(self._hooks.out_of_service))
                ruling = Ruling(Decision.HOLD, FleetReason(Because.MAX_OUT, nodes=out))
            if ruling:
                self._decide(sku, ruling)
            if not choice:
                return
            self._obey()
            if self._canary.approve and wave > 1 and (sku, wave) not in self._rollout.approved:
                self._await_approval(wave)
            self._runners[sku].start("change", wave, choice.nodes, choice.controls)

    def _next_step(self, sku: str, wave: int) -> tuple[int, Ruling | None]:
        """Returns how many nodes to change next, or else the ruling that ends the SKU's rollout."""
        rollout, canary = self._rollout, self._canary
        waiting = rollout.requested(sku, Status.WAITING)
        if waiting and self._wants_a_second_node(sku):
            return 1, self._harm(sku)
        target = canary.targets(len(rollout.requests[sku].nodes))[wave - 1]
        wanted = min(target - len(rollout.requested(sku, *UPGRADED)), len(waiting))
        ruling, doubted = self._ruling(sku), self._doubt(sku)
        if ruling or wanted <= 0 or not doubted:
            return wanted, ruling
        # While there is doubt, a few nodes go one by one, to learn more.
        upgraded = len(rollout.having(sku, *UPGRADED))
        is_small = wave <= SMALL_WAVES and wave < len(canary.waves)
        may_learn = is_small and upgraded < most_in_doubt(len(rollout.nodes[sku]))
        return 1, None if may_learn or not upgraded else doubted

    def _harm(self, sku: str) -> Ruling | None:
        rollout = self._rollout
        alpha = sku_alpha(rollout.begun.false_alarm, Split(len(rollout.courses)))
        return stop(rollout.nodes[sku].values(), rollout.assessment(sku).metrics, alpha)

    def _ruling(self, sku: str) -> Ruling | None:
        """Returns the STOP or HOLD that the results so far call for at once, if any."""
        return self._harm(sku) or halt(self._concerned(sku), self._canary.may_skip)

    def _doubt(self, sku: str) -> Ruling | None:
        return doubt(self._rollout.nodes[sku].values(), self._rollout.assessment(sku).metrics)

    def _concerned(self, sku: str) -> list[NodeResult]:
        """Returns the nodes of this request, and those that earlier ones have got to."""
        requested = set(self._rollout.requests[sku].nodes)
        results = self._rollout.nodes[sku].values()
        return [
            result
            for result in results
            if result.node in requested or result.status is not Status.WAITING
        ]

    def _choose(self, sku: str, wanted: int) -> Choice | None:
        """Returns the next batch, if there is room. A drained node gets its next try by itself."""
        rollout, out = self._rollout, self._hooks.out_of_service
        waiting, room = rollout.requested(sku, Status.WAITING), self._canary.max_out - len(out)
        drained = [node for node in waiting if node in self._hooks.drained]
        if not drained and room <= 0:
            return None
        waiting = [node for node in waiting if node not in drained]
        atypical, refusals = rollout.atypical[sku], self._runners[sku].refusals
        upgraded = rollout.requested(sku, *UPGRADED)
        if drained and (room <= 0 or not waiting):
            waiting, wanted, room = drained[:1], 1, max(room, 0) + 1
        return next_batch(
            waiting, upgraded, wanted, room, self._canary.controls, atypical, refusals
        )

    def _wants_a_second_node(self, sku: str) -> bool:
        """Returns whether the first failure has just come, after which one node goes alone."""
        failed, origins = self._rollout.having(sku, *FAILED), self._rollout.origins(sku)
        tried = sorted(origins, key=lambda node: origins[node].number)
        return len(failed) == 1 and tried[-1:] == failed

    def _order(self) -> Order | None:
        """Raises at an order to end."""
        order = self._steering.order()
        if order and order.action is Action.YIELD:
            raise Cancelled
        if order and order.action is Action.STOP:
            raise _Stopped(order.by)
        return order

    def _obey(self) -> None:
        """Waits out a pause. No node is reserved meanwhile."""
        order = self._order()
        if order and order.action is Action.PAUSE:
            self._journal.record(Steered("paused", order.by))
            self._access.note(f"paused by {order.by}; go on with `{self._resume}`")
            resumed = self._await_resume(f"{order.by} paused it", order)
            self._journal.record(Steered("resumed", resumed.by))
            self._access.note(f"resumed by {resumed.by}")

    def _await_approval(self, wave: int) -> None:
        earlier, skus = self._steering.order(), self._undecided()
        waits_for = f"wave {wave} waits for approval"
        self._steering.show(waits_for)
        message = f"{waits_for}; give it with `{self._resume}`"
        self._access.notify("approval", ",".join(skus), "", "", message)
        approval = self._await_resume(waits_for, earlier)
        self._journal.record(Approved(wave, tuple(skus), approval.by))
        self._access.note(f"wave {wave} approved by {approval.by}")

    def _await_resume(self, waits_for: str, earlier: Order | None) -> Order:
        self._steering.show(waits_for)
        self._access.status(f"waiting, as {waits_for}")
        try:
            while True:
                order = self._order()
                if order and order != earlier and order.action is Action.RESUME:
                    return order
                self._access.sleep(_POLL)
        finally:
            self._steering.show("")

    def stop_for_rollback(self) -> None:
        for sku in self._skus:
            if not self._rollout.is_stopped(sku):
                self._announce(sku, Ruling(Decision.STOP, BY_OPERATOR))

    def roll_back(
        self, only: str | None = None, all_at_once: bool = False, in_doubt: Collection[str] = ()
    ) -> bool:
        """Undoes the rollout for the operator, from wherever it stands. True if all are back.

        The nodes `in_doubt` must show the old stack, even if this rollout never changed them.
        """
        if only == "image":
            return self._roll_images_back()
        self.stop_for_rollback()
        rollback = Rollback(
            self._plan,
            self._journal,
            self._access,
            self._runners,
            self._elsewhere,
            with_image=only is None,
            all_at_once=all_at_once,
        )
        all_are_back = rollback.run(asks_all=True, in_doubt=in_doubt)
        self._journal.record(FINISHED)
        return all_are_back

    def _roll_images_back(self) -> bool:
        """Covers every node that was ever changed, since its driver may be back already."""
        failures = []
        for sku in self._skus:
            old = self._rollout.courses[sku].old
            for node in self._rollout.origins(sku):
                failures.append(self._access.hook(Hook.ROLLBACK_IMAGE, sku, node, old))
                self._access.note(f"{sku}: {node}: {failures[-1] or 'image rolled back'}")
        return not any(failures)

    def _undecided(self) -> list[str]:
        return [sku for sku in self._skus if sku not in self._rollout.decided]

    def _finish_what_was_cut_off(self, sku: str) -> None:
        """Retries each release that failed, and ends the batches that an earlier run left open."""
        rollout = self._rollout
        batches = [batch for batch in rollout.open_batches if batch.sku == sku]
        at_work = {node for batch in batches for node in batch.everyone}
        reserved = sorted(self._hooks.reserved & rollout.nodes[sku].keys() - at_work)
        Steps(sku, self._plan, self._journal, self._access).run(Hook.RELEASE, reserved)
        for batch in batches:
            self._runners[sku].run(batch)

    def _ask(self, sku: str, nodes: Sequence[str]) -> None:
        """Corrects the journal by what these nodes have loaded now."""
        answers = StackQuery(sku, self._plan, self._journal, self._access).ask(nodes)
        for node, found in answers.items():
            if isinstance(found, Found) and found.stack != self._rollout.stack_on(sku, node):
                self._journal.record(found)
                self._access.note(f"{sku}: {node} has {found.stack or 'another stack'} loaded")
        if silent := [node for node, found in answers.items() if isinstance(found, FleetReason)]:
            self._access.note(f"{sku}: no clear answer now, so as last seen: {some(silent, 10)}")

    def _recheck_lost_controls(self, sku: str) -> None:
        """A lost control on the new stack gets another turn, and a rollback if it fails."""
        rollout = self._rollout
        origins = rollout.origins(sku)
        for node in rollout.requested(sku, Status.LOST):
            if node in origins and not rollout.nodes[sku][node].recovery:
                self._recheck(origins[node], [node])

    def _recheck(self, origin: Batch, nodes: Sequence[str]) -> None:
        requested = self._rollout.requests[origin.sku].nodes
        self._runners[origin.sku].follow_up("recheck", origin, nodes, may_serve=requested)

    def _decide(self, sku: str, ruling: Ruling) -> None:
        self._announce(sku, ruling)
        if ruling.decision is Decision.STOP:
            self._undo([sku])

    def _announce(self, sku: str, ruling: Ruling) -> None:
        self._journal.record(Decided(sku, ruling.decision, ruling.reason))
        message = f"{sku}: {ruling.decision.upper()}: {in_words(ruling.reason)}"
        self._access.notify("decision", sku, "", self._rollout.courses[sku].new, message)

    def _undo(self, skus: Sequence[str]) -> None:
        runners = {sku: self._runners[sku] for sku in skus}
        Rollback(self._plan, self._journal, self._access, runners, self._elsewhere).run()

    def _soak(self, wave: int) -> bool:
        """Lets the wave's nodes serve, then measures each SKU's newest batch again.

        Returns False if none of a batch could be judged, so that other nodes must soak instead.
        """
        due = [
            recheck for sku in self._undecided() if (recheck := self._due_for_recheck(sku, wave))
        ]
        if not due:
            return True
        if wave not in self._rollout.soaks:
            end = self._access.now() + timedelta(seconds=self._canary.soak)
            self._journal.record(Soaking(wave, end))
        until = self._rollout.soaks[wave]
        self._access.note(f"wave {wave} soaks until {until:%H:%M:%S} UTC")
        while (left := (until - self._access.now()).total_seconds()) > 0:
            self._obey()
            self._access.status(f"soaking until {until:%H:%M:%S} UTC")
            self._access.sleep(min(left, _POLL))
        for batch, nodes in due:
            self._obey()
            self._recheck(batch, nodes)
            if harm := self._harm(batch.sku):
                self._decide(batch.sku, harm)
            elif self._due_for_recheck(batch.sku, wave) == (batch, nodes):
                reason = FleetReason(Because.NOT_RECHECKED, nodes=tuple(nodes))
                self._decide(batch.sku, Ruling(Decision.HOLD, reason))
        return all(set(nodes) - set(self._rollout.having(b.sku, Status.STALE)) for b, nodes in due)

    def _due_for_recheck(self, sku: str, wave: int) -> tuple[Batch, list[str]] | None:
        """Returns the newest batch with upgraded nodes, and those nodes, if it is this wave's.

        It is due until one of them has been measured again.
        """
        upgraded, origins = self._rollout.requested(sku, *UPGRADED), self._rollout.origins(sku)
        if not upgraded:
            return None
        newest = max((origins[node] for node in upgraded), key=lambda batch: batch.number)
        rechecks = (
            b for b in self._rollout.batches_of(sku, "recheck") if b.origin == newest.number
        )
        measured = (node for b in rechecks for node in self._journal.visits(b.number, "after"))
        if newest.wave != wave or any(node in newest.nodes for node in measured):
            return None
        return newest, [node for node in upgraded if origins[node] is newest]
