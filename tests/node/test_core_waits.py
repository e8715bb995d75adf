"""What is taken out of a call's time, by a scheduler whose statistics the test writes."""

import pytest

from perfgate.node import threads

MS = 1_000_000


@pytest.fixture
def timed(tmp_path, monkeypatch):
    """Times calls, each given as its time, its wait for a core, and its other threads' work."""
    schedstat, sums = tmp_path / "schedstat", {"waited": 0, "others": 0}
    schedstat.write_text("1 0 1\n")
    monkeypatch.setattr(threads, "_SCHEDSTAT", schedstat)
    monkeypatch.setattr(threads.time, "process_time_ns", lambda: sums["others"])
    monkeypatch.setattr(threads.time, "thread_time_ns", lambda: 0)

    def timed(*calls):
        due = iter(calls)

        def sample():
            took, waited, others = next(due)
            sums["waited"] += waited
            sums["others"] += others
            schedstat.write_text(f"1 {sums['waited']} 1\n")
            return took

        return threads.without_core_waits(sample, len(calls))

    return timed


@pytest.mark.parametrize(
    ("call", "counted"),
    [
        pytest.param((5 * MS, 4 * MS, 0), MS, id="a neighbour has the core"),
        pytest.param((5 * MS, 0, 0), 5 * MS, id="the driver sleeps"),
        pytest.param((9 * MS, 4 * MS, 0), 5 * MS, id="it sleeps, and then waits"),
        pytest.param((5 * MS, 4 * MS, 4 * MS), 5 * MS, id="the driver's thread has the core"),
        pytest.param((MS + 30_000, 30_000, 0), MS + 30_000, id="a wake-up"),
        pytest.param((2 * MS, 2 * MS, 0), MS, id="the card works during the wait"),
    ],
)
def test_only_the_wait_for_other_processes_is_left_out(timed, call, counted):
    assert timed((MS, 0, 0), call) == [MS, counted]


def test_no_call_counts_as_faster_than_one_really_was(timed):
    assert timed((3 * MS, MS, 0), (4 * MS, 2 * MS, 0)) == [3 * MS, 3 * MS]
