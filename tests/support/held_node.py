"""One made-up node behind the real bisect: its hooks, what it loads, its speed and its clock."""

from datetime import timedelta
from itertools import count

from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Expect
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Target
from tests.support import runs


class Killed(BaseException):
    pass


def kill_at(moment):
    """A function that raises at its call of that number, which counts from 0."""
    calls = count()

    def action():
        if next(calls) == moment:
            raise Killed

    return action


class Host:
    """Stands in for NodeAccess and for run_stack. The stack `new` is the bad one."""

    def __init__(self, plan, loaded="old", serving=True, fails=(), ignores=(), reboot=0):
        self.plan, self.loaded, self.serving = plan, loaded, serving
        self.fails, self.ignores, self.reboot = fails, ignores, reboot
        self.lowers_a_limit = False  # in place of being slow
        self.calls, self.down, self.clock, self.seeds = [], 0, runs.TODAY, count()
        self.on_action = lambda: None

    def stand_in(self, monkeypatch):
        monkeypatch.setattr("perfgate.bisect.bisect.NodeAccess", lambda *_: self)
        monkeypatch.setattr("perfgate.bisect.system.run_stack", self.run_stack)
        return self

    def note(self, text):
        pass

    status = note

    def each(self, action, items):
        return list(map(action, items))

    def now(self):
        return self.clock

    def sleep(self, seconds):
        self.clock += timedelta(seconds=seconds)

    def hook(self, name, sku, node, stack, message=""):
        self.on_action()
        self.calls.append(f"{name} {stack}")
        if name in self.fails or self.calls[-1] in self.fails:
            return f"the {name} hook failed"
        if name in ("apply", "rollback") and name not in self.ignores:
            assert not self.serving, f"{name} ran on a node in service"
            self.loaded, self.down = stack, self.reboot
        if name in ("reserve", "release"):
            self.serving = name == "release"
        self.on_action()
        return None

    def _faults(self, stack):
        if self.down:
            self.down -= 1
            return (Fault(Code.NODE_SILENT, "no answer"),)
        if self.loaded != stack and self.plan.stack(stack).expect != Expect():
            return (Fault(Code.PIN_MISMATCH, f"{self.loaded} is loaded"),)
        return ()

    def prove(self, sku, node, stack):
        return (Reading(Measurement(faults=self._faults(stack)), {}),)

    def run_stack(self, selection, stack, rounds, progress):
        assert not self.serving, "a node in service was measured"
        times, limit = runs.times(next(self.seeds), 10, 1, 10, process=0.002), 1024
        if self.loaded == "new" and self.lowers_a_limit:
            limit = 256
        elif self.loaded == "new":
            times *= 2
        measured = runs.measurement(
            runs.result("launch.empty", times, ("median",)),
            target=Target("a", "a1", "gpu0"),
            stack=stack,
            loaded=runs.fingerprint(self.loaded, limits={"max_work_group_size": limit}),
            faults=self._faults(stack),
        )
        return runs.run(measured)
