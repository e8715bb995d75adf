"""All that changing a node does to the world: hooks, visits to the node, and waiting."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from perfgate.commands import Cancelled
from perfgate.fleet.dispatch import dispatch, split_of
from perfgate.fleet.hooks import run_hook
from perfgate.fleet.jobs import ProveStack, ReadLevels
from perfgate.fleet.remote import ask, fan_out
from perfgate.measure.selection import Selection, with_full_memory
from perfgate.model.findings import Code, Fault
from perfgate.model.reading import Reading, Visit
from perfgate.model.run import Measurement
from perfgate.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


class NodeAccess:
    """Reaches the selected nodes, or this host where there is no transport."""

    def __init__(self, selection: Selection, progress: Progress) -> None:
        self._selection = selection
        self._canary = selection.plan.canary
        self._progress = progress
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

    def hook(self, name: str, sku: str, node: str, stack: str, message: str = "") -> str | None:
        """Returns how the hook failed."""
        return run_hook(self._selection.plan, name, sku, node, stack, message)

    def read(self, sku: str, node: str, stack: str) -> Visit:
        """Measures the node, and keeps only each device's levels."""
        canary = self._canary
        split = split_of(self._selection, sku)
        job = ReadLevels(sku, stack, canary.rounds, canary.runs, canary.idle_wait, split)
        answer = ask(with_full_memory(self._selection), node, job)
        return answer.results or _left_out(answer.left_out)

    def prove(self, sku: str, node: str, stack: str) -> Visit:
        """Asks what the node has loaded, with nothing measured. Another stack is a fault."""
        job = ProveStack(sku, stack)
        if sku not in self._selection.nodes:
            devices = dispatch(self._selection, [job], Progress()).results
            return tuple(Reading(one, {}) for one in devices)
        answer = ask(self._selection, node, job)
        return tuple(Reading(one, {}) for one in answer.results) or _left_out(answer.left_out)


def _left_out(why: str | None) -> Visit:
    return (Reading(Measurement(faults=(Fault(Code.NODE_FAILED, str(why)),)), {}),)
