"""What each report says first, in the terminal, the summary, the annotations and JUnit."""

import re
import shlex
from dataclasses import replace

import pytest
from rich.console import Console
from typer.testing import CliRunner

from perfgate.canary.report import FleetReport, cases_of_fleet, render_fleet_json
from perfgate.canary.verdict import Decision, FleetVerdict, NodeResult, SkuResult, Status
from perfgate.canary.words import why_decided
from perfgate.cli.app import app
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.findings import Code, Fault, Outcome
from perfgate.model.fleet_reason import Because, FleetReason
from perfgate.model.reason import Reason, Why
from perfgate.model.verdict import Cell, Metric
from perfgate.report import markdown, terminal, words
from perfgate.report.annotations import grouped_cases, render_annotations
from perfgate.report.answers import overview_of
from perfgate.report.cases import cases_of
from perfgate.report.next_steps import Invocation
from tests.support import gates
from tests.support.gates import GATE, side
from tests.support.recorded import made_up
from tests.support.runs import CARD, run

SIGNED = re.compile(r"(?<![\w.])[+-]\d[\d.]*%")


def texts(comparison, made_by=GATE):
    """The terminal's output, the summary and the annotations."""
    report, console = GateReport(comparison, made_by), Console(width=200)
    document, overview = report.document, report.overview
    with console.capture() as captured:
        for part in (*terminal.render_body(document, 200), *terminal.render_ending(document)):
            console.print(part, soft_wrap=True)
    summary = markdown.within(markdown.render_markdown(document)).replace("\\", "")
    annotations = "\n".join(render_annotations(grouped_cases(overview), 1)).replace("%25", "%")
    return captured.get(), summary, annotations


def test_a_large_slowdown_comes_before_lost_extensions_which_are_said_once():
    for text in texts(gates.buried()):
        slowdown = re.search(r"70\.\d(×| times) slower", text).start()
        assert slowdown < text.index("no longer has 45 extensions")
        assert text.count("extension-lost") == 1
    assert words.headline(gates.buried().verdict).startswith("copy throughput is 70.")


def test_a_wrong_result_comes_before_a_slowdown():
    wrong = Fault(Code.WRONG_RESULT, "it is off by 2", "launch")
    verdict = gates.gate((side("old", 0), side("new", 10, gemm=3, faults=(wrong,)))).verdict
    assert re.match("launch: it is off by 2.*; gemm median is 3.0 times", words.headline(verdict))


def test_the_node_that_failed_comes_before_its_partner():
    faults = Fault(Code.PARTNER_FAILED, "its partner failed"), Fault(Code.NODE_SILENT, "no answer")
    verdict = gates.gate((side("old", 0), side("new", 10, faults=faults))).verdict
    assert words.headline(verdict).startswith("no answer")


def test_the_headline_says_which_of_several_nodes_is_silent():
    lost, silent = replace(CARD, node="gpu02"), (Fault(Code.NODE_SILENT, "no answer"),)
    sound = side("old", 0), side("new", 10)
    verdict = gates.gate(
        sound, (side("old", 0, lost), side("new", 10, lost, faults=silent))
    ).verdict
    assert re.match("on gpu02.*, no answer", words.headline(verdict))


def test_one_finding_on_many_devices_is_said_once_with_their_number():
    for text in texts(gates.crowded()):
        assert text.count("extension-lost") == 1
        assert "28 devices of 7 nodes (n1, n2, n3, n4 and 3 others)" in text
        assert "4 devices of n3" in text


def test_the_headline_names_the_node_that_its_numbers_are_of():
    assert " µs) on n3; " in words.headline(gates.crowded().verdict)


def test_the_stacks_and_the_date_stand_beside_the_verdict():
    in_terminal, summary, _ = texts(gates.buried())
    subject = "new against old on h100 · 2026-06-01 00:00 UTC"
    assert in_terminal.splitlines()[-2] == subject
    assert summary.splitlines()[2] == f"**{subject}**"


