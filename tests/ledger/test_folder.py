import numpy as np
import pytest

from perfgate.ledger import folder
from perfgate.ledger.sheets import sheet_of
from perfgate.model.policy import Policy
from perfgate.model.record import PairResult, Record, Standing
from tests.support.runs import CARD, TODAY, measurement, result, times

PASSED = Record("gate", TODAY, "pass", (PairResult("h100", "new", "old", Standing.PASS),))


def test_a_record_comes_back_with_each_level_in_the_unit_that_users_read(tmp_path):
    latency = times(1)
    copy = result("copy", latency, ("median", "throughput"), throughput=latency / 2)
    sheet = sheet_of(measurement(copy, stack="new"), Policy())
    folder.add(tmp_path, PASSED, [sheet])

    (entry,) = folder.read(tmp_path).entries
    (found,) = entry.sheets()
    assert entry.record == PASSED
    assert (found.target, found.stack, found.facts) == (CARD, "new", sheet.facts)
    kinds = [(one.metric, one.unit, one.sign, one.tolerance) for one in found.columns]
    assert kinds == [("median", "s", 1, 0.05), ("throughput", "calls/s", -1, 0.05)]
    level, low, high = found.values
    assert level == pytest.approx([np.median(latency), 2 / latency.mean()], rel=0.002)
    assert ((0.98 * level < low) & (low < level) & (level < high) & (high < 1.02 * level)).all()
