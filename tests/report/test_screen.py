"""The terminal's one screen, and what it says where devices or candidates differ."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from rich.console import Console
from typer.testing import CliRunner

from perfgate.canary.report import FleetReport
from perfgate.canary.verdict import Decision, FleetVerdict, NodeResult, SkuResult, Status
from perfgate.cli.app import app
from perfgate.gate.forecast import stored_files
from perfgate.gate.report import GateReport
from perfgate.judge.device import Terms
from perfgate.judge.suite import judge_suite
from perfgate.model.findings import Code, Fault, naming
from perfgate.model.fleet_reason import Because, FleetReason
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.report import markdown, terminal
from tests.report.test_words import texts
from tests.support import gates
from tests.support.gates import GATE, side
from tests.support.runs import times, write_table


def screen(document, width):
    """Returns the lines that a terminal of this width shows."""
    shown, console = terminal.in_one_screen(document, width, "report.html"), Console(width=width)
    with console.capture() as captured:
        for part in (*terminal.render_body(shown, width), *terminal.render_ending(shown, "r")):
            console.print(part, soft_wrap=isinstance(part, terminal.Text))
    lines = captured.get().splitlines()
    assert sum(-(-len(line) // width) or 1 for line in lines) <= 24, "\n".join(lines)
    return lines


@cache
def nodes(*factors, sku="h100"):
    targets = [Target(sku, f"n{number}", "gpu0") for number in range(len(factors))]
    pairs = zip(targets, factors, strict=True)
    return [(side("old", 0, target), side("new", 10, target, gemm=slow)) for target, slow in pairs]


@cache
def thousand_nodes():
    """Two SKUs of 500 nodes. Many benchmarks are slower, and each node has a crash of its own."""
    small = gates.gate(*nodes(2), *nodes(1.5, sku="a100"))
    crash = Fault(Code.CRASH, "it died", "gemm")
    (finding,) = gates.gate((side("old", 0), side("new", 1, faults=(crash,)))).verdict.findings
    metrics = [
        replace(metric, node=f"node-{n}", benchmark=f"{metric.benchmark}.{n % 40}")
        for metric in small.verdict.metrics
        for n in range(500)
    ]
    findings = [
        replace(finding, node=f"node-{n}", message=f"signal {n}", log=f"{n}\n" * 50)
        for n in range(500)
    ]
    verdict = replace(small.verdict, metrics=tuple(metrics), findings=tuple(findings))
    return replace(small, verdict=verdict)


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("made", [gates.buried, gates.noisy, gates.several, thousand_nodes])
def test_a_verdict_and_its_one_next_step_fit_a_screen(made, width):
    lines = screen(GateReport(made(), GATE).brief, width)
    assert lines[-1].startswith(made().verdict.outcome.upper())
    assert sum(line.startswith("to ") for line in lines) == 1
    assert any("false alarms at most 1%" in line for line in lines)


def test_a_screen_that_is_cut_keeps_the_worst_with_its_remedy_and_says_so():
    text = "\n".join(screen(GateReport(thousand_nodes(), GATE).brief, 100))
    for said in (
        "crash: h100 / node-0",
        "the driver's output",
        "REGRESSION new on a100",
        "--verbose",
    ):
        assert said in text
    assert len(text.splitlines()[-1]) <= 100


def test_a_pass_has_no_rows_in_the_terminal_or_the_summary():
    report = GateReport(gates.gate(*nodes(1, 1)), GATE)
    assert len(screen(report.brief, 80)) == 3
    assert "gemm" not in "".join(markdown.render_markdown(report.summary))


def test_nodes_that_differ_are_one_row_and_nowhere_take_the_worsts_number():
    comparison = gates.gate(*nodes(1, 2.5, 1.5, 1.3))
    report = GateReport(comparison, GATE)
    (row,) = (line for line in screen(report.brief, 80) if re.search("n3 +gemm +median", line))
    assert re.search(r"n1, n2, n3 .* 29\.8% to 2\.5× slower", row)
    assert " on n1, and 29.8% to 49.7% slower on n2, n3" in report.document.headline
    for text in (*texts(comparison), report.render_html()):
        assert re.search(r"n1, n2, n3: median 29\.8% to 2\.5× slower|2\.5× slower on n1, n2", text)


def test_the_slowest_candidate_leads_in_every_format():
    factors = {"slight": 1.067, "bad": 7.8, "worst": 8.3}
    comparison = gates.gate(*((side("old", 0), side(n, 10, gemm=f)) for n, f in factors.items()))
    report = GateReport(comparison, GATE)
    assert report.document.headline.startswith("worst on h100: gemm median is 8.3 times slower")
    assert [step.command.split()[-1] for step in report.brief.steps] == ["worst"]
    for text in (*texts(comparison), report.render_html()):
        assert text.index("worst on h100") < text.index("slight on h100")


def two_skus_without_a_baseline():
    sides = (side("new", 10, Target(sku, "n0", "gpu0")) for sku in ("a100", "h100"))
    return judge_suite([Pair(None, new, Method.UNPAIRED) for new in sides], Terms(Policy()), {})


def test_skus_that_are_broken_alike_get_one_answer_and_one_command_for_all():
    lines = screen(GateReport(two_skus_without_a_baseline(), GATE).brief, 120)
    assert lines[-1] == "BROKEN: there is no baseline, for 2 pairs."
    assert [line.rpartition(": ")[2] for line in lines if "perfgate" in line] == [
        "perfgate baseline accept"
    ]
    assert sum("BROKEN" in line for line in lines) == 1


def test_a_command_in_a_message_has_the_users_matrix():
    crash = Fault(Code.CRASH, "it died; run `perfgate doctor`", "gemm")
    comparison = gates.gate((side("old", 0), side("new", 1, faults=(crash,))))
    text = "".join(screen(GateReport(comparison, replace(GATE, matrix=Path("m.yaml"))).brief, 120))
    assert "it died; run `perfgate doctor -m m.yaml`" in text and "`perfgate doctor`" not in text


@pytest.mark.parametrize("names", [[None], ["a", None], [f"b{n}" for n in range(20)]])
def test_no_remedy_keeps_its_placeholder(names):
    assert not [code for code in Code if "-k" in (r := naming(code.remedy, names)) and "NAME" in r]


def test_a_fleets_screen_keeps_the_sku_that_stops():
    def sku(name, decision):
        reasons = (FleetReason(Because.FAULT, f"error {n}", code=Code.CRASH) for n in range(100))
        failed = tuple(NodeResult(f"n{n}", Status.HARMED, why) for n, why in enumerate(reasons))
        return SkuResult(name, decision, failed[0].reason, "1", "2", failed, ())

    skus = (*(sku(f"s{n}", Decision.HOLD) for n in range(9)), sku("last", Decision.STOP))
    lines = screen(FleetReport(FleetVerdict(skus, 0.01, 0.05), GATE).document, 80)
    assert any(line.startswith("STOP last") for line in lines)


def test_verbose_prints_every_row(tmp_path):
    old = write_table(tmp_path / "old.csv", *(times(n, 12, 1, 3) for n in range(60)))
    new = write_table(tmp_path / "new.csv", *(2 * times(n + 99, 12, 1, 3) for n in range(60)))
    words = ["compare", str(old), str(new), "--drift", "1%"]
    brief, full = (CliRunner().invoke(app, words + more).stdout for more in ([], ["--verbose"]))
    assert len(brief.splitlines()) <= 24
    assert len(re.findall(r"(?m)^regression +b\d+ +median", full)) == 60


def test_accept_counts_the_files_of_like_cards(tmp_path):
    stored = type("Stored", (), {"runs": range(5)})
    accepted = {tmp_path / f"{card}.json": stored for card in range(8)}
    assert list(stored_files(accepted, False)) == [f"Each of 8 files in {tmp_path} holds 5 runs."]
    assert len(list(stored_files(accepted, True))) == 8
