"""A node's devices are measured at once, each by a thread. Turns keep them from disturbing another.

Starting a driver, allocating and compiling take locks in the kernel's module, which stall launches
on every device. So all devices do their untimed work together, and then all time together. What
uses the host's memory or the bus is timed on one device at a time.
"""

import hashlib
import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from perfgate.commands import Cancelled
from perfgate.model.benchmark import Benchmark

T = TypeVar("T")


class Activity(Enum):
    """What a device does in its turn. Only turns of one kind ever overlap."""

    UNTIMED = auto()
    TIMED = auto()  # As many go at once as the host has cores for.
    ALONE = auto()


@dataclass(eq=False)
class _Ticket:
    activity: Activity
    cores: float


class Turns:
    """The order among the devices that are measured at once. Each has a `Member` for its thread."""

    def __init__(self, members: int = 1, cores: int = 1) -> None:
        self._members = members
        self._cores = cores
        self._changed = threading.Condition()
        self._waiting: list[_Ticket] = []
        self._active: list[_Ticket] = []
        self._gathered = self._gatherings = 0
        self._shared: list[Any] = []
        self._cancelled = False
        self._seed = random.random()

    def rank(self, round_number: int, benchmark: Benchmark) -> bytes:
        """Returns a random place in the round. All devices share it, so that they keep in step."""
        return hashlib.sha256(f"{self._seed} {round_number} {benchmark.name}".encode()).digest()

    def has_cores(self, each: float) -> bool:
        """Returns whether all members at once can keep so many cores busy."""
        return self._members * each <= self._cores

    @contextmanager
    def take(self, activity: Activity, cores: float) -> Iterator[None]:
        ticket = _Ticket(activity, cores)
        with self._changed:
            self._waiting.append(ticket)
            self._changed.wait_for(lambda: self._cancelled or self._may_start(ticket))
            self._waiting.remove(ticket)
            if self._cancelled:
                raise Cancelled
            self._active.append(ticket)
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._active.remove(ticket)
                self._changed.notify_all()

    def _may_start(self, ticket: _Ticket) -> bool:
        if not self._active:
            return ticket is self._waiting[0]
        if ticket.activity is Activity.ALONE or ticket.activity is not self._active[0].activity:
            return False
        return sum(turn.cores for turn in self._active) + ticket.cores <= self._cores

    def gather(self) -> None:
        """Waits until every member that is left has come, or waits in `share`."""
        with self._changed:
            mine = self._gatherings
            self._gathered += 1
            self._release_if_all_came()
            self._changed.wait_for(lambda: self._cancelled or self._gatherings > mine)
            if self._cancelled:
                raise Cancelled

    def share(self, value: T) -> list[T]:
        """Waits until every member that is left has given a value, and returns them all."""
        with self._changed:
            values = self._shared
            values.append(value)
            self._release_if_all_came()
            self._changed.wait_for(lambda: self._cancelled or self._shared is not values)
            if self._cancelled:
                raise Cancelled
            return values

    def leave(self) -> None:
        with self._changed:
            self._members -= 1
            self._release_if_all_came()

    def _release_if_all_came(self) -> None:
        if len(self._shared) >= self._members:
            self._shared = []
        elif self._gathered + len(self._shared) >= self._members:
            self._gathered, self._gatherings = 0, self._gatherings + 1
        self._changed.notify_all()

    def cancel(self) -> None:
        """Cancels all turns. From now on, whoever waits or asks for a turn gets `Cancelled`."""
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


class Member:
    """One device's way to take turns. A turn within a turn of its own is granted at once."""

    def __init__(self, turns: Turns | None = None) -> None:
        self._turns = turns or Turns()
        self._has_turn = False
        self._waited = 0.0
        self.rank, self.share = self._turns.rank, self._turns.share
        self.has_cores = self._turns.has_cores

    def clock(self) -> float:
        """Seconds that stand still while it waits for other devices, which costs it no budget."""
        return time.monotonic() - self._waited

    def untimed(self) -> AbstractContextManager[None]:
        return self._take(Activity.UNTIMED)

    def alone(self) -> AbstractContextManager[None]:
        return self._take(Activity.ALONE)

    def timing(self, benchmark: Benchmark, cores: float = 1.0) -> AbstractContextManager[None]:
        """Takes a turn to time the benchmark.

        `cores` is how much of the host the benchmark's worker keeps busy.
        """
        return self._take(Activity.TIMED, cores) if benchmark.stays_on_device else self.alone()

    def gather(self) -> None:
        start = time.monotonic()
        self._turns.gather()
        self._waited += time.monotonic() - start

    @contextmanager
    def _take(self, activity: Activity, cores: float = 0.0) -> Iterator[None]:
        if self._has_turn:
            yield
            return
        start = time.monotonic()
        with self._turns.take(activity, cores):
            self._waited += time.monotonic() - start
            self._has_turn = True
            try:
                yield
            finally:
                self._has_turn = False
