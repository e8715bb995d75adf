import json
from dataclasses import replace
from pathlib import Path

import pytest

import perfgate
from perfgate import InputError
from perfgate.bisect.answer import answer, history_of
from perfgate.bisect.bisection import Bisection
from perfgate.bisect.journal import read_events
from perfgate.bisect.report import render_bisect_json
from perfgate.bisect.search import next_move
from perfgate.bundle.bundle import bundle
from perfgate.canary.journal import RolloutJournal, read_rollout
from perfgate.gate.baselines import accept
from perfgate.measure.selection import read_plan
from perfgate.model.baseline import Summary
from perfgate.model.levels import Level
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.report.json import render_json
from perfgate.store import documents
from perfgate.store.baselines import baseline_path
from perfgate.store.known_good import read_known_good
from perfgate.store.results import encode_run
from perfgate.store.soundness import unsound_values
from tests.support.runs import fingerprint, measurement, result, run, times

FIXTURES = Path(__file__).parent.parent / "fixtures"
RUN, BASELINE = FIXTURES / "run-1.json", FIXTURES / "baseline-1.json"


def test_a_rollout_of_format_1_opens_whole():
    rollout = read_rollout(FIXTURES / "rollout-1")
    (sku,) = rollout.verdict().skus
    assert (sku.decision, sku.counts) == ("stop", {"harmed": 2, "waiting": 1})
    assert len(RolloutJournal(FIXTURES / "rollout-1", rollout).visits(1, "restored")) == 2
    assert read_known_good(FIXTURES)["a"].stack == "old"


def test_a_bisect_of_format_1_opens_whole_and_gives_its_answer_again(tmp_path):
    folder = FIXTURES / "bisect-1"
    asked, *events = read_events(folder)
    stored, trials = documents.load(Bisection, folder / "bisect.json"), events[:-1]
    conclusion = next_move(len(asked.stacks), history_of(asked, trials))
    assert answer(asked, trials, conclusion, Policy()) == replace(stored, component=None)
    assert holds(
        json.loads(render_bisect_json(stored)), json.loads((folder / "bisect.json").read_text())
    )
    verdict = perfgate.compare(folder / "pair/baseline.json.gz", folder / "pair/candidate.json.gz")
    assert holds(
        json.loads(render_json(verdict)), json.loads((folder / "pair/verdict.json").read_text())
    )
    assert "reproducer/reproduce.py" in bundle(folder, tmp_path, (), private=False)
    assert "kernel void stream" in (tmp_path / "report.md").read_text()


def test_a_matrix_of_version_1_opens():
    plan = read_plan(FIXTURES / "matrix-1/matrix.yaml")
    assert [one.workload for one in plan.benchmarks] == [
        "user",
        "user",
        "python",
        "command",
        "pytest",
    ]
    assert (plan.policy.of("h100").budget, plan.canary.controls) == (120, 2)


def holds(new, old):
    """Later releases may add fields and reword the evidence, and lose no field."""
    if isinstance(old, dict):
        return (
            all(holds(new[key], value) for key, value in old.items() if key != "evidence")
            and old.keys() <= new.keys()
        )
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_files_of_format_1_open_whole():
    loaded = perfgate.load(RUN)
    assert holds(json.loads(encode_run(loaded, RUN)), json.loads(RUN.read_bytes()))
    verdict = perfgate.compare(perfgate.load(BASELINE), loaded)
    assert {metric.benchmark for metric in verdict.metrics if metric.change is not None} == {
        "kernel.reduce"
    }
    assert len(perfgate.load(BASELINE).runs) == 3


@pytest.mark.parametrize("name", ["run.json", "run.json.gz"])
def test_a_run_that_is_cut_off_anywhere_says_so(tmp_path, name):
    content = encode_run(perfgate.load(RUN), Path(name))
    for length in range(3, len(content) - 1, 97):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(InputError, match="cut off") as caught:
            perfgate.load(tmp_path / name)
        assert name in str(caught.value.place)


def test_a_later_format_asks_for_a_later_perfgate(tmp_path):
    (tmp_path / "run").write_text(RUN.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(InputError, match="later perfgate"):
        perfgate.load(tmp_path / "run")


def places(value):
    """Yields each field, and a list's first two items. What is in the second is as in the first."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from () if key == 1 else places(value[key])


@pytest.mark.parametrize("source", [RUN, BASELINE])
@pytest.mark.parametrize("value", [None, -1, 0, 1e300, "x", [], float("nan")])
@pytest.mark.slow
def test_a_file_damaged_anywhere_is_judged_or_refused_and_never_crashes(tmp_path, source, value):
    document, damaged, refusals = json.loads(source.read_text()), tmp_path / "damaged", 0
    sides = (perfgate.load(BASELINE), damaged) if source is RUN else (damaged, perfgate.load(RUN))
    for holder, key in list(places(document)):
        sound, holder[key] = holder[key], value
        damaged.write_text(json.dumps(document))
        holder[key] = sound
        try:
            render_json(perfgate.compare(*sides))
        except InputError:
            refusals += 1
    assert refusals


def test_names_from_a_run_file_cannot_lead_out_of_the_folder(tmp_path):
    path = baseline_path(tmp_path, Target("..", "../../etc", "/passwd"))
    assert path.resolve().parent.parent == tmp_path


def test_a_run_of_another_driver_joins_no_baseline_and_changes_none(tmp_path):
    def made(day, digest):
        measured = measurement(result("b", times(day)), loaded=fingerprint(digest))
        return run(measured, started=run(times(0)).started.replace(day=day))

    (path,) = accept(tmp_path, {"first": made(1, "aa")}, replace=False)
    before = path.read_bytes()
    with pytest.raises(InputError, match="other libraries"):
        accept(tmp_path, {"same": made(2, "aa"), "other": made(3, "bb")}, replace=False)
    assert path.read_bytes() == before
    accept(tmp_path, {"other": made(3, "bb")}, replace=True)
    assert perfgate.load(path).fingerprint.libraries[0].sha256 == "bb"


def test_a_stored_level_is_bounded_by_its_unit():
    def unsound(unit):
        summary = Summary({}, {"median": (Level(2e9, None, 1, 1),)}, unit=unit)
        stored = replace(perfgate.load(FIXTURES / "baseline-1.json"), benchmarks={"b": summary})
        return list(unsound_values(stored))

    assert (unsound("s"), unsound("B")) == (["a level of b median"], [])
