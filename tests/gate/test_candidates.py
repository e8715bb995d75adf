"""Several candidates in one gate: a shared baseline, and a verdict for each pair."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import perfgate
from perfgate.bisect.question import Flags, question
from perfgate.cli.app import app
from perfgate.gate.duel import Duel
from perfgate.measure.pace import Tuning
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.trial import _Cost, _paces
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method, Pair, Split
from perfgate.model.run import Share, Target
from perfgate.model.sharing import baseline_of, baselines_to_write, candidates_to_write
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.store.results import encode_run
from tests.conftest import HASTY, POCL, Project
from tests.gate.test_kept import accept, node, upgrade  # noqa: F401 - node is a fixture
from tests.support.runs import judged, measurement, result, run, times

COPY, ALLOC = "transfer.to-device", "alloc.create-64k"
LOOSE = HASTY | {"tolerance": "1000%", "benchmarks": {"*": {"metrics": ["median"]}}}
SIDES = ("baseline", "candidate")
NO_DRIVER = {"icd": "./absent.icd"}


def outcomes(verdict):
    return {pair["stack"]: pair["outcome"] for pair in verdict["pairs"]}


def faults(done):
    return {(fault["stack"], fault["code"]) for fault in done.faults}


def rounds_of(side, benchmark):
    (found,) = (one for one in side.results if one.benchmark.name == benchmark)
    return found.series["latency"].rounds


def write_matrix(project, stacks, sku, **top):
    matrix = {"version": 1, "stacks": stacks, "skus": {"gpu": sku}, "policy": LOOSE} | top
    project.write("matrix.yaml", json.dumps(matrix, indent=1))


def in_process(project, monkeypatch, *words):
    """The error that a command ends in."""
    monkeypatch.chdir(project.folder)
    with pytest.raises(InputError) as raised:
        CliRunner().invoke(app, list(words), catch_exceptions=False)
    return str(raised.value)


@pytest.fixture(scope="module")
def gated(tmp_path_factory, level_zero):
    """One gate through an agent, with a candidate for each way in which one can be bad."""
    project = Project(tmp_path_factory.mktemp("several"))
    stacks = {
        "old": level_zero(),
        "good": level_zero(),
        "slow": level_zero(copy_us=100_000),
        "failing": level_zero(largest=2**17),
        "no-card": level_zero("c"),
        "more-cards": level_zero("gg"),
        "absent": NO_DRIVER,
    }
    sku = {"device": {"type": "gpu"}, "baseline": "old", "candidate": [*stacks][1:], "nodes": "n1"}
    write_matrix(project, stacks, sku, fleet={"transport": "local"})
    return project, project.gate(COPY, ALLOC)


@pytest.mark.driver
def test_each_pair_has_its_own_verdict_and_every_reader_keeps_them_apart(gated, monkeypatch):
    project, done = gated
    assert outcomes(done.verdict) == {
        "good": "pass",
        "slow": "regression",
        "failing": "regression",
        "no-card": "regression",
        "more-cards": "broken",
        "absent": "broken",
    }
    assert (done.code, {pair["baseline"] for pair in done.verdict["pairs"]}) == (1, {"old"})
    assert faults(done) == {
        ("failing", "driver-error"),
        ("no-card", "device-type"),
        ("more-cards", "stack-failed"),
        ("absent", "stack-failed"),
    }
    assert [(one["stack"], one["benchmark"]) for one in done.verdict["diagnoses"]] == [
        ("slow", COPY)
    ]
    report = project.folder / "reports/latest"
    check_runs(report)
    check_exports(report)
    check_links_of_the_grid(project)
    sides = [report / "baseline.json.gz", report / "candidate.json.gz"]
    assert project("compare", *sides, "--json").out == done.out
    check_later_commands(project, report, monkeypatch)


def check_links_of_the_grid(project):
    """The good candidate's cell must not open on the failure of another."""
    assert project("grid").code == 0
    site = project.folder / "reports/grid"
    link = re.search(r'href="([^"#]+)#([^"]+)">✓ pass', (site / "index.html").read_text())
    assert link[2] == "sku=gpu&amp;stack=good"
    assert 'class="pair pass" id="gpu/good"' in (site / link[1]).read_text()


