"""Keeps the scheduler out of the timings, by clocks that leave out its waits and by pinning.

Two of a CPU driver's threads that meet on one core halve its speed.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, pairwise
from pathlib import Path

_SCHEDSTAT = Path("/proc/thread-self/schedstat")
_WAKE_UP = 50_000  # Waking on a free core takes fewer nanoseconds, and is part of a call.


def _cpu_time(thread: int) -> int:
    try:
        return time.clock_gettime_ns(~thread << 3 | 6)  # This is Linux's clock id of the thread.
    except OSError:
        return 0


def _threads() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/task")}  # noqa: PTH208


def own_time() -> int:
    """A clock in nanoseconds that stands still while this thread waits for a core.

    It does run while the thread sleeps. A kernel without scheduler statistics raises OSError.
    """
    while True:
        waited, now = _waited(), time.perf_counter_ns()
        if waited == _waited():  # After a wait between the two, a span could come out negative.
            return now - waited


def _waited() -> int:
    _, waited, turns = map(int, _SCHEDSTAT.read_bytes().split())
    if not turns:
        raise OSError("the kernel keeps no scheduler statistics")
    return waited


def calmest_clock() -> Callable[[], int]:
    """Returns `own_time` where the kernel allows it, and else the wall clock."""
    try:
        own_time()
    except OSError:
        return time.perf_counter_ns
    return own_time


def without_core_waits(sample: Callable[[], int], calls: int) -> list[int]:
    """Returns each call's nanoseconds, less the time that other processes kept it from a core.

    On a GPU's host those waits make most of a p99. A sleep counts, and so does a wait for this
    process's other threads, since both are the driver's doing.
    """
    if calmest_clock() is not own_time:
        return [sample() for _ in range(calls)]
    with _SCHEDSTAT.open("rb", buffering=0) as file:

        def kept_waiting() -> int:
            waited = int(os.pread(file.fileno(), 100, 0).split()[1])
            return waited - (time.process_time_ns() - time.thread_time_ns())

        times, readings = [], [kept_waiting()]
        for _ in range(calls):
            times.append(sample())
            readings.append(kept_waiting())
    waits = [later - earlier for earlier, later in pairwise(readings)]
    fastest = min(times, default=0)  # A wait may overlap the card's work, and then costs less.
    return [
        max(took - wait, fastest) if wait > _WAKE_UP else took
        for took, wait in zip(times, waits, strict=True)
    ]


class Pinner:
    """The placement of this process's threads on the cores that it may use."""

    def __init__(self) -> None:
        self._allowed = os.sched_getaffinity(0)
        self._placed: dict[int, set[int]] = {}

    def spread(self) -> None:
        """Deals out the cores to the driver's threads, starting after the main thread's.

        The busiest go first, so that an idle helper thread in one driver displaces no worker.
        A thread that the driver has placed itself stays there: that may be the regression.
        """
        threads = _threads() - {os.getpid()}
        first, *rest = sorted(self._allowed)
        busiest_first = sorted(threads, key=_cpu_time, reverse=True)
        for thread, core in zip(busiest_first, cycle([*rest, first])):
            with suppress(OSError):
                if os.sched_getaffinity(thread) in (self._allowed, self._placed.get(thread)):
                    os.sched_setaffinity(thread, {core})
                    self._placed[thread] = {core}

    def visit_first_core(self) -> None:
        """Cores differ in speed from moment to moment, so both sides should start on the same."""
        with self.main_thread():
            pass

    @contextmanager
    def first_core(self) -> Iterator[None]:
        """Pins the main thread, and afterwards frees each new thread that inherited its core."""
        older, before = _threads(), os.sched_getaffinity(0)
        with self.main_thread():
            yield
        for thread in _threads() - older:
            with suppress(OSError):
                if os.sched_getaffinity(thread) == {min(before)}:
                    os.sched_setaffinity(thread, before)

    @contextmanager
    def main_thread(self) -> Iterator[None]:
        """Pins the main thread for a while only, since new threads inherit their parent's cores."""
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(before)})
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)
