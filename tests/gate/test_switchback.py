"""`gate --apply` and `--abort`, with the real loop, judge and journal on made-up nodes."""

import json
from itertools import count

import numpy as np
import pytest

from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.gate.switchback.nodes import SwitchbackJournal, abort, plan_switchback, switchback
from perfgate.gate.switchback.switchback import run_order
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.errors import InputError
from perfgate.progress import Progress
from perfgate.readers.results import load_run
from perfgate.report.next_steps import Invocation, next_steps
from perfgate.store.known_good import Promotion, promote
from tests.support import runs
from tests.support.held_node import Host, Killed, kill_at
from tests.support.switchback import run_of

STACKS = {name: {"expect": {"driver": name}} for name in ("old", "new", "promoted")}
HOOKS = {"apply": "true", "rollback": "true"}
# With six changes, these seeds draw the only two orders that there are.
ENDS_ON_NEW, ENDS_ON_OLD = 0, 1


class Site:
    """Made-up nodes, each a `Host`, and the folder of their switchback."""

    def __init__(self, project, monkeypatch, nodes, seed):
        self.seed = seed
        sku, canary = {"nodes": nodes}, {"hooks": HOOKS}
        project.matrix(sku=sku, stacks=STACKS, fleet={"transport": "ssh"}, canary=canary)
        self.plan, self.folder = read_plan(project.folder / "matrix.yaml"), project.folder / "state"
        self.hosts = {name: Host(self.plan) for name in nodes}
        self.slower, self.noise, self.measured = {}, 0.001, count()
        module = "perfgate.gate.switchback.nodes"
        monkeypatch.setattr(f"{module}.NodeAccess", lambda own, _: self.hosts[own.nodes["cpu"][0]])
        monkeypatch.setattr(f"{module}.run_once", self.run_once)
        monkeypatch.setattr(f"{module}.run_order", lambda *args, **_: run_order(*args, self.seed))

    def run_once(self, selection, progress, rounds, stack):
        (name,) = selection.nodes["cpu"]
        host = self.hosts[name]
        assert host.loaded == stack
        assert [one for one in self.hosts.values() if not one.serving] == [host]
        time = np.exp(np.random.default_rng(next(self.measured)).normal(0, self.noise))
        return run_of(stack, [time * (self.slower.get(name, 1) if stack == "new" else 1)])

    def gate(self, changes=6, keep_going=False):
        selection = selection_of(self.plan, globs=["launch.empty"])
        begun = plan_switchback(selection, None, (), changes, keep_going)
        return switchback(selection, begun, self.folder, Progress())

    def abort(self):
        return abort(self.plan, self.folder, Progress())


@pytest.fixture(params=[ENDS_ON_NEW, ENDS_ON_OLD])
def site(project, monkeypatch, request):
    return lambda *nodes: Site(project, monkeypatch, list(nodes or ["a"]), request.param)


def faults(result):
    findings = result.comparison.verdict.findings
    return [(finding.code, finding.node) for finding in findings if finding.outcome]


def test_nodes_reboot_pass_in_turn_and_end_on_the_known_good_stack(site):
    made = site("a", "b")
    promote(made.plan.path.parent, "cpu", Promotion("promoted", "", runs.TODAY))
    made.hosts["a"].reboot = 2
    result = made.gate(changes=12)
    verdict = result.comparison.verdict
    assert [(one.node, one.outcome) for one in sorted(verdict.metrics, key=lambda m: m.node)] == [
        ("a", "pass"),
        ("b", "pass"),
    ]
    assert next(made.measured) == 16
    for host in made.hosts.values():
        assert host.calls[-2:] == ["rollback promoted", "release promoted"]

    out = made.folder.parent / "out"
    GateReport(result.comparison, Invocation()).publish(out, result.baseline, result.candidate)
    before, after = (load_run(out / f"{side}.json.gz") for side in ("baseline", "candidate"))
    assert compare_results([before], after).verdict == verdict


@pytest.mark.parametrize("keep_going", [False, True])
def test_a_regression_spares_the_other_nodes_and_says_so(site, keep_going):
    made = site("a", "b")
    made.slower["a"] = 2
    comparison = made.gate(keep_going=keep_going).comparison
    assert comparison.verdict.exit_code == 1
    assert bool(made.hosts["b"].calls) == keep_going
    assert (("sku-left-out", None) in runs.codes(comparison.verdict)) != keep_going
    steps = next_steps(comparison, Invocation(("gate", "--apply")))
    assert steps[0][1].startswith("perfgate bisect") and steps[0][1].endswith(" --apply")