def check_runs(report):
    (baseline,) = perfgate.load(report / "baseline.json.gz").measurements
    candidates = {
        one.stack.name: one for one in perfgate.load(report / "candidate.json.gz").measurements
    }
    shared, good, slow = (
        rounds_of(one, COPY) for one in (baseline, candidates["good"], candidates["slow"])
    )
    # The baseline has each round once, and the slow candidate left before the good one.
    assert np.array_equal(shared, good)
    assert slow.max() < good.max()


def check_exports(report):
    cases = ElementTree.parse(report / "junit.xml").iter("testcase")
    tags = {(case.get("classname"), case.get("name")): case[0].tag for case in cases}
    assert tags["perfgate.gpu / slow", f"{COPY} median"] == "failure"
    assert tags["perfgate.gpu / good", f"{COPY} median"] == "system-out"
    text = next(report.glob("*.prom")).read_text()
    passed = re.findall(r'perfgate_outcome\{.*outcome="pass".*stack="(.*)"\} 1', text)
    assert passed == ["good"]


def check_later_commands(project, report, monkeypatch):
    bundled = project("bundle", "--candidate", "slow")
    assert bundled.code == 0, bundled.err
    assert set(
        re.findall(
            r"\b(slow|failing|no-card)\b,",
            (project.folder / "reports/bundle/samples.csv").read_text(),
        )
    ) == {"slow"}

    notes, plan = [], read_plan(project.folder / "matrix.yaml")
    progress = Progress()
    progress.note = notes.append
    _, asked = question(plan, Flags(), report, progress)
    assert asked.stacks[0] == "old"
    assert all(name in " ".join(notes) for name in ("slow", "failing", "no-card"))
    _, asked = question(plan, Flags(candidate="slow"), report, progress)
    assert (asked.stacks, asked.globs) == (("old", "slow"), (COPY,))

    runs = str(report / "candidate.json.gz")
    assert "--stack" in in_process(project, monkeypatch, "baseline", "accept", runs)
    assert "several candidates" in in_process(project, monkeypatch, "compare", runs, runs)
    assert project("baseline", "accept", runs, "--stack", "good").code == 0


@pytest.mark.driver
def test_candidates_share_a_kept_driver_and_its_stored_numbers(project, node):  # noqa: F811
    more = "same: {backend: cuda, pass_env: [STAND_IN]}, absent: {icd: ./absent.icd}, installed:"
    text = (project.folder / "matrix.yaml").read_text()
    project.write("matrix.yaml", text.replace("installed:", more, 1))
    accept(project)
    upgrade(node)
    flags = [f"--candidate={name}" for name in ("absent", "installed", "same")]
    done = project.gate(ALLOC, args=[*flags, "--expect-change"])
    assert outcomes(done.verdict) == {"absent": "broken", "installed": "pass", "same": "pass"}
    assert (done.code, done.verdict["method"]) == (4, "sequential")
    changed = [one["stack"] for one in done.verdict["findings"] if one["code"] == "driver-changed"]
    assert changed == ["installed", "same"]


@pytest.mark.driver
def test_a_crash_in_the_middle_of_a_round_costs_the_other_pair_no_round(project, fault):
    stacks = {name: {"conda": [POCL]} for name in ("old", "good", "crash")}
    stacks["crash"] |= fault("crash", "empty", 350)  # The trial makes fewer launches.
    sku = {"device": {"type": "cpu"}, "baseline": "old", "candidate": ["crash", "good"]}
    write_matrix(
        project,
        stacks,
        sku,
        policy=LOOSE | {"benchmarks": {"*": {"metrics": ["throughput", "median"]}}},
    )
    done = project.gate("launch.empty")
    assert outcomes(done.verdict) == {"crash": "regression", "good": "pass"}
    assert faults(done) == {("crash", "crash")}
    _, good = perfgate.load(project.folder / "reports/latest/candidate.json.gz").measurements
    rounds = set(rounds_of(good, "launch.empty"))
    assert rounds == set(range(len(rounds)))


