"""A driver that an upgrade replaces: the kept copy, the duel with it, and the stored numbers."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from tests.conftest import ROOT, on_x86
from tests.support.installed import install_driver
from tests.support.shim import build_cuda, build_driver

pytestmark = pytest.mark.driver
CHEAP = "alloc.create-64k"
QUICK = ("--runs", "3", "--rounds", "2")
LENIENT = """policy:
  false_alarm: 25%
  false_pass: 25%
  tolerance: 300%
  drift: 10%
  benchmarks: {"*": {metrics: [median]}}
"""


@on_x86
def test_init_accept_upgrade_and_gate_with_no_file_edited(project, tmp_path_factory):
    prefix, release = tmp_path_factory.mktemp("opt"), ("intel-opencl-rt==2026.1.1",)
    project.env["XDG_DATA_HOME"] = str(project.folder / "job-1")
    project.env.pop("PERFGATE_CACHE", None)
    with cache.use(Stack("intel", pip=release), Progress()) as intel:
        project.env |= install_driver(intel.prefix, prefix)
        assert project("init").code == 0
        # Only the policy is loosened, for a noisy machine.
        matrix = (project.folder / "matrix.yaml").read_text()
        project.write("matrix.yaml", matrix[: matrix.index("policy:")] + LENIENT)
        accepted = project("baseline", "accept", "-k", "kernel.matmul", *QUICK)
        assert "is kept in" in accepted.out, accepted.out + accepted.err

        same = project.gate("kernel.matmul", args=["--expect-change"])
        assert "driver-unchanged" in [fault["code"] for fault in same.faults]
        assert same.verdict["method"] == "sequential"
        assert (same.code, same.metric("kernel.matmul", "median")["outcome"]) == (4, "pass")

        install_driver(intel.prefix, prefix, "matmul", 30)
    # A later CI job finds the copy in another place.
    (project.folder / "job-1").rename(project.folder / "job-2")
    project.env["XDG_DATA_HOME"] = str(project.folder / "job-2")
    slow = project.gate("kernel.matmul")
    assert (slow.code, slow.verdict["method"]) == (1, "sequential")
    assert "stored" not in (slow.metric("kernel.matmul", "median")["note"] or "")
    assert "libfront.so changed" in slow.notes["driver-changed"]
    check_bundle_of_kept_duel(project, prefix)
    shutil.rmtree(project.folder / "job-2")


def check_bundle_of_kept_duel(project, prefix):
    assert project("bundle").code == 0
    folder = project.folder / "reports/bundle"
    report = (folder / "report.md").read_text()
    assert len(set(re.findall(r"(?m)^- (?:Good|Bad): .*installed, driver 20.*", report))) == 2
    for side in ("good", "bad"):
        assert b"matmul" in (folder / f"binaries/{side}.bin").read_bytes()
    assert b'"binary":"' not in gzip.decompress(
        (project.folder / "reports/latest/candidate.json.gz").read_bytes()
    )

    # This Python stands for the one that the script would install. It runs each side only once.
    python = folder / "reproducer/tools/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(
        f'#!/bin/sh\n[ "$1" = -c ] || [ -f "$4.npz" ] || exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}
    said = subprocess.check_output(["sh", folder / "reproducer/run.sh"], env=env, text=True)
    assert "ended with status" not in said
    assert float(re.search(r"bad takes ([\d.]+) times", said)[1]) > 0
    good, bad = (folder / f"reproducer/{side}-vendors/driver.icd" for side in ("good", "bad"))
    assert good.read_text().startswith(str(project.folder / "job-2"))
    assert bad.read_text().startswith(str(prefix))


@pytest.fixture
def node(project, tmp_path_factory):
    """A node whose installed driver is the stand-in for CUDA, with a baseline accepted."""
    folder = build_cuda(tmp_path_factory.mktemp("driver"))
    project.env |= {"LD_LIBRARY_PATH": str(folder), "STAND_IN": "g"}
    project.write(
        "matrix.yaml",
        "version: 1\nkept_drivers: kept\n"
        "stacks: {installed: {backend: cuda, pass_env: [STAND_IN]}}\n"
        "skus: {gpu: {device: {type: gpu}, baseline: stored, candidate: installed}}\n"
        + LENIENT.replace("300%", "3000%"),
    )
    return folder


def accept(project, *flags):
    done = project("baseline", "accept", "-k", CHEAP, "--runs", 1, "--rounds", 2, *flags)
    assert done.code == 0, done.err
    return " ".join(done.out.split())


def upgrade(folder):
    (folder / "libcuda.so.580.1.2").rename(folder / "libcuda.so.590.3.4")
    (folder / "libcuda.so.1").unlink()
    (folder / "libcuda.so.1").symlink_to("libcuda.so.590.3.4")


def test_a_copy_that_another_sku_needs_is_not_offered_for_deletion(project, node):
    accept(project)
    (stored,) = project.folder.glob("baselines/*")
    shutil.copytree(stored, stored.with_name("other"))
    upgrade(node)
    assert "delete" not in accept(project, "--replace")


def test_an_upgrade_is_named_and_one_command_makes_it_the_baseline(project, node):
    assert "a copy of driver 580.1.2" in accept(project)
    upgrade(node)
    done = project("gate", "-k", CHEAP, "--expect-change")
    headline = " ".join(done.out[done.out.index("PASS:") :].split())
    assert re.search(r"the driver went from 580\.1\.2.* to 590\.3\.4", headline), headline
    assert "delete 580.1.2" in accept(project, "--replace")
    assert len(list(project.folder.glob("kept/*/perfgate-driver.json"))) == 2
    assert "the driver is unchanged" in project.gate(CHEAP).notes["driver-unchanged"]


def test_a_driver_that_the_release_kept_meets_its_successor_in_a_duel(project, tmp_path_factory):
    """The release wrote the baseline and the manifest. Only the library is built here."""
    shutil.copytree(ROOT / "tests/fixtures/kept-driver-1", project.folder, dirs_exist_ok=True)
    copy = project.folder / "kept/580.1.2-969d037fadf8/root/tmp/gpu-driver"
    copy.mkdir(parents=True)
    build_cuda(copy, "580.1.2")
    (stored,) = project.folder.glob("baselines/gpu/*.json")
    of_this_host = stored.read_text().replace('"node": "vm"', f'"node": "{host_name()}"')
    stored.write_text(of_this_host.replace("7.3.0-fc-v793", os.uname().release))
    installed = build_cuda(tmp_path_factory.mktemp("driver"), "590.3.4")
    project.env |= {"LD_LIBRARY_PATH": str(installed), "STAND_IN": "g"}

    done = project.gate("alloc.cycle-1m")
    assert (done.code, done.verdict["method"]) == (0, "sequential")
    assert "driver-not-kept" not in done.notes
    run = json.loads(
        gzip.decompress((project.folder / "reports/latest/baseline.json.gz").read_bytes())
    )
    loaded = [library["path"] for library in run["measurements"][0]["fingerprint"]["libraries"]]
    assert str(copy / "libcuda.so.580.1.2") in loaded


@pytest.mark.parametrize(("damage", "said"), [("gone", "is not in"), ("unloadable", "fails now")])
def test_without_a_copy_that_loads_the_gate_says_so_and_uses_the_numbers(
    project, node, damage, said
):
    accept(project)
    (library,) = project.folder.glob("kept/**/libcuda.so.580.1.2")
    if damage == "gone":
        shutil.rmtree(project.folder / "kept")
    else:
        build_driver(library, "int cuInit(int flags) { return 803; }", "-Wl,-soname,libcuda.so.1")
    done = project.gate(CHEAP)
    assert (done.code, done.verdict["method"]) == (0, "unpaired")
    assert said in done.notes["driver-not-kept"]


def test_accept_replaces_a_copy_that_is_cut_off(project, node):
    accept(project)
    (library,) = project.folder.glob("kept/**/libcuda.so.580.1.2")
    whole = library.read_bytes()
    library.write_bytes(whole[:1000])
    assert "a copy of driver 580.1.2" in accept(project, "--replace")
    assert library.read_bytes() == whole


def test_after_a_new_os_kernel_the_stored_numbers_must_pass_too(project, node):
    accept(project)
    (path,) = project.folder.glob("baselines/gpu/*.json")
    stored = json.loads(path.read_text())
    stored["fingerprint"]["os_kernel"] = "5.4.0"
    stored["benchmarks"][CHEAP]["levels"]["median"][0]["value"] /= 1000
    path.write_text(json.dumps(stored))
    done = project.gate(CHEAP)
    assert "the OS kernel went from 5.4.0" in done.notes["kept-driver"]
    median = done.metric(CHEAP, "median")
    assert (done.code, median["note"]) == (1, "by the stored numbers")
    files = (f"reports/latest/{side}.json.gz" for side in ("baseline", "candidate"))
    assert project("compare", *files).code == 1


def test_a_card_that_both_sides_of_the_duel_lack_is_missed(project, node):
    project.env["STAND_IN"] = "gg"
    accept(project)
    project.env["STAND_IN"] = "g"
    done = project.gate(CHEAP)
    assert (done.code, [fault["code"] for fault in done.faults]) == (1, ["device-missing"])


def test_a_driver_that_cannot_be_kept_still_gets_its_baseline(project, node):
    project.write("kept", "This is a file.")
    assert "the driver is not kept" in accept(project)
    assert project.gate(CHEAP).verdict["method"] == "unpaired"
    assert (project.folder / "kept").read_text() == "This is a file."
