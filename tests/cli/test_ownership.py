"""Every command replaces and deletes only what perfgate wrote."""

import os
import shutil
import zipfile

import pytest

from perfgate.canary.journal import read_rollout
from perfgate.canary.rollout import _set_aside
from perfgate.model.errors import InputError
from perfgate.store.files import write_atomically
from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import GATE_FILES, KEPT_RUNS, VERDICT_FILES
from tests.conftest import LENIENT, ROOT
from tests.support.folders import FIXTURES, copy_fixture, is_intact, snapshot, visible

COMPARE = "compare a.csv same.csv --paired"
BISECT = "bisect --stacks old,new -k launch.empty"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("gate --out .", "summary.md"),
        ("gate --out .", "baseline.json.gz"),
        (f"{COMPARE} --out .", "junit.xml"),
        ("history a.csv same.csv --out .", "report.html"),
        ("canary --apply --out .", "canary.json"),
        ("canary --apply --state .", "journal.jsonl"),
        ("canary --apply --state .", "readings/0-before.json.gz"),
        ("canary status --state journalled --out .", "summary.md"),
        ("canary watch --prometheus p.prom --out .", "candidate.json.gz"),
        ("canary watch --prometheus node.prom", "node.prom"),
        (f"{BISECT} --out .", "journal.jsonl"),
        (f"{BISECT} --out .", "pair/summary.md"),
        (f"{BISECT} --out . --apply", "runs/0-0.json.gz"),
        ("bundle failed -o .", "report.md"),
        ("bundle failed -o .", "reproducer/run.sh"),
        ("bundle failed -o photos.zip", "photos.zip"),
        ("export a.csv -o notes.csv", "notes.csv"),
        ("run -o notes.json", "notes.json"),
        ("init --force", "matrix.schema.json"),
    ],
)
def test_a_users_file_in_the_way_is_refused_before_anything_is_done(site, command, name):
    site.write(name, "mine")
    before = snapshot(site.folder)
    done = site(*command.split())
    assert done.code == 2
    assert done.err.startswith(f"error: {name}: "), done.err
    assert "Move it away" in done.err
    assert snapshot(site.folder) == before


@pytest.mark.parametrize(
    ("command", "link", "target"),
    [
        (f"{COMPARE} --out out", "out/summary.md", "theirs/summary.md"),
        (f"{COMPARE} --out out", "out/report.html", "nowhere"),
        (f"{BISECT} --out out", "out/pair", "theirs"),
        (f"{BISECT} --out out --apply", "out/runs", "theirs"),
        ("bundle failed -o out", "out/build-logs", "theirs"),
        ("export a.csv -o out/samples.csv", "out/samples.csv", "theirs/summary.md"),
    ],
)
def test_a_link_is_neither_followed_nor_replaced(site, command, link, target):
    copy_fixture("reports-1/duel", site.folder / "theirs")
    (site.folder / "out").mkdir()
    (site.folder / link).symlink_to(site.folder / target)
    before = snapshot(site.folder)
    done = site(*command.split())
    assert (done.code, link in done.err) == (2, True), done.err
    assert snapshot(site.folder) == before


def test_the_folder_itself_may_be_a_link(site):
    (site.folder / "disk").mkdir()
    (site.folder / "out").symlink_to("disk")
    assert [site(*COMPARE.split(), "--out", "out").code for _ in range(2)] == [0, 0]
    assert visible(site.folder / "disk") == set(VERDICT_FILES)


def test_a_link_under_the_temporary_name_is_not_written_through(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / f".new.{os.getpid()}.part").symlink_to("mine")
    write_atomically({tmp_path / "new": b"new"})
    assert snapshot(tmp_path) == {"mine": b"mine", "new": b"new"}


def test_a_file_that_the_user_has_edited_is_the_users(site):
    site(*COMPARE.split(), "--out", "out")
    with (site.folder / "out/summary.md").open("a") as summary:
        summary.write("My notes.\n")
    done = site(*COMPARE.split(), "--out", "out")
    assert (done.code, "has changed since perfgate wrote it" in done.err) == (2, True)
    assert (site.folder / "out/summary.md").read_text().endswith("My notes.\n")


def test_a_run_that_the_user_has_copied_in_is_the_users(site):
    shutil.copy(site.folder / "failed/baseline.json.gz", site.folder)
    assert site(*COMPARE.split(), "--out", ".").code == 0
    assert "baseline.json.gz: perfgate did not write" in site("gate", "--out", ".").err
    assert (site.folder / "baseline.json.gz").exists()


def test_an_empty_file_is_replaced(site):
    site.write("out/verdict.json", "")
    site.write("samples.csv", "")
    assert site(*COMPARE.split(), "--out", "out").code == 0
    assert site("export", "a.csv", "-o", "samples.csv").code == 0


@pytest.mark.parametrize(
    "command", ["export a.csv -o samples.csv", "bundle failed -o bundle.zip", "init --force"]
)
def test_a_command_replaces_its_own_earlier_file(site, command):
    site.env["OCL_ICD_VENDORS"] = str(site.folder)
    shutil.copy(ROOT / "matrix.schema.json", site.folder)
    assert [site(*command.split()).code for _ in range(2)] == [0, 0]