@pytest.mark.parametrize(("factor", "rounds"), [(0.7, 30), (1.0, 8), (1.5, 30)])
def test_no_change_is_given_by_its_sign(factor, rounds):
    sides = (run(made_up(1, 1, rounds)), run(made_up(2, factor, rounds)))
    comparison = compare_results([sides[0]], sides[1], True)
    messages = [case.message for case in cases_of(comparison.verdict)]
    assert not SIGNED.search("\n".join([*texts(comparison), *messages]))
    for metric in comparison.verdict.metrics:
        if metric.benchmark in ("rate", "tokens", "time") and factor != 1:
            size, word = words.change(metric).split("% ")
            assert word == ("slower" if factor > 1 else "faster")
            moved = 100 * abs(metric.candidate / metric.baseline - 1)
            assert float(size) == pytest.approx(moved, abs=1.5)


def test_an_inconclusive_gate_says_what_is_known_why_and_one_thing_to_do():
    (launch,) = (m for m in gates.noisy().verdict.metrics if m.outcome == "inconclusive")
    assert 0.09 < launch.high <= 0.10
    for text in texts(gates.noisy()):
        assert "nothing is more than 10% slower; 1 of 4 metrics is undecided" in text
        assert "too much noise for so few rounds to decide launch median" in text
    steps = overview_of(gates.noisy(), Invocation(("gate", "--budget=9s"))).steps
    assert steps == [("measure for longer (up to 12 min)", "perfgate gate --budget 720s")]


def bounded(name, high, kind="median", unit="s", **more):
    known = {"change": 0.0, "low": -high, "high": high, "confidence": 0.95, "rounds": 9}
    known |= {"reason": Reason(Why.NOISY_NODES, high), "tolerance": 0.05}
    return Metric("h100", None, None, name, kind, unit, **known | more)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (bounded("b", 0.02), "nothing is more than 13% slower"),
        (bounded("b", 1.21), "nothing is more than 2.3 times slower"),
        (
            bounded("b", 0.2, "p99", outcome=Outcome.PASS),
            "nothing is more than 20% slower (13% without the p99s)",
        ),
        (
            bounded("b", 0.5, "largest", "B"),
            "nothing is more than 13% slower; b largest may be up to 33.3% less",
        ),
        (
            Metric("h100", None, None, "b", "median", "s", reason=Reason(Why.NOT_MEASURED)),
            "nothing with a known bound is more than 13% slower; not measured: b median",
        ),
        (
            bounded("b", 0.02, "p99", reason=Reason(Why.STALLS)),
            "nothing with a known bound is more than 13% slower; no bound is known for b p99",
        ),
        (
            bounded("b", 0.02, confidence=None),
            "nothing with a known bound is more than 13% slower; no bound is known for b median",
        ),
    ],
)
def test_a_bound_is_claimed_only_for_the_metrics_that_have_it(other, said):
    assert "; ".join(words.known([bounded("a", 0.121), other])) == said


def test_unknown_drift_bounds_nothing_and_has_its_remedy_said_once():
    comparison = compare_results([run(side("old", 0))], run(side("new", 10, gemm=1.2)), False)
    in_terminal, *_ = texts(comparison)
    assert "INCONCLUSIVE: nothing is shown either way" in in_terminal
    assert re.search(r"it reads (19|20)\.\d% slower, which unknown drift", in_terminal)
    assert in_terminal.count("three or more separate runs") == 1
    assert overview_of(comparison, GATE).steps == []


def test_keep_going_is_suggested_only_to_one_who_did_not_give_it():
    made = gates.gate((side("old", 0), side("new", 10, gemm=2, noise=0.2)))
    made = replace(made, verdict=replace(made.verdict, method="sequential"))
    assert "--keep-going" in texts(made)[0]
    assert "--keep-going" not in texts(made, Invocation(("gate", "--keep-going")))[0]


