"""All that a rollout does to the world: hooks, visits to nodes, and waiting."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from perfgate.commands import Cancelled
from perfgate.fleet.dispatch import split_of
from perfgate.fleet.hooks import run_hook
from perfgate.fleet.jobs import ProveStack, ReadLevels
from perfgate.fleet.remote import ask, fan_out
from perfgate.measure.selection import Selection
from perfgate.model.findings import Code, Fault
from perfgate.model.reading import Reading, Visit
from perfgate.model.run import Measurement
from perfgate.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


class Site:
    def __init__(self, selection: Selection, progress: Progress) -> None:
        self._selection = selection
        self._canary = selection.plan.canary
        self._progress = progress
        self.note = progress.note

    def each(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return fan_out(self._selection, action, items, self._progress)

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        assert self._selection.transport
        if self._selection.transport.cancel.wait(max(seconds, 0)):
            raise Cancelled

    def hook(self, name: str, sku: str, node: str, stack: str, message: str = "") -> str | None:
        """Returns how it failed. Ctrl-C lets it end: half an install is worse than a whole one."""
        return run_hook(self._selection.plan, name, sku, node, stack, message)

    def read(self, sku: str, node: str, stack: str) -> Visit:
        canary = self._canary
        split = split_of(self._selection, sku)
        job = ReadLevels(sku, stack, canary.rounds, canary.runs, canary.idle_wait, split)
        answer = ask(self._selection, node, job)
        return answer.results or _left_out(answer.left_out)

    def prove(self, sku: str, node: str, stack: str) -> Visit:
        """What it has loaded, with nothing measured."""
        answer = ask(self._selection, node, ProveStack(sku, stack))
        return tuple(Reading(one, {}) for one in answer.results) or _left_out(answer.left_out)


def _left_out(why: str | None) -> Visit:
    return (Reading(Measurement(faults=(Fault(Code.NODE_FAILED, str(why)),)), {}),)
