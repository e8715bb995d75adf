"""A block whose tail the hypervisor may have spoilt is timed again."""

import pytest

from perfgate.measure.retakes import Retakes
from perfgate.measure.side import Block

SHORT, LONG = [1.0] * 490 + [1.05] * 10, [1.0] * 490 + [3.0] * 10


class Host:
    """Gives blocks of so many seconds, each with its steal and its samples."""

    def __init__(self, seconds, *takes):
        self.seconds, self.takes, self.taken = seconds, takes, 0

    def now(self):
        return self.taken * self.seconds

    def steal(self):
        return sum(stolen for stolen, _ in self.takes[: self.taken])

    def time_block(self):
        self.taken += 1
        return Block({"latency": self.takes[self.taken - 1][1]}, {"take": self.taken})


@pytest.mark.parametrize(
    ("seconds", "takes", "taken", "counted"),
    [
        pytest.param(1, [(0, LONG)], 1, 1, id="a stall without steal is the driver's"),
        pytest.param(1, [(5 / 96, LONG), (0, SHORT)], 1, 1, id="a large host's steady trickle"),
        pytest.param(1, [(9, SHORT)], 1, 1, id="steal that did no harm"),
        pytest.param(1, [(9, LONG), (2, LONG), (1, SHORT)], 3, 3, id="steal that passes"),
        pytest.param(1, [(9, LONG), (0, LONG)], 2, 2, id="a stall that stays"),
        pytest.param(1, [(3, LONG), (1, LONG), *[(2, LONG)] * 20], 12, 2, id="endless steal"),
        pytest.param(15, [(3, LONG), (4, LONG), (0, SHORT)], 2, 1, id="the time is up"),
        pytest.param(1, [(9, [])], 1, 1, id="the worker failed"),
    ],
)
def test_which_block_counts(seconds, takes, taken, counted):
    host = Host(seconds, *takes)
    block = Retakes(host).of(host.time_block)
    assert (host.taken, block.telemetry["take"]) == (taken, counted)