def test_an_archive_that_the_user_has_added_to_is_the_users(site):
    site("bundle", "failed", "-o", "bundle.zip")
    with zipfile.ZipFile(site.folder / "bundle.zip", "a") as archive:
        archive.writestr("bundle/dmesg.txt", "mine")
    assert site("bundle", "failed", "-o", "bundle.zip").code == 2


@pytest.mark.parametrize("earlier", ["this release", "the first release"])
def test_a_bundle_drops_its_own_earlier_logs_and_keeps_the_users(site, earlier):
    copy_fixture("bisect-1", site.folder / "bisected")
    out = site.folder / "out"
    if earlier == "this release":
        site("bundle", "failed", "-o", "out")
    else:
        copy_fixture("reports-1/bundle", out)
    theirs = {"build-logs/make.log", "build-logs/bad-monday.log", "reproducer/mine.c"}
    for name in theirs:
        site.write(f"out/{name}", "mine")
    assert site("bundle", "bisected", "-o", "out").code == 0
    assert theirs < visible(out)
    OwnedFolder(out).write({}, obsolete=("build-logs/*",))
    assert {name for name in visible(out) if name.endswith(".log")} < theirs


@pytest.mark.parametrize(
    ("fixture", "command"),
    [
        ("duel", COMPARE),
        ("stored", COMPARE),
        ("history", "history a.csv same.csv"),
        ("canary", "canary status --state journalled"),
    ],
)
def test_a_folder_of_the_first_release_is_written_again(site, fixture, command):
    copy_fixture(f"reports-1/{fixture}", site.folder / "out")
    before = snapshot(site.folder / "out")
    assert site(*command.split(), "--out", "out").code != 2
    assert (site.folder / "out/report.html").read_bytes() != before["report.html"]
    assert visible(site.folder / "out") == set(before)
    OwnedFolder(site.folder / "out").check(*before)


def test_a_report_that_was_copied_over_a_recorded_one_stays(site):
    site(*COMPARE.split(), "--out", "out")
    copy_fixture("reports-1/duel", site.folder / "out")
    before = snapshot(site.folder / "out")
    OwnedFolder(site.folder / "out").remove(*GATE_FILES)
    assert snapshot(site.folder / "out")["verdict.json"] == before["verdict.json"]


def test_a_folder_that_lost_its_hidden_record_is_written_again(site):
    site(*COMPARE.split(), "--out", "out")
    (site.folder / "out/.perfgate-files.json").unlink()
    assert site(*COMPARE.split(), "--out", "out").code == 0


def test_a_run_beside_an_old_report_is_not_taken_for_the_gates(tmp_path):
    copy_fixture("reports-1/stored", tmp_path)
    shutil.copy(FIXTURES / "reports-1/duel/baseline.json.gz", tmp_path)
    with pytest.raises(InputError, match="did not write"):
        OwnedFolder(tmp_path).check("baseline.json.gz")


def test_of_an_old_bisects_runs_only_the_numbered_ones_go(tmp_path):
    journal = (FIXTURES / "bisect-1/journal.jsonl").read_text()
    (tmp_path / "journal.jsonl").write_text(journal.replace('system":false', 'system":true'))
    (tmp_path / "runs").mkdir()
    for name in ("0-1", "2026-01-05"):
        shutil.copy(FIXTURES / "bisect-1/pair/baseline.json.gz", tmp_path / f"runs/{name}.json.gz")
    OwnedFolder(tmp_path).remove(KEPT_RUNS)
    assert visible(tmp_path / "runs") == {"2026-01-05.json.gz"}


def test_an_ended_rollout_is_set_aside_without_the_users_files(project):
    copy_fixture("rollout-1", project.folder)
    ours = visible(project.folder)
    project.write("readings/meter.txt", "mine")
    _set_aside(read_rollout(project.folder), project.folder)
    (past,) = project.folder.glob("ended-*")
    assert visible(past) == ours
    assert visible(project.folder / "readings") == {"meter.txt"}


@pytest.mark.driver
def test_measuring_commands_share_a_folder_with_the_user(project, pocl):
    project.matrix(policy=LENIENT)
    for name in ("runs/monday.csv", "pair/notes.txt", "build-logs/make.log", "lock"):
        project.write(name, "mine")
    before = snapshot(project.folder)
    copy_fixture("reports-1/duel", project.folder)
    few = "-k launch.empty --budget 20s"
    commands = [f"gate {few} --out .", f"{BISECT} --out .", f"{BISECT} --out ."]
    commands += ["run -k launch.empty --budget 1s --rounds 2 -o run.json.gz"] * 2
    commands += ["calibrate -k launch.empty --budget 2s", "doctor"]
    for command in commands:
        done = project(*command.split())
        assert done.code != 2, done.err
        assert is_intact(project.folder, before), command