@pytest.mark.slow
def test_a_command_that_fails_under_one_candidate_runs_on_under_the_others(project):
    script = 'echo "$NAME" >> runs.log; test "$NAME" != fails && echo "took ${TOOK:-5}.$$"'
    command = {
        "command": ["sh", "-c", script],
        "read": {"t": {"pattern": "took (.+)", "unit": "ms"}},
    }
    stacks = {name: {"env": {"NAME": name}} for name in ("old", "good", "fails", "slow")}
    stacks["slow"]["env"]["TOOK"] = 500
    sku = {"baseline": "old", "candidate": ["fails", "slow", "good"]}
    write_matrix(project, stacks, sku, benchmarks={"app": command})
    done = project.gate()
    assert outcomes(done.verdict) == {"fails": "regression", "slow": "regression", "good": "pass"}
    assert faults(done) == {("fails", "benchmark-failed")}
    runs = (project.folder / "runs.log").read_text().split()
    assert 1 == runs.count("fails") < runs.count("slow") < runs.count("good") == runs.count("old")
    sides = (project.folder / f"reports/latest/{side}.json.gz" for side in SIDES)
    assert project("compare", *sides, "--json").out == done.out


def test_the_run_files_of_the_first_release_give_the_verdict_that_it_gave():
    """That release wrote these files, and only the path of its folder was changed."""
    folder = Path(__file__).parents[1] / "fixtures/candidates-1"
    written = json.loads((folder / "verdict.json").read_text())
    verdict = perfgate.compare(*(folder / f"{side}.json.gz" for side in SIDES))
    expected = {"fails": "regression", "slow": "regression", "absent": "broken", "good": "pass"}
    assert {pair.stack: pair.outcome for pair in verdict.pairs} == outcomes(written) == expected
    assert [(f.stack, f.code) for f in verdict.findings if f.outcome] == [
        (finding["stack"], finding["code"]) for finding in written["findings"] if finding["outcome"]
    ]
    for metric, then in zip(verdict.metrics, written["metrics"], strict=True):
        assert (metric.stack, metric.outcome) == (then["stack"], then["outcome"])
        assert metric.interval == pytest.approx((then["change"], then["low"], then["high"]))


def test_a_run_file_holds_the_baseline_once_and_gives_each_pair_its_part_back():
    crash = Fault(Code.CRASH, "it died", "b")
    whole = result("b", times(0, 60))
    samples = whole.series["latency"]
    masks = {"early": samples.rounds < 40, "thin": samples.blocks == 0, "late": samples.rounds > 9}
    pairs = []
    for name, mask in masks.items():
        part = replace(whole, series={"latency": samples.keep(mask)})
        baseline = measurement(part, faults=(crash,) if name == "late" else ())
        pairs.append(Pair(baseline, measurement(part, stack=name), Method.SEQUENTIAL))
    (shared,) = baselines_to_write(pairs[::-1])
    assert np.array_equal(shared.results[0].series["latency"].values, samples.values)
    for pair, written in zip(pairs, candidates_to_write(pairs), strict=True):
        read = baseline_of(written, shared)
        assert read.faults == pair.baseline.faults
        before, after = (side.results[0].series["latency"] for side in (pair.baseline, read))
        assert np.array_equal(before.values, after.values)


def candidate(name, *results, faults=(), **more):
    share = Share(tuple(one.benchmark.name for one in results), faults)
    return measurement(*results, stack=name, share=share, **more)


def test_the_false_alarms_are_divided_over_all_pairs():
    baseline, slow = (
        run(result("b", times(0), ("median",))),
        result("b", 1.5 * times(1), ("median",)),
    )
    alone = judged(baseline, run(slow)).metrics[0]
    several = judged(baseline, run(*(candidate(name, slow) for name in "abc"))).metrics
    assert [metric.stack for metric in several] == ["a", "b", "c"]
    assert sum(1 - metric.confidence for metric in several) == pytest.approx(1 - alone.confidence)


def test_a_pair_sees_only_the_rounds_benchmarks_and_faults_of_the_baseline_that_were_its_own():
    crash = Fault(Code.CRASH, "it died", "b")
    shared = measurement(result("b", times(0, 60)), result("c", times(1, 60)), faults=(crash,))
    early = candidate("early", result("b", times(2, 30)))
    late = candidate("late", result("b", times(3, 60)), result("c", times(4, 60)), faults=(crash,))
    verdict = judged(run(shared), run(early, late))
    assert [(pair.stack, pair.exit_code) for pair in verdict.pairs] == [("early", 0), ("late", 4)]
    alone = verdict.of_pair(verdict.pairs[0])
    assert (alone.findings, {metric.benchmark for metric in alone.metrics}) == ((), {"b"})


