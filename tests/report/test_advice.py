"""Each piece of advice suits its cause, and runs as it is printed."""

import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from perfgate.cli import app
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.reason import Reason, Why
from perfgate.model.run import StackRecord
from perfgate.report import markdown, words
from perfgate.report.answers import overview_of
from perfgate.report.next_steps import CARRIED, Invocation
from tests.conftest import LENIENT, ROOT
from tests.judge.test_upgrade import compared, node, stored
from tests.support import gates
from tests.support.gates import GATE
from tests.support.runs import CARD, measurement, result, run, times
from tests.test_manual import resolved

MATRIX, OUT = Path("my site/gpus.yaml"), Path("it's out")
FLAGS = ["-m", str(MATRIX), "--sku=h100", "-k", "ge*", "-k!copy", "--here", "--suite", "full"]
USER = Invocation(("gate", *FLAGS, "--candidate", "new", "--out", str(OUT)), MATRIX, OUT)


def parsed(line):
    """Returns the parameters that perfgate's own parser reads from a printed command."""
    command, arguments = resolved(shlex.split(line.rpartition("git bisect run ")[2]))
    context = command.make_context("", arguments)
    assert context.args == [], line
    return context.params


def advice(comparison, made_by=USER):
    """Returns all the sentences of advice on a verdict, and the commands among them."""
    (answer,) = overview_of(comparison, made_by).answers
    said = [answer.remedy, *(answer.remedy_of([finding]) for finding in answer.findings)]
    quoted = re.findall(r"`(perfgate [^`]*)`", " ".join(said))
    assert all(re.search(r"\(.+\)", step.purpose) for step in answer.commands)  # It is the cost.
    return " ".join(said), [step.command for step in answer.commands] + quoted


def check_are_the_users(commands):
    for line in commands:
        given = parsed(line)
        assert Path(given.get("matrix", MATRIX)) == MATRIX, line
        assert Path(given.get("folder") or given.get("gate", OUT)) == OUT, line
        assert given.get("stack", "new") == "new", line
        if line.split()[1] in ("gate", "calibrate") or "accept" in line:
            assert [list(given[name]) for name in ("skus", "globs")] == [["h100"], ["ge*", "!copy"]]
            assert given["here"], line


def changed(comparison, **fields):
    return replace(comparison, verdict=replace(comparison.verdict, **fields))


def undecided(comparison, why):
    metric = replace(comparison.verdict.metrics[0], reason=Reason(why, 0.1, 3, 9, Code.CRASH))
    metric = replace(metric, outcome=Outcome.INCONCLUSIVE)
    return changed(comparison, outcome=Outcome.INCONCLUSIVE, metrics=(metric,))


@pytest.fixture(scope="module")
def upgrade():
    return compared(stored(cards=1), node(9, cards=1))


@pytest.mark.parametrize("outcome", [Outcome.REGRESSION, Outcome.BROKEN, None])
def test_the_advice_on_each_finding_parses_with_the_users_flags(outcome, upgrade):
    for code in Code:
        finding = Finding(code, "so", outcome, "h100", "gpu01", benchmark="a b")
        for comparison in (gates.noisy(), upgrade):
            found = changed(comparison, outcome=outcome or Outcome.PASS, findings=(finding,))
            said, commands = advice(found)
            assert not re.search(r"NAME|STACK", said), code
            check_are_the_users(commands)


@pytest.mark.parametrize("why", Why)
def test_each_reason_gets_one_next_step_that_parses(why, upgrade):
    for comparison in (undecided(gates.noisy(), why), undecided(upgrade, why)):
        said, commands = advice(comparison)
        check_are_the_users(commands)
        (answer,) = overview_of(comparison, USER).answers
        assert bool(answer.remedy) + len(answer.steps) == 1
        assert "compare again" not in said


@pytest.mark.parametrize("why", [Why.COARSE_TIMER, Why.NO_SUCH_RATE, Why.AT_CEILING])
def test_a_longer_gate_is_not_advised_where_it_cannot_help(why):
    assert overview_of(undecided(gates.noisy(), why), GATE).steps == []


def test_every_command_that_a_message_names_parses_with_the_users_flags():
    sources = (path.read_text() for path in (ROOT / "perfgate").rglob("*.py"))
    messages = (re.sub(r'(?s)""".*?"""', "", source) for source in sources)
    named = {c for text in messages for c in re.findall(r"`perfgate [a-z .=-]+`", text)}
    assert len(named) > 10
    needing_files = {f"`perfgate {name}`" for name in ("run", "compare", "export")}
    for command in named - needing_files:
        given = parsed(USER.adapted(command).strip("`")) if "..." not in command else {}
        if command[1:].split()[1].rstrip("`") not in ("canary", "history"):
            assert Path(given.get("matrix", MATRIX)) == MATRIX, command
    for command, flags in CARRIED.items():
        parameters = resolved(["perfgate", *command.split()])[0].params
        assert {"-m", *flags} <= {flag for parameter in parameters for flag in parameter.opts}


