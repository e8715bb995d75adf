"""All that changing a node does to the world: hooks, visits to the node, and waiting."""

import copy
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from perfgate.children import HOOK
from perfgate.commands import Cancelled
from perfgate.fleet.dispatch import dispatch, split_of
from perfgate.fleet.fabric import Fabric, ask_alone
from perfgate.fleet.hooks import run_hook
from perfgate.fleet.jobs import ProveStack, ReadLevels
from perfgate.fleet.merging import with_fabric
from perfgate.fleet.remote import ask, fan_out
from perfgate.measure.selection import Selection, with_full_memory
from perfgate.model.findings import Code, Fault
from perfgate.model.reading import Reading, Visit, faults_of
from perfgate.model.run import Measurement
from perfgate.model.units import some
from perfgate.progress import Progress
from perfgate.store.locks import holder_of, hook_lock, hook_locked

T = TypeVar("T")
R = TypeVar("R")
_HOOK_POLL = 0.2
_GLANCE = 30.0  # A glance at a node may take so many seconds to reach it, and as many there.


class NodeAccess:
    """Reaches the selected nodes, or this host where there is no transport.

    A SKU that is in `globs` is measured by those, in place of the selection's.
    """

    def __init__(
        self,
        selection: Selection,
        progress: Progress,
        globs: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self._globs = globs or {}
        self._selection = selection
        self._canary = selection.plan.canary
        self._progress = progress
        self._let_go = threading.Event()
        self.note = progress.note
        self.status = progress.status

    def each(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Acts in threads, so Ctrl-C lets a hook end: half an install is worse than a whole."""
        if self._selection.transport:
            return fan_out(self._selection, action, items, self._progress)
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(action, items))

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        if not self._selection.transport:
            time.sleep(max(seconds, 0))
        elif self._selection.transport.cancel.wait(max(seconds, 0)):
            raise Cancelled

    def let_go(self) -> None:
        """Makes every wait raise `Cancelled`. A hook that has started goes on by itself."""
        self._let_go.set()
        if self._selection.transport:
            self._selection.transport.cancel.set()

    def hook(self, name: str, sku: str, node: str, stack: str, message: str = "") -> str | None:
        """Runs the hook once no other is alive on the node. Returns how it failed."""
        with self._turn_on(node) as lock:
            if lock is None:
                return f"the {name} hook did not run: {_still_running(node)}"
            plan = self._selection.plan
            return run_hook(plan, name, sku, node, stack, message, lock=lock, let_go=self._let_go)

    def notify(self, event: str, sku: str, node: str, stack: str, message: str) -> None:
        """Puts the message into the log, and gives it to the notify hook."""
        self.note(message)
        plan = self._selection.plan
        if failure := run_hook(plan, "notify", sku, node, stack, message, event=event):
            self.note(failure)

    @contextmanager
    def _turn_on(self, node: str) -> Iterator[int | None]:
        """Waits for a hook that another perfgate left on the node, and gives the node's lock.

        It gives None if that hook outlasts its timeout.
        """
        deadline = self.now() + timedelta(seconds=self._canary.hook_timeout + 2 * HOOK.grace)
        has_told = False
        while True:
            if self._let_go.is_set():
                raise Cancelled
            with hook_locked(node) as lock:
                if lock is not None or self.now() >= deadline:
                    yield lock
                    return
            if not has_told:
                self.note(f"{node}: waiting, because {_still_running(node)}")
                has_told = True
            self.sleep(_HOOK_POLL)

    def read(self, sku: str, node: str, stack: str) -> Visit:
        """Measures the node, and keeps only each device's levels."""
        selection, job = self._reading(sku, stack)
        answer = ask_alone(selection, node, job)
        return _left_out(answer.left_out) if answer.left_out else answer.results

    def _reading(self, sku: str, stack: str) -> tuple[Selection, ReadLevels]:
        canary = self._canary
        split = split_of(self._selection, sku)
        job = ReadLevels(sku, stack, canary.rounds, canary.runs, canary.idle_wait, split)
        selection = replace(self._selection, globs=self._globs.get(sku, self._selection.globs))
        return with_full_memory(selection), job

    def read_together(
        self,
        sku: str,
        visits: Mapping[str, Visit],
        stacks: Mapping[str, str],
        controls: Collection[str] = (),
        may_lack: float = 0,
    ) -> dict[str, Visit]:
        """Returns the visits, with the levels of the benchmarks that span their sound nodes.

        Controls run only with each other, or a slow new stack would pass for their drift. The
        other nodes run with each other and then with a good control, and the worse result counts.
        Where they are too few, each gets a fault, or a note if the job spans at most `may_lack`.
        """
        visits = dict(visits)
        sound = [node for node, visit in visits.items() if not faults_of(visit)]
        if not sound:
            return visits
        selection, job = self._reading(sku, stacks[sound[0]])
        nodes = [node for node in sound if node not in controls]
        too_wide = []
        for span in sorted(job.spans(selection) - {1}):
            fabric = Fabric(selection, job, span, self._progress, stacks)
            helpers = [node for node in sound if node in controls and not faults_of(visits[node])]
            found = fabric.measure(helpers) if len(helpers) >= span else {}
            helpers = [node for node in helpers if _may_partner(tuple(found.get(node, ())))]
            if len(nodes) + len(helpers) < span <= may_lack:
                too_wide.append(span)
            else:
                found |= fabric.measure(nodes, helpers)
            if len(nodes) >= span:
                for node, mixed in fabric.measure(nodes, helpers, mixed=True).items():
                    found[node] = fabric.worse(found[node], mixed)
            for node, readings in found.items():
                visits[node] = tuple(with_fabric(visits[node], readings))
        for node in (node for node in sound if not visits[node]):  # It has had nothing to run.
            visits[node] = _prove(self._selection, sku, node, stacks[node])
        if too_wide:
            message = f"too few sound nodes were at hand for a job over {too_wide[0]}"
            self.note(f"{sku}: {some(sound)}: {message}")
            note = Fault(Code.PARTNER_FAILED, message)
            visits |= {node: _with_note(visits[node], note) for node in sound}
        return visits

    def prove(self, sku: str, node: str, stack: str) -> Visit:
        """Asks what the node has loaded, with nothing measured. Another stack is a fault.

        It first waits for any hook on the node, which could make the answer untrue.
        """
        with self._turn_on(node) as lock:
            if lock is None:
                return _left_out(_still_running(node))
        return _prove(self._selection, sku, node, stack)

    def glance(self, sku: str, node: str, stack: str) -> Visit:
        """Like `prove`, for a node that may be at work: it waits for no hook, and not for long."""
        with hook_locked(node) as lock:
            if lock is None:
                return _left_out(_still_running(node))
        hasty = copy.copy(self._selection.transport)
        assert hasty
        wait, deadline = min(hasty.fleet.wait, _GLANCE), min(hasty.fleet.deadline, _GLANCE)
        hasty.fleet = replace(hasty.fleet, wait=wait, deadline=deadline)
        hasty.timeout = min(hasty.timeout, 3 * _GLANCE)
        return _prove(replace(self._selection, transport=hasty), sku, node, stack)


def _prove(selection: Selection, sku: str, node: str, stack: str) -> Visit:
    job = ProveStack(sku, stack)
    if sku not in selection.nodes:
        return tuple(Reading(proof, {}) for proof in dispatch(selection, [job], Progress()).results)
    answer = ask(selection, node, job)
    return tuple(Reading(proof, {}) for proof in answer.results) or _left_out(answer.left_out)


def _may_partner(control: Visit) -> bool:
    """Returns whether a control has neither failed with other controls, nor slowed them."""
    notes = (note for reading in control for note in reading.measurement.notes)
    return not faults_of(control) and all(note.code is not Code.SLOW_NODE for note in notes)


def _with_note(visit: Visit, note: Fault) -> Visit:
    first = visit[0].measurement
    return replace(visit[0], measurement=replace(first, notes=(*first.notes, note))), *visit[1:]


def _still_running(node: str) -> str:
    holder = holder_of(hook_lock(node))
    return "an earlier hook still runs on it" + (f" ({holder})" if holder else "")


def _left_out(why: str | None) -> Visit:
    return (Reading(Measurement(faults=(Fault(Code.NODE_FAILED, str(why)),)), {}),)