def test_a_candidate_of_which_nothing_was_measured_is_no_pass():
    verdict = judged(run(times(0)), run(candidate("a", result("b0", times(1))), candidate("b")))
    assert [(one.stack, one.code) for one in verdict.findings] == [("b", "nothing-ran")]
    assert verdict.exit_code == 4


def test_runs_of_several_candidates_are_no_repeats(tmp_path):
    for seed in range(2):
        made = run(*(candidate(name, result("b0", times(seed))) for name in "ab"))
        (tmp_path / f"{seed}.json").write_bytes(encode_run(made, tmp_path / "run.json"))
    with pytest.raises(InputError, match=r"several candidates \(a, b\)"):
        perfgate.compare(run(times(5)), tmp_path)


def test_a_slow_candidate_does_not_cost_the_others_their_samples():
    def cost(call):
        return _Cost(call, 1.0, 0.0, False, set())

    benchmark, costs = Benchmark("b"), {"same": cost(1e-4), "slow": cost(3e-4), "far": cost(0.1)}
    alone = _paces(benchmark, cost(1e-4), {"same": costs["same"]}, Tuning())["same"]
    paces = _paces(benchmark, cost(1e-4), costs, Tuning())
    assert paces["same"] == paces["slow"] == alone
    assert paces["far"].calls == 1 < alone.calls


def test_an_answer_that_lacks_a_candidate_is_broken_for_each(project):
    project.matrix(sku={"candidate": ["old", "new"]})
    selection = selection_of(read_plan(project.folder / "matrix.yaml"))
    side = replace(measurement(), target=Target("cpu", "n1", "cpu"))
    job = Duel("cpu", "old", ("old", "new"), 0, False, Split(), None)
    candidates = [candidate for _, candidate in job.audited(selection, [(side, side)])]
    found = [(one.stack.name, one.target.node, one.faults[0].code) for one in candidates]
    assert found == [("old", "n1", "node-silent"), ("new", "n1", "node-silent")]


@pytest.mark.parametrize(
    ("listed", "said"),
    [([], "is empty"), (["new", "new"], "'new' twice"), (["old", "nwe"], "is 'nwe', and no stack")],
)
def test_a_bad_list_of_candidates_is_refused_with_its_line(project, listed, said):
    project.matrix(sku={"candidate": listed})
    with pytest.raises(InputError, match=rf"matrix.yaml:\d\d: .*{said}"):
        read_plan(project.folder / "matrix.yaml")


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("run -o run.json", "--stack"),
        ("calibrate", "--stack"),
        ("baseline accept", "--stack"),
        ("doctor --probe --sku cpu", "--stack"),
        ("canary", "--candidate"),
        ("bisect", "--candidate"),
        ("gate --apply", "--candidate"),
    ],
)
def test_a_command_for_one_stack_asks_which(project, monkeypatch, command, flag):
    hooks = dict.fromkeys(("apply", "rollback"), "true")
    sku = {"candidate": ["new", "old"], "nodes": ["n1"]}
    project.matrix(sku=sku, fleet={"transport": "local"}, canary={"hooks": hooks})
    said = in_process(project, monkeypatch, *command.split())
    assert "has 2 candidates (new, old)" in said
    assert f"as in {flag} new" in said


@pytest.mark.parametrize(
    "command",
    [
        "gate --baseline a --baseline b",
        "gate --baseline=a -k --baseline --baseline b",
        "gate -ma --matrix b",
        "gate -m bad.yaml -m good.yaml",
        "canary --candidate a --candidate b",
        "canary judge x y --out a --out b",
        "baseline accept --stack a --stack b",
    ],
)
def test_a_flag_of_one_value_is_refused_with_two(project, monkeypatch, command):
    assert "is given more than once" in in_process(project, monkeypatch, *command.split())


def test_a_suggested_command_gives_no_flag_twice():
    for words in (("--budget", "5s"), ("--budget=5s",)):
        again = Invocation(("gate", *words, "--json")).again("--budget", "60s")
        assert again == "perfgate gate --json --budget 60s"
