"""Lets long work tell its caller what it is doing, and how long it will take."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from perfgate.model.units import format_duration

QUIET = 25.0  # No command is silent for more seconds than this.
_GRACE = 2.0  # A command that ends or is refused within these seconds says nothing of its time.
_LONG = 10.0  # Less work than this is not announced.
_REVISION = 1.5  # An expectation is announced again once it has grown by this factor.


class Progress:
    """A listener for progress. This one tells nobody, and the command line has its own."""

    def note(self, text: str) -> None:
        """A step worth a line of its own."""

    def detail(self, text: str) -> None:
        """A step within one comparison, which a caller that makes many may pass over."""
        self.note(text)

    def status(self, text: str, done: float | None = None) -> None:
        """What is going on now, and the share of it that is done. It replaces the last status."""

    def expect(self, seconds: float) -> None:
        """The work will go on for about so long from now, or longer if it is part of more."""

    def regression(self, sku: str, stack: str, baseline: str | None) -> None:
        """A pair has regressed, whatever else is still to be measured. It may be told again."""


class Brief(Progress):
    """Puts details on the status line, under a heading."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.heading = ""

    def note(self, text: str) -> None:
        self._progress.note(text)

    def detail(self, text: str) -> None:
        self.status(text)

    def status(self, text: str, done: float | None = None) -> None:
        self._progress.status(f"{self.heading}{text}", done)


class Timekeeper(Progress):
    """Passes progress on, says how long the work should take, and breaks each silence."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self._lock = threading.RLock()
        self._started = self._last_note = time.monotonic()
        self._doing = ""
        self._expected = self._announced = 0.0  # Both count from the start.

    def note(self, text: str) -> None:
        with self._lock:
            self._last_note = time.monotonic()
            self._shown.note(text)

    def status(self, text: str, done: float | None = None) -> None:
        self._doing = text
        self._shown.status(text, done)

    def expect(self, seconds: float) -> None:
        self._expected = max(self._expected, time.monotonic() - self._started + seconds)
        self.tell_time()

    def tell_time(self) -> float:
        """Says what is due, and returns the seconds until more can be."""
        with self._lock:
            elapsed = time.monotonic() - self._started
            if elapsed < _GRACE:
                return min(_GRACE - elapsed, QUIET)
            left = self._expected - elapsed
            if left >= _LONG and self._expected > _REVISION * self._announced:
                more = " more" if self._announced else ""
                self._announced = self._expected
                self.note(f"this should take about {format_duration(left)}{more}")
            if time.monotonic() - self._last_note >= QUIET:
                outlook = f", about {format_duration(left)} to go" if left > 0 else ""
                if self._announced and not outlook:
                    outlook = ", which is longer than expected"
                doing = f": {self._doing}" if self._doing else ""
                self.note(f"still at work after {format_duration(elapsed)}{outlook}{doing}")
            return self._last_note + QUIET - time.monotonic()


@contextmanager
def keeping_time(shown: Progress) -> Iterator[Progress]:
    """Yields a `Timekeeper`. Its thread sleeps until a line is due, and so disturbs no timing."""
    keeper, over = Timekeeper(shown), threading.Event()

    def watch() -> None:
        while not over.wait(keeper.tell_time()):
            pass

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield keeper
    finally:
        over.set()
        thread.join()
