"""Keeps a running rollout visible: its log, its report and its heartbeat."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from perfgate.canary.journal import RolloutJournal
from perfgate.canary.steering import Action, FolderSteering
from perfgate.model.errors import InputError
from perfgate.progress import Progress

POLL = 0.25
BEAT = 30.0  # The heartbeat and the report are never older than this.
_LEAST_PAUSE, _IDLE_FACTOR = 2.0, 20  # Reporting takes a small share of the controller's time.


class Logbook(Progress):
    """Puts the time before each note."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def note(self, text: str) -> None:
        self._progress.note(f"{datetime.now(UTC):%H:%M:%S}Z {text}")

    def status(self, text: str, done: float | None = None) -> None:
        self._progress.status(text, done)


@contextmanager
def monitored(
    journal: RolloutJournal,
    steering: FolderSteering,
    log: Progress,
    report: Callable[[], None],
    let_go: Callable[[], None],
) -> Iterator[None]:
    """Runs a thread that calls `report` after any news, and `let_go` if a rollback takes over."""
    over = threading.Event()

    def watch() -> None:
        reported, last, pause, complaint = None, -BEAT, 0.0, None
        while not over.wait(POLL):
            try:
                order = steering.order()
                if order and order.action is Action.YIELD:
                    let_go()
                news = len(journal.rollout.history), order, steering.waits_for
                age = time.monotonic() - last
                if age >= BEAT or (news != reported and age >= pause):
                    reported, last = news, time.monotonic()
                    steering.beat()
                    report()
                    pause = max(_LEAST_PAUSE, _IDLE_FACTOR * (time.monotonic() - last))
            except InputError as error:  # A full disk must not end a change half way.
                if str(error) != complaint:
                    complaint = str(error)
                    log.note(f"the report is not current: {error.place}: {error.problem}")

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
