"""The real Apptainer, on images that are folders. It runs only if PERFGATE_TEST_IMAGES is set."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.conftest import POCL, installed
from tests.support.images import AS_USER, make_image

pytestmark = pytest.mark.skipif(not os.environ.get("PERFGATE_TEST_IMAGES"), reason="on request")
# The second rank tells the first a variable that only the slow image sets.
MEET = """
import os, socket, sys, time
_, rank, leader, port = sys.argv
if rank == "0":
    said = socket.create_server(("", int(port))).accept()[0].recv(99)
    print(f"took {30 if said else 10}.{port} ms")
else:
    while (link := socket.socket()).connect_ex((leader, int(port))):
        time.sleep(0.05)
    link.sendall(os.environb.get(b"POCL_EXTRA_BUILD_FLAGS", b""))
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Yields Apptainer's folder, and an image with PoCL beside a copy that builds slow kernels."""
    folder = tmp_path_factory.mktemp("images")
    with installed("apptainer") as apptainer, installed(POCL) as pocl:
        make_image(folder / "old", pocl.prefix)
        shutil.copytree(folder / "old", folder / "slow", symlinks=True, copy_function=os.link)
        (settings := folder / "slow/.singularity.d/env").mkdir(parents=True)
        (settings / "90-environment.sh").write_text("export POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable")
        yield apptainer.prefix / "bin", folder
    shutil.rmtree(folder)


def use(project, images, old, new, sku, **top):
    programs, folder = images
    project.node = SimpleNamespace(launcher=AS_USER)
    project.env["PATH"] = f"{programs}:{os.defpath}"
    project.start_afresh()
    stacks = {"old": {"image": f"{folder}/old"} | old, "new": {"image": f"{folder}/slow"} | new}
    skus = {"cpu": {"baseline": "old", "candidate": "new"} | sku}
    project.write("matrix.yaml", json.dumps({"version": 1, "stacks": stacks, "skus": skus} | top))


def test_a_slower_image_is_a_regression_that_its_bundle_shows(project, images):
    use(project, images, {"icd": "/etc/OpenCL/vendors/pocl.icd"}, {}, {"device": {"type": "cpu"}})
    done = project.gate("kernel.fma")
    assert (done.code, done.outcomes("kernel.fma")["median"]) == (1, "regression"), done.err
    assert project("bundle", "-o", "unpacked").code == 0
    (script,) = project.folder.glob("unpacked/**/run.sh")
    script.write_text(script.read_text().replace("in 1 2 3", "in 1"))
    shown = subprocess.check_output([*AS_USER, "sh", script], env=project.env, text=True)
    assert float(shown.partition("bad takes ")[2].split()[0]) > 1.5


def test_a_command_is_proved_by_the_files_of_its_image(project, images):
    library = "/usr/local/lib/python3*/site-packages/numpy/_core/_multiarray_umath.*"
    benchmarks = {"load": {"command": "python3 -c 'import numpy'"}}
    pins = [{"expect": {"libraries": {library: digest}}} for digest in ("*", "0000")]
    use(project, images, *pins, {}, benchmarks=benchmarks)
    (fault,) = project.gate().faults
    (file,) = (images[1] / "slow").glob(library[1:])
    digest = subprocess.check_output(["sha256sum", file], text=True).split()[0]
    assert fault["code"] == "pin-mismatch" and f"but it has {digest}" in fault["message"]


def test_a_job_over_two_nodes_runs_in_the_image_on_both(project, images):
    project.write("meet.py", MEET)
    read = {"time": {"pattern": r"took ([\d.]+) ms", "unit": "ms"}}
    meet = {"command": "python3 meet.py {rank} {leader} {port}", "nodes": 2, "read": read}
    top = {"benchmarks": {"meet": meet}, "fleet": {"transport": "local"}}
    use(project, images, {}, {}, {"nodes": ["a", "b"]}, **top)
    done = project.gate()
    assert (done.code, done.faults) == (1, []), done.err
    assert {(m["node"], m["outcome"]) for m in done.verdict["metrics"]} == {
        ("a", "regression"),
        ("b", "regression"),
    }


def test_the_probe_passes_in_an_image(project, images):
    use(project, images, {}, {}, {"device": {"type": "cpu"}})
    done = project("doctor", "--probe", "--timeout", "60s")
    assert (done.code, "a kernel ran right on 1" in done.out) == (0, True), done
