"""A deadline ends the main thread's work, wherever that is waiting."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Overdue(BaseException):
    """The deadline has passed. Like Ctrl-C, it must not pass for a failure of the current step."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(math.ceil(seconds))
    try:
        yield
    finally:
        signal.alarm(0)


def _give_up(number: int, frame: FrameType | None) -> None:
    raise Overdue
