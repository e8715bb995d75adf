import json
import re
import shutil
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest

from perfgate.ledger import ageing, folder
from perfgate.ledger.definitions import stack_definition
from perfgate.ledger.sheets import sheet_of
from perfgate.matrix.load import load_plan
from perfgate.model.errors import InputError
from perfgate.model.policy import Policy
from perfgate.model.record import PairResult, Record, Standing
from perfgate.store.files import read_bytes
from tests.store.test_documents import FIXTURES
from tests.support.lab import Lab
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


def test_folders_merge_by_copying_however_deep_and_a_copy_counts_once(tmp_path):
    one, two = Lab(tmp_path / "one"), Lab(tmp_path / "two")
    two.now = one.now
    one.gate()
    two.gate("other", a=1.3)
    shutil.copytree(two.results, one.results, dirs_exist_ok=True)
    shutil.copytree(two.results, one.results / two.results.name)
    shutil.copytree(two.entries()[0].folder, one.results / "a copy")
    found = one.grid()
    assert (found.results, found.left_out) == (2, ())
    assert [cell.outcome for cell in found.cells] == ["untested", "pass", "regression"]


def test_many_may_add_at_once(tmp_path):
    script = (
        "import sys, pathlib, datetime as t\n"
        "from perfgate.ledger import folder\nfrom perfgate.model.record import Record\n"
        "print(flush=True); input()\n"
        "for n in range(10):\n"
        "    record = Record('gate', t.datetime.now(t.UTC), 'pass')\n"
        "    folder.add(pathlib.Path(sys.argv[1]), record)"
    )
    argv, pipe = [sys.executable, "-c", script, tmp_path / "new"], subprocess.PIPE
    writers = [subprocess.Popen(argv, stdin=pipe, stdout=pipe) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    found = folder.read(tmp_path / "new")
    assert (len(found.entries), found.left_out) == (20, [])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text)).encode(),
    ],
)
def test_a_summary_reads_as_git_or_an_editor_leaves_it(tmp_path, resave):
    entry = folder.add(tmp_path, PASSED)
    path = entry.folder / folder.SUMMARY
    path.write_bytes(resave(path.read_text()))
    assert folder.read(tmp_path).entries == (entry,)


def test_a_foreign_file_and_damaged_levels_are_named(tmp_path):
    entry = folder.add(tmp_path, PASSED)
    (tmp_path / "verdict.json").write_text('{"outcome": "pass"}')
    assert folder.read(tmp_path).left_out == [f"{tmp_path}/verdict.json: this is not a kept result"]
    (entry.folder / folder.LEVELS).write_text('{"format": "perfgate-levels", "version": 1}')
    with pytest.raises(InputError, match=r"levels\.jsonl\.gz: the file is cut off or damaged"):
        entry.sheets()


@pytest.mark.parametrize("own", ["perfgate-results/notes.txt", "perfgate-results"])
def test_what_the_user_has_under_that_name_is_left_alone(tmp_path, own):
    lab, path = Lab(tmp_path), tmp_path / own
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    lab.gate(with_report=True)
    (warning,) = lab.warnings
    assert warning.startswith(f"warning: this result is not kept: {lab.results}: ")
    assert (path.read_text(), list(lab.results.glob("*"))) in (("mine", []), ("mine", [path]))
    assert (tmp_path / "reports/latest/verdict.json").exists()


def test_git_does_not_see_the_folder(project):
    lab = Lab(project.folder)
    lab.plan()
    project.git("init", "--quiet")
    project.commit("matrix")
    lab.gate()
    assert (len(lab.entries()), project.git("status", "--porcelain")) == (1, "")


def test_samples_and_then_pages_age_out_and_all_else_stays(tmp_path):
    lab = Lab(tmp_path)
    today = lab.now
    for days in (200, 100, 40, 1):
        lab.now = today - timedelta(days=days)
        lab.gate(a=1.3, with_report=True)
        if days == 200:
            (lab.entries()[0].folder / "candidate.json.gz").write_text("the user's")
    entries = lab.entries()
    has_samples = [(one.folder / "candidate.json.gz").exists() for one in entries]
    assert has_samples == [True, False, False, True]
    assert [ageing.is_short(one.report) for one in entries] == [True, True, False, False]
    assert re.search(r"a median: \d+\.\d% slower", entries[0].report.read_text())
    verdict = json.loads(read_bytes(entries[0].folder / "verdict.json.gz"))
    assert (verdict["outcome"], len(verdict["metrics"])) == ("regression", 2)
    assert (len(entries[0].sheets()), lab.warnings) == (1, [])


def test_the_limit_spares_only_the_newest(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFGATE_RESULTS_LIMIT", "1KiB")
    lab = Lab(tmp_path)
    lab.gate(with_report=True)
    lab.gate(with_report=True)
    assert [len(list(one.folder.iterdir())) for one in lab.entries()] == [4, 5]
    assert [ageing.is_short(one.report) for one in lab.entries()] == [True, False]
    monkeypatch.setenv("PERFGATE_RESULTS_LIMIT", "plenty")
    lab.gate()
    assert "old samples are not deleted: PERFGATE_RESULTS_LIMIT" in lab.warnings[0]


def test_records_of_version_1_open_and_still_name_the_same_stacks(tmp_path):
    """A real gate and a real bisect wrote these. Another digest would make every result stale."""
    ledger = folder.read(FIXTURES / "results-1")
    gate, bisect = ledger.entries
    assert (ledger.left_out, bisect.record.kind) == ([], "bisect")
    assert [pair.outcome for pair in gate.record.pairs] == ["pass", "regression", "regression"]
    medians = [sheet.values[0, 0] for sheet in gate.sheets()]
    assert medians == pytest.approx([88e-6, 786e-6, 814e-6], rel=0.1)  # The verdict had these.

    matrix = tmp_path / "matrix.yaml"
    matrix.write_text("version: 1\nstacks: {intel-2024.2: {pip: [intel-opencl-rt==2024.2.2]}}")
    assert stack_definition(load_plan(matrix), "intel-2024.2") == gate.record.pairs[0].definition
