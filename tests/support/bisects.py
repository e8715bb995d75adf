"""The real bisect, from its loop to its marks, with made-up measurements and no folder."""

from pathlib import Path

from perfgate.bisect.bisect import Search
from perfgate.bisect.bisection import Asked
from perfgate.measure.selection import Selection
from perfgate.model.plan import DeviceSelector, Plan, Sku, Stack
from perfgate.progress import Brief, Progress


class MemoryJournal:
    def __init__(self, asked):
        self.asked, self.trials = asked, []
        self.record = self.trials.append

    def keep_pair(self, result):
        pass


def search(releases, measure, gate_saw=None):
    """Bisects stacks named 0, 1 and so on. `measure` turns a TrialOrder into a GateResult."""
    stacks = {str(n): Stack(str(n)) for n in range(releases)}
    sku = Sku("cpu", DeviceSelector(type="cpu"))
    selection = Selection(Plan(Path("matrix.yaml"), stacks, {"cpu": sku}), (sku,), (), {})
    asked = Asked(
        "cpu",
        None,
        tuple(stacks),
        (),
        fix=False,
        sweep=False,
        on_system=False,
        definition="",
        gate_saw=gate_saw,
    )
    return Search(selection, MemoryJournal(asked), measure, Brief(Progress())).find_release()