def test_an_errors_remedy_runs_as_printed(tmp_path, monkeypatch, capsys):
    def perfgate(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        return app._run(), "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    MATRIX.parent.mkdir()
    MATRIX.write_text(
        "version: 1\nstacks: {a: {}}\nskus: {gpu: {device: {type: gpu}, candidate: a}}\n"
    )
    code, said = perfgate("perfgate baseline widen --matrix='my site/gpus.yaml'")
    listing = re.search("`(.*?)`", said)[1]
    assert (code, listing) == (2, "perfgate baseline list -m 'my site/gpus.yaml'")
    assert "`perfgate baseline accept -m 'my site/gpus.yaml'`" in perfgate(listing)[1]


def test_a_users_text_in_advice_stays_text_in_markdown():
    finding = Finding(Code.CRASH, "so", Outcome.BROKEN, benchmark="` <b>x</b> [l](http://x)")
    found = changed(gates.noisy(), outcome=Outcome.BROKEN, findings=(finding,))
    summary = markdown.within(markdown.render_markdown(GateReport(found, GATE).document))
    assert not re.search("<b>|<a ", MarkdownIt().render(summary))


def test_after_an_upgrade_the_next_step_follows_the_cause(upgrade):
    def first_step(comparison, code):
        found = changed(comparison, findings=(Finding(code, "so", node=CARD.node),))
        (answer,) = overview_of(found, GATE).answers
        return answer.remedy, answer.steps[0].command

    slower, one_card = (compared(stored(), node(9, (f, 1))) for f in (2, [2] + [1] * 7))
    assert first_step(slower, Code.DRIVER_CHANGED) == (words.ROLL_BACK, "perfgate bundle")
    assert first_step(slower, Code.DRIVER_UNCHANGED) == ("", "perfgate doctor")
    assert first_step(one_card, Code.DRIVER_CHANGED)[1] == "perfgate doctor"
    passed = changed(upgrade, outcome=Outcome.PASS)
    assert first_step(passed, Code.DRIVER_CHANGED) == ("", "perfgate baseline accept --replace")


def test_advice_on_the_old_drivers_baseline_never_stores_the_candidate():

    (card,) = node(9, cards=1)
    found = compared(stored(cards=1), [replace(card, stack=StackRecord("new", {}))])

    def stacks(comparison):
        return [parsed(line)["stack"] for line in advice(comparison)[1] if "accept" in line]

    def with_finding(code, outcome):
        finding = Finding(code, "so", outcome)
        return changed(found, outcome=outcome or Outcome.PASS, findings=(finding,))

    assert set(stacks(undecided(changed(found, findings=()), Why.NOT_IN_BASELINE))) == {"old"}
    assert stacks(with_finding(Code.BASELINE_MISMATCH, Outcome.BROKEN)) == ["old"]
    assert stacks(with_finding(Code.DRIVER_CHANGED, None)) == ["new"]


def test_a_pass_of_several_pairs_says_in_its_last_line_that_tolerances_were_widened():
    note = Finding(Code.TOLERANCE_WIDENED, "wider tolerances applied")
    found = changed(gates.several(), outcome=Outcome.PASS, findings=(note,))
    assert overview_of(found, GATE).headline.endswith(" pairs; wider tolerances applied")


def test_the_doctor_is_sent_to_the_node_that_failed():
    finding = Finding(Code.DEVICE_MISSING, "so", Outcome.BROKEN, "h100", "n7")
    found = changed(gates.noisy(), outcome=Outcome.BROKEN, findings=(finding,))
    made_by = Invocation(("gate", "--node", "n[1-999]"), of_fleet=frozenset(["h100"]))
    assert advice(found, made_by)[1][0] == "perfgate doctor --node n7"


def test_a_type_that_the_card_lacks_is_not_blamed_on_the_backend():
    note = Finding(Code.NOT_SUPPORTED, "torch has no fp8 on this device")
    assert "backend" not in note.remedy
    fault = replace(note, outcome=Outcome.BROKEN, benchmark="gemm.fp8")
    assert "`-k '!gemm.fp8'`" in GATE.remedy([fault])


def test_too_few_rounds_are_told_one_number():
    sides = [run(result("b", times(n, 3), ("median",))) for n in (1, 2)]
    verdict = compare_results([sides[0]], sides[1], True).verdict
    said = [verdict.findings[0].message, words.note(verdict.metrics[0])]
    assert len({re.search(r"it takes (\d+)", text)[1] for text in said}) == 1


def test_compare_expects_a_change_against_stored_numbers_too():
    baselines, after = stored(cards=1), run(*node(9, cards=1))

    def outcome(candidate, **asked):
        return compare_results(baselines, candidate, **asked).verdict.outcome

    assert outcome(after) != "broken"
    assert outcome(replace(after, expects_change=True)) == "broken"
    assert outcome(after, expect_change=True) == "broken"
    table = run(replace(measurement(*after.measurements[0].results), fingerprint=None))
    with pytest.raises(InputError, match="which driver"):
        outcome(table, expect_change=True)


@pytest.mark.slow
def test_a_new_user_gets_from_a_red_gate_to_the_cause_by_the_printed_steps(project):
    def follow(done, code):
        (line,) = re.findall(r"(?m)^to [^:]*: perfgate (.*)", done.out)
        done = project(*shlex.split(line))
        assert done.code == code, done.out + done.err
        return done

    stacks = {"old": {"env": {"NAP": "0.01"}}, "new": {"env": {"NAP": "0.3"}}}
    skus = {"app": {"baseline": "old", "candidate": "new", "suites": []}}
    benchmarks = {"nap": {"command": ["sh", "-c", "sleep $NAP"]}, "bad": {"command": "false"}}
    matrix = {"stacks": stacks, "skus": skus, "benchmarks": benchmarks, "policy": LENIENT}
    project.write(MATRIX, json.dumps({"version": 1} | matrix))
    gate = "gate", "-m", MATRIX, "-k", "!bad", "--out", OUT

    assert "new" in follow(project(*gate), 0).out.splitlines()[-1]  # This is the bisect.
    stored = (*gate, "--baseline", "stored")
    assert "holds 5 runs" in follow(project(*stored, "--candidate", "old"), 0).out
    assert "Read report.md" in follow(project(*stored), 0).out