def test_each_pair_has_its_verdict_beside_the_answer_and_commands_of_its_own():
    in_terminal, summary, annotations = texts(gates.several())
    lines = [line for line in in_terminal.splitlines() if re.match("[A-Z]{4,} ", line)]
    assert [line.partition(":")[0] for line in lines] == [
        "REGRESSION good on a100",
        "REGRESSION slow on h100",
        "INCONCLUSIVE vague on h100",
        "PASS good on h100",
    ]
    assert "do not ship good on a100, slow on h100" in summary.splitlines()[0]
    assert summary.index("**✓ PASS** good on h100") < summary.index("### ")
    assert "good on h100" not in annotations
    asked = replace(GATE, words=("gate", "--candidate", "slow", "--candidate=vague", "-k", "*"))
    commands = [command for _, command in overview_of(gates.several(), asked).steps]
    assert commands[:4] == [
        "perfgate bisect --sku a100 --candidate good",
        "perfgate bundle --sku a100 --candidate good",
        "perfgate bisect --sku h100 --candidate slow",
        "perfgate bundle --sku h100 --candidate slow",
    ]
    (again,) = commands[4:]
    assert again.startswith("perfgate gate -k '*' --sku h100 --candidate vague --budget ")


def test_the_suggested_bundle_is_of_its_own_sku(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a100 = replace(CARD, sku="a100", node="gpu02")
    old, new = zip(
        (side("old", 0), side("new", 10, gemm=3)),
        (side("old", 0, a100), side("new", 10, a100, copy=1.5)),
        strict=True,
    )
    comparison = gates.gate(*zip(old, new, strict=True))
    GateReport(comparison, GATE).publish(GATE.out, run(*old), run(*new))
    command = overview_of(comparison, GATE).steps[-1].command
    assert CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False).exit_code == 0
    assert (tmp_path / "reports/bundle/report.md").read_text().startswith("# copy throughput is 33")


def canary(decision, reason, *nodes, metrics=()):
    return FleetVerdict(
        (SkuResult("h100", decision, reason, "1", "2", nodes, metrics),), 0.01, 0.05
    )


def test_a_canary_words_a_rate_as_a_rate():
    cells = {"llm": Cell("median", Outcome.REGRESSION, 0.25, 4.6, "tokens/s", -1)}
    slower = FleetReason(Because.CHANGE, benchmark="llm", cell=cells["llm"])
    nodes = [NodeResult(n, Status.HARMED, slower, cells=cells) for n in ("n1", "n2")]
    verdict = canary(
        Decision.STOP, FleetReason(Because.HARMS, nodes=("n1", "n2"), cause=slower), *nodes
    )
    summary = markdown.render_markdown(FleetReport(verdict, GATE).document)
    assert "harmed n1, n2: llm median 20.0% slower" in "".join(summary)
    assert (
        cases_of_fleet(verdict)[0].message
        == "STOP: it harms n1, n2: llm median 20.0% slower (on n1)"
    )
    assert '"reason": "llm median 20.0% slower"' in render_fleet_json(verdict)


@pytest.mark.parametrize(
    ("status", "lead"),
    [
        (Status.PASSED, "on average over 2 nodes, nothing is more than 9% slower; "),
        (Status.HARMED, ""),
    ],
)
def test_a_hold_says_what_is_known_unless_a_node_is_harmed(status, lead):
    nodes = NodeResult("n1", Status.PASSED), NodeResult("n2", status)
    metric = bounded("b", 0.09)
    reason = FleetReason(Because.METRICS_UNPROVED, metric=metric, count=1, metrics=1)
    (sku,) = canary(Decision.HOLD, reason, *nodes, metrics=(metric,)).skus
    assert why_decided(sku) == (
        f"{lead}1 of 1 metric not shown to be within tolerance, "
        "such as b median: a slowdown of up to 9.0% could hide"
    )