def test_an_undecided_switchback_asks_for_more_changes(site):
    made = site()
    made.noise = 0.5
    comparison = made.gate().comparison
    assert comparison.verdict.exit_code == 3
    steps = next_steps(comparison, Invocation(("gate", "--apply")))
    assert steps[0][1] == "perfgate gate --apply --changes 12"


@pytest.mark.parametrize(
    ("trouble", "code"),
    [
        ({"fails": ["apply new"]}, "change-failed"),
        ({"fails": ["apply old"]}, "change-failed"),
        ({"fails": ["reserve"]}, "change-failed"),
        ({"ignores": ["apply"]}, "pin-mismatch"),
        ({"down": 1}, "node-silent"),
    ],
)
def test_a_node_that_cannot_be_changed_is_broken_and_back_in_service(site, trouble, code):
    made = site()
    host = made.hosts["a"]
    vars(host).update(trouble)
    result = made.gate()
    assert (result.comparison.verdict.exit_code, faults(result)) == (4, [(code, "a")])
    assert (host.loaded, host.serving) == ("old", True)
    if trouble in ({"down": 1}, {"fails": ["reserve"]}):
        assert host.calls == ["reserve old", "release old"]
    out = made.folder.parent / "out"
    assert (
        GateReport(result.comparison, Invocation())
        .publish(out, result.baseline, result.candidate)
        .exists()
    )


def test_a_failed_rollback_is_no_pass_and_the_same_command_goes_on_once_it_is_mended(site):
    made = site("a", "b")
    made.hosts["a"].fails = ["rollback"]
    result = made.gate()
    assert (result.comparison.verdict.exit_code, faults(result)) == (4, [("change-failed", "a")])
    assert (made.hosts["a"].calls[-1], made.hosts["b"].calls) == ("drain old", [])
    if made.seed == ENDS_ON_OLD:
        assert (made.abort(), made.hosts["a"].serving) == (None, True)  # It proves the old stack.
        return
    assert "a is not back in service" in made.abort()
    with pytest.raises(InputError, match="another switchback still holds a"):
        made.gate(changes=8)
    made.hosts["a"].fails = []
    assert (made.gate().comparison.verdict.exit_code, next(made.measured)) == (0, 16)
    with pytest.raises(InputError, match="no switchback is under way"):
        made.abort()


@pytest.mark.parametrize("goes_on", [True, False])
@pytest.mark.slow
def test_a_kill_between_any_two_entries_loses_no_node_and_one_run_at_most(
    site, monkeypatch, goes_on
):
    record = SwitchbackJournal.record
    monkeypatch.setattr(SwitchbackJournal, "record", lambda *args: (maybe_kill(), record(*args)))
    for moment in count():
        made, maybe_kill = site(), kill_at(moment)
        host, made.slower["a"] = made.hosts["a"], 2
        try:
            made.gate()
            break
        except Killed:
            pass
        if goes_on:
            assert made.gate().comparison.verdict.outcome == "regression"
            assert sum(call.startswith(("apply", "rollback")) for call in host.calls) == 6
            assert next(made.measured) in (8, 9)
        else:
            assert made.abort() is None
        assert (host.loaded, host.serving) == ("old", True)
    assert moment == 26  # Eight hooks of two entries each, eight runs, and two for the end.


def test_a_journal_of_a_later_version_or_of_another_job_is_refused(site):
    made = site()
    made.gate()
    journal = made.folder / "journal.jsonl"
    first, *others = journal.read_text().splitlines(keepends=True)
    journal.write_text(json.dumps(json.loads(first) | {"version": 2}) + "\n")
    with pytest.raises(InputError, match="format version is 2"):
        made.gate()
    journal.write_text("".join(others))
    with pytest.raises(InputError, match="not the journal of a switchback"):
        made.gate()


@pytest.mark.parametrize(
    ("flags", "matrix", "said"),
    [
        (["--apply"], {"canary": {}}, "there is no apply hook"),
        (["--apply"], {"stacks": STACKS | {"new": {}}}, "'new' expects nothing"),
        (["--apply"], {"stacks": STACKS | {"new": STACKS["old"]}}, "expect the same"),
        (["--apply", "--baseline", "stored"], {}, "is stored"),
        (["--apply", "--changes", "5"], {}, "takes 6 to"),
        (["--changes", "8"], {}, "Add --apply"),
    ],
)
def test_what_could_not_work_is_refused_before_any_hook(project, flags, matrix, said):
    hooks = dict.fromkeys(("reserve", "apply", "rollback"), "touch touched")
    project.matrix(**{"stacks": STACKS, "canary": {"hooks": hooks}} | matrix)
    done = project("gate", *flags)
    assert (done.code, said in " ".join(done.err.split())) == (2, True), done.err
    assert not (project.folder / "touched").exists()
