"""A metric's reason is a code with numbers, which become words only in a report."""

import json
from dataclasses import replace

import pytest

import perfgate
from perfgate.model.findings import Code
from perfgate.model.reason import Reason, Why
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import words
from perfgate.report.json import render_json
from perfgate.store import documents
from tests.conftest import ROOT
from tests.support.runs import judged, measurement, metric, result, run, times

METRIC = Metric(None, None, None, "b", "median", "s", limit=1e-3, rounds=9)


def noisy_runs():
    return [run(measurement(result("b", times(seed, process=0.2)))) for seed in (0, 1)]


@pytest.mark.parametrize("code", Why)
def test_each_reason_has_words_and_a_row_in_the_manual(code):
    assert words.note(replace(METRIC, reason=Reason(code, 0.1, 3, 7, Code.NOTHING_RAN)))
    assert f"`{code}`" in (ROOT / "docs/commands.md").read_text()


def test_the_json_has_the_code_and_the_note_and_reads_back(tmp_path):
    verdict = judged(*noisy_runs())
    median, text = metric(verdict, "median"), render_json(verdict)
    (printed,) = (entry for entry in json.loads(text)["metrics"] if entry["metric"] == "median")
    assert printed["reason"] == "noisy-rounds"
    assert printed["note"].startswith(f"a slowdown of up to {median.high:.1%} could hide; about")
    (tmp_path / "verdict.json").write_text(text)
    loaded = documents.load(Verdict, tmp_path / "verdict.json")
    assert (render_json(loaded), words.headline(loaded)) == (text, words.headline(verdict))


def test_the_python_interface_gives_the_note():
    median = metric(perfgate.compare(*noisy_runs(), paired=True), "median")
    assert (median.reason.code, "could hide" in median.note) == ("noisy-rounds", True)


def test_a_note_of_an_earlier_release_is_shown_as_it_was_written(tmp_path):
    document = json.loads((ROOT / "tests/fixtures/bisect-1/pair/verdict.json").read_text())
    document["metrics"][0]["note"] = "up to +9.0% could hide"
    (tmp_path / "verdict.json").write_text(json.dumps(document))
    first = documents.load(Verdict, tmp_path / "verdict.json").metrics[0]
    assert (first.reason, words.note(first)) == (None, "up to +9.0% could hide")


@pytest.mark.parametrize(("sign", "said"), [(1, "1.0% worse"), (-1, "1.0% slower")])
def test_the_words_for_a_small_change_follow_the_metrics_own_sign(sign, said):
    rate = replace(METRIC, unit="errors/s", limit=None, change=0.01, sign=sign)
    assert words.change(rate) == said
