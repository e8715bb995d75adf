"""A long command says how long it expects to take, and is never silent for 30 s."""

import threading
import time
from itertools import pairwise

import pytest

from perfgate import progress
from perfgate.cli import common
from perfgate.progress import Progress, Timekeeper


class Watched:
    """A timekeeper on a clock that the test moves, as its thread would wake it."""

    def __init__(self, monkeypatch):
        self.now, self.lines, shown = 0.0, [], Progress()
        shown.note = lambda text: self.lines.append((self.now, text))
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        self.keeper = Timekeeper(shown)

    def wait_until(self, moment):
        while self.now < moment:
            self.now = min(self.now + self.keeper.tell_time(), moment)


@pytest.fixture
def watched(monkeypatch):
    return Watched(monkeypatch)


def test_it_says_how_long_it_should_take_and_then_how_far_it_is(watched):
    watched.keeper.expect(100)
    watched.keeper.status("h100: round 1")
    watched.wait_until(110)
    assert [text for _, text in watched.lines] == [
        "this should take about 2 min",
        "still at work after 27 s, about 73 s to go: h100: round 1",
        "still at work after 52 s, about 48 s to go: h100: round 1",
        "still at work after 77 s, about 23 s to go: h100: round 1",
        "still at work after 2 min, which is longer than expected: h100: round 1",
    ]


def test_no_silence_lasts_30_s_and_a_note_counts_as_a_sign_of_life(watched):
    watched.wait_until(20)
    watched.keeper.note("installing old")
    watched.wait_until(300)
    moments = [0, *(moment for moment, _ in watched.lines), 300]
    assert max(later - earlier for earlier, later in pairwise(moments)) < 30
    assert watched.lines[1] == (45, "still at work after 45 s")


def test_a_part_of_the_work_does_not_shorten_the_whole_and_more_work_is_announced(watched):
    watched.keeper.expect(600)
    watched.wait_until(10)
    watched.keeper.expect(60)
    watched.keeper.expect(1200)
    assert [text for _, text in watched.lines] == [
        "this should take about 10 min",
        "this should take about 20 min more",
    ]


def test_a_command_that_is_refused_at_once_says_nothing_of_its_time(watched):
    watched.keeper.expect(600)
    watched.wait_until(1)
    assert not watched.lines


def test_a_command_without_a_terminal_breaks_its_silence_while_it_is_blocked(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET", 0.01)
    monkeypatch.setattr(progress, "_GRACE", 0)
    threads, said = threading.active_count(), ""
    with common.progress() as shown:
        shown.status("waiting for the driver")
        while "waiting for the driver\n" not in said:
            time.sleep(0.01)
            said += capsys.readouterr().err
    assert said.startswith("still at work after ")
    assert threading.active_count() == threads
