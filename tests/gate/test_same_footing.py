"""A pass needs two sides of their own, with the same work, and nothing unknown between them."""

import json
import shutil
from dataclasses import replace

import pytest

import perfgate
from perfgate.judge.gates import incomparable
from perfgate.judge.summaries import summarise
from perfgate.model.errors import InputError
from tests.conftest import require
from tests.measure.test_proofs import READ, UNUSED, measured, outcomes, write_matrix
from tests.support.results import put, said

pytestmark = pytest.mark.usefixtures("measures_here")
SMI = "+------+\n| NVIDIA-SMI 570.86.10  Driver Version: 570.86.10 |\n|  0  H100  71W / 700W |\n\n"


def test_one_file_or_run_on_both_sides_is_refused(folders):
    folders.write("a.json", {"benchmarks": [{"name": "copy", "real_time": 100}]})
    for side in (folders.root / "a.json", perfgate.load(folders.root / "a.json")):
        with pytest.raises(InputError, match="on both sides"):
            perfgate.compare(side, side, drift=0.01)


@pytest.mark.parametrize("stating", ["old", "new"])
@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ({"model": "small"}, "other-work"),
        ({"ranks": 1}, "other-work"),
        ({"gpu": "NVIDIA H100"}, "other-device"),
        ({"quantization": "none", "tp_size": 1}, None),
        ({"allocator": "async"}, None),
    ],
)
def test_work_or_a_device_that_one_side_alone_states_is_no_pass(folders, stating, setting, code):
    folders.five(lambda side, _: folders.google(("copy", 10), **{stating: setting}.get(side, {})))
    verdict = folders.compare()
    assert [f.code for f in verdict.findings if f.outcome] == ([code] if code else [])
    assert verdict.outcome == ("broken" if code else "pass")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("job.log", None, "the card stopped answering after step 3\n"),
        ("job.log", "all sums agree\n", "3 sums are off\n"),
        ("job.log", "warm-up over\nall sums agree\n", "warm-up over\n"),
        ("job.log", "2026-01-01 10:00:00 Loading\n", "2026-01-02 10:00:00 Loading timed out\n"),
        ("run0.err", "", "falling back to the CPU\n"),
        ("dmesg.txt", "[ 1.000001] eth0 is up\n", "[ 9.000001] NVRM: Xid (PCI:0000:3b:00): 31\n"),
        ("wall.txt", "fft  120\nsort  40\n", "fft  360\nsort  40\n"),
        ("wall.txt", "1024 3.10\n2048 60.0\n", "1024 9.30\n2048 60.0\n"),
        ("wall.txt", "fft=1.25\n", "fft=3.75\n"),
        ("wall.txt", "1.25\n", "3.75\n"),
        ("wall.txt", "10:00:00 fft took 1.2s\n", "11:00:00 fft took 3.6s\n"),
        ("frames.json", '{"scene": 144.2}', '{"scene": 48.1}'),
        ("frames.json", '{"scene": 144.2}', None),
        ("wall.md", "| step | wall |\n| fft | 1.25 |\n", "| step | wall |\n| fft | 3.75 |\n"),
        ("config-2.log", "fft  120\n", "fft  360\n"),
        ("slurm-1.out", f"{SMI}fft  120\n", f"{SMI}fft  360\n"),
        ("slurm-1.out", None, "Architecture: x86_64\nresnet: 910.4 images/s\n"),
        ("other.txt", "Time (mean ± σ): 1.0 s ± 0.1 s\n", "Time (mean ± σ): 3.0 s ± 0.1 s\n"),  # noqa: RUF001
    ],
)
def test_unknown_words_or_numbers_that_differ_between_the_sides_are_named(passing, name, old, new):
    for side, content in (("old", old), ("new", new)):
        if content is not None:
            put(passing, f"{side}/{name}", content)
    verdict = passing.compare()
    assert verdict.outcome == "broken"
    assert name in said(verdict, "not-understood")


def test_logs_that_differ_as_honest_ones_do_pass(passing):
    for n, (side, host) in enumerate((("old", "alder"), ("new", "birch"))):
        log = (
            f"Starting job 4{n}17 on {host}\nThu Jan  {n + 1} 1{n}:00:00 UTC 2026\n{SMI}{host}\n"
            f"Driver version: 57{5 * n}.86\nFailed to load plugin /opt/{host}/x.so, going on\n"
            f"results are in /scratch/{host}/out\nall 4096 sums agree\nfft {120 + n}\n"
            f"real\t{n}m12.5s\nDone.\n"
        )
        put(passing, f"{side}/slurm-4{n}17.out", log)
        put(passing, f"{side}/notes.txt", f"We tried this on {host} first.")
        put(passing, f"{side}/build.log", f"ninja has {n}0 targets for {host}\n")
        put(passing, f"{side}/frozen.txt", f"numpy==2.{n}.0\n{host}==1.0\n")
    verdict = passing.compare()
    assert ([f.message for f in verdict.findings if f.outcome], verdict.outcome) == ([], "pass")


@pytest.mark.parametrize(
    ("variable", "build", "command", "expected"),
    [
        ("CFLAGS", "cc $CFLAGS app.c -o app", "./app", UNUSED),
        ("CFLAGS", "test -e app || cc $CFLAGS app.c -o app", "./app", UNUSED),
        ("TUNING", "cc $TUNING app.c -o app", "./app", UNUSED),
        ("CFLAGS", "cc $CFLAGS app.c -o $TMPDIR/app", "sh -c $TMPDIR/app", []),
        ("OPTION", "cc -DMS=1 app.c -o app", "./app", []),
        ("OPTION", "cc -DMS=$$ app.c -o app", "./app", []),
    ],
)
def test_stacks_that_build_differently_must_not_share_a_file(
    project, variable, build, command, expected
):
    require(shutil.which("cc"), "cc")
    project.write("app.c", '#include <stdio.h>\nint main() { printf("took %d ms\\n", MS); }\n')
    project.write("build.sh", build)
    old, new = ({"env": {variable: f"-DMS={ms}"}} for ms in (100, 300))
    app = {"build": "sh build.sh", "command": command, "read": READ}
    write_matrix(project, old, new, command, benchmarks={"app": app})
    assert outcomes(*measured(project)) == expected


@pytest.mark.parametrize(
    ("stated", "code"),
    [({"model": "small"}, "other-work"), ({"gpu": "H100"}, "other-device"), ({"mode": "b"}, None)],
)
def test_a_gate_compares_the_work_that_a_commands_results_state(project, stated, code):
    usual = {"model": "large", "gpu": "A100", "mode": "a"}
    for name, context in (("old", usual), ("new", usual | stated)):
        document = {"context": context, "benchmarks": [{"name": "copy", "real_time": 100}]}
        project.write(f"{name}.json", json.dumps(document))
    project.write("app.sh", "cat $SIDE.json")
    old, new = ({"env": {"SIDE": name}} for name in ("old", "new"))
    write_matrix(project, old, new, "sh app.sh", read="results")
    assert outcomes(*measured(project)) == ([(code, "broken")] if code else [])
    (earlier,), (later,) = (measured(project, [name]) for name in ("old", "new"))
    stored = summarise(earlier, None)
    assert [f.code for f in incomparable(stored, later)] == [code] * (code == "other-work")
    assert not list(incomparable(replace(stored, work={}), later))
