"""What may lie beside a comparison's results, what may differ between its sides, and its hosts."""

import gzip
import json
import shutil

import pytest

import perfgate
from perfgate.model.errors import InputError
from tests.conftest import SHARED, with_samples
from tests.support.results import outcomes, put, said


def nccl_log(folders, time=100, wrong=0, host="node-a"):
    first, second = folders.near(time), folders.near(time)
    return (
        "# Collective test starting: all_reduce_perf\n"
        "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1024 step: 2(factor) warmup iters: 5\n"
        f"#  Rank  0 Group  0 Pid 100 on {host} device  0 [0x00] Some GPU\n"
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
        f"  1024  256  float  sum  -1  {first:.3f}  1.0  1.0  {wrong}  {second:.3f}  1.0  1.0  0\n"
        f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}\n"
    )


def nccl_json(folders):
    row = {"size": 1024, "type": "float", "redop": "sum", "root": -1}
    row |= {key: {"time": folders.near(100), "nwrong": 0} for key in ("out_of_place", "in_place")}
    config = {"devices": [{"device_info": "Some GPU"}]}
    about = {"nccl_version": 22703, "args": ["all_reduce_perf"], "config": config}
    return about | {"results": [row], "out_of_bounds": {"count": 0}}


HARMLESS = {
    "env.json.1": "SHELL=/bin/bash\nBASH_FUNC_f%%=() {  echo hi\n}\nNCCL_LATENCY=1000\nERROR=1\n",
    "smi.txt": "====NVSMI LOG====\n  Tx Throughput : 1200 KB/s\n  Remapping Failure Occurred : No",
    "nvlink.txt": "GPU 0: NVIDIA H100 (UUID: GPU-1)\n\t Link 0: 26.562 GB/s\n",
    "smi.csv": "timestamp, name, utilization.gpu [%]\n2026/01/01 10:00:00, H100, 99 %\n",
    "server.log": "INFO 01-01 10:00:00 Avg generation throughput: 812.5 tokens/s\n0 errors\n",
    "pip.log": "  ━━━━ 16.8/16.8 MB 52.1 MB/s eta 0:00:00\nERROR: pip's dependency resolver is old",
    "stopped.log": "Traceback (most recent call last):\n  File x\nKeyboardInterrupt\n",
    "README.md": "If it prints FAILED, the bandwidth is below 900.0 GB/s.",
    "submit.sh": "./bench || echo FAILED\n",
    "run0.stdout.log": "copy: 12.5 GB/s\n",
    "run0.json-bin/0.bin": bytes(range(256)),
    "stderr.json.log": "",
    "config.json": '{"target_latency": 200}',
}


def test_logs_and_dumps_let_an_honest_comparison_pass(passing):
    for name, content in HARMLESS.items():
        put(passing, f"new/{name}", content)
    verdict = passing.compare()
    assert [f.message for f in verdict.findings if f.outcome] == []
    assert verdict.outcome == "pass"


# Each is a text with gaps, and what the two sides have in them.
PRINTED = [
    ("Linux gpu01 {} x86_64 GNU/Linux", "5.15.0 #1 SMP", "6.8.0 #3 SMP PREEMPT_DYNAMIC"),
    (" 02:00:01 up {},  load average: 0.52, 0.58, 0.59", "41 days", "12 min"),
    ("   total used free\nMem:  2063 {} 1900", 31, 12),
    ("MemTotal: 2000 kB\nMemFree: {} kB", 100, 1900),
    ("Filesystem Size Used Use% Mounted on\n/dev/sda1 900G {}G 12% /", 100, 300),
    ("Module  Size  Used by\nnvidia {} 3 nvidia_uvm", 54000, 11000),
    ("filename: /lib/nvidia.ko\nlicense: {}", "NVIDIA", "Dual MIT/GPL"),
    ("Settings for eth0:\n\tSpeed: {}Mb/s", 100000, 100000),
    ("analyzing CPU 0:\n  maximum transition latency: {} us", 10, 10),
    ("ii  libnvidia-compute 570.1 amd64 {}", "a library", "another library"),
    ("Package Version\n------- -------\nnumpy   {}", 1.2, 2.4),
    ("commit abc1234\nAuthor: {}\n\n    Fix an error", "Ann", "Bob"),
    ("-- Configuring done ({}s)\n[ 50%] Building bandwidth.o\n[100%] Built target x", 2.1, 4.3),
    ("JobId={} JobName=bandwidth\n   NumCPUs=128", 123, 999),
    ('<system version="1">\n  <net speed="400000" latency="{}"/>', 0.0, 0.0),
    ("[  812.345678] mlx5: 504.1 Gb/s available PCIe bandwidth, major number {}", 234, 510),
    ("Starting bandwidth test on 16 nodes\nMon Mar {} 02:00:01 UTC 2026", 2, 16),
    ("BASH_FUNC_f%%=() {{  if x; then\n echo '{}'; fi\n}}", "no", "command not found"),
    ('{{\n "user": "{}"\n}}', "ann", "bob"),
]


@pytest.mark.parametrize(("text", "old", "new"), PRINTED)
def test_what_a_known_program_printed_may_differ_and_hides_nothing_else(passing, text, old, new):
    for side, value in (("old", old), ("new", new)):
        put(passing, f"{side}/about.txt", text.format(value) + "\n")
    assert passing.compare().outcome == "pass"
    put(passing, "new/about.txt", text.format(new) + "\n[   99.000001] NVRM: Xid 31\n")
    assert "Xid 31" in said(passing.compare(), "not-understood")


@with_samples
def test_real_dumps_let_an_honest_comparison_pass(passing):
    for kind in ("nvidia-smi", "rocm-smi", "clinfo", "fdinfo"):
        shutil.copytree(SHARED / "samples" / kind, passing.root / "new" / kind)
    assert passing.compare().outcome == "pass"


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run5.log", "starting\nrun.sh: line 3: 71 Segmentation fault (core dumped) ./bench\n"),
        ("run0.err", "CUDA error: an illegal memory access was encountered\n"),
        ("slurm-9.out", "slurmstepd: error: *** JOB 9 CANCELLED DUE TO TIME LIMIT ***\n"),
        ("out.log.gz", gzip.compress(b"Traceback:\n  File x\nRuntimeError: no device\n", mtime=0)),
        ("smi.txt", "NVIDIA-SMI 570\nUnable to determine the device handle: GPU is lost.\n"),
        ("core", b"\x7fELF" + bytes(12) + b"\x04\x00" + bytes(99)),
        ("train.txt", "resnet50: 2710.4 images/sec\n"),
        ("train.json", '{"resnet50": {"throughput": 2710.4}}'),
    ],
)
def test_a_failure_or_an_unknown_result_beside_is_named_and_no_pass(passing, side, name, content):
    put(passing, f"{side}/{name}", content)
    verdict = passing.compare()
    assert (verdict.outcome, outcomes(verdict)) == ("broken", {"copy": "pass"})
    assert f"{side}/{name}" in said(verdict, "not-understood")
    assert "(candidate)" not in said(verdict, "not-understood")


@pytest.mark.slow
def test_a_failure_at_the_end_of_a_huge_log_is_seen(passing):
    put(passing, "new/job.log", f"{'.' * 999}\n" * 9000 + "Killed\n")
    assert "Killed" in said(passing.compare(), "not-understood")


def test_a_crash_between_appended_runs_is_no_pass(folders):
    for side in ("old", "new"):
        folders.write(f"{side}/all.json", *(folders.google(("copy", 10)) for _ in range(4)))
    assert folders.compare().outcome == "pass"
    path = folders.root / "new/all.json"
    path.write_text(path.read_text().replace("\n", "\nSegmentation fault\n", 1))
    assert folders.compare().outcome == "broken"


@pytest.mark.parametrize(
    ("log", "outcome"), [({}, "pass"), ({"wrong": 4096}, "regression"), ({"time": 900}, None)]
)
def test_a_log_beside_json_is_passed_over_only_if_it_says_the_same(folders, log, outcome):
    folders.five(lambda *_: nccl_json(folders))
    put(folders, "new/run5.log", nccl_log(folders, **log))
    verdict = folders.compare()
    assert verdict.outcome == outcome if outcome else verdict.exit_code != 0
    assert ("run5.log" in said(verdict, "passed-over")) == (outcome == "pass")


def test_a_log_that_is_cut_off_is_refused_beside_json(folders):
    folders.five(lambda *_: nccl_json(folders))
    put(folders, "new/last.txt", nccl_log(folders).rpartition("1.0  1.0")[0])
    with pytest.raises(InputError, match=r"last\.txt.*cut off"):
        folders.compare()


def test_an_env_dump_is_no_result_though_it_ends_like_one(folders):
    for side, time in (("old", 100), ("new", 300)):
        put(folders, f"{side}/all_reduce.dat.1", nccl_log(folders, time))
        put(folders, f"{side}/env.dat.1", HARMLESS["env.json.1"])
    assert folders.compare().outcome == "regression"


@pytest.mark.parametrize(("time", "outcome"), [(100, "pass"), (120, "regression")])
def test_appended_runs_count_as_runs(folders, time, outcome):
    for side, level in (("old", 100), ("new", time)):
        put(folders, f"{side}/all.log", "".join(nccl_log(folders, level) for _ in range(5)))
    verdict = folders.compare()
    assert (verdict.outcome, verdict.findings) == (outcome, ())


def test_a_copy_of_the_baseline_is_refused(passing):
    shutil.copytree(passing.root / "old", passing.root / "copy")
    with pytest.raises(InputError, match=r"copy/run0\.json holds the same samples as .*old/run0"):
        passing.compare(new="copy")
    document = json.loads((passing.root / "old/run3.json").read_text())
    document["context"]["date"] = "2026-06-01T00:00:00"
    passing.write("new/run1.json", document)
    with pytest.raises(InputError, match=r"new/run1\.json holds the same samples"):
        passing.compare()


def test_coarse_times_may_agree_by_chance(folders):
    def make(side, n):
        time = 101 if n == {"old": 1, "new": 3}[side] else 100
        return {"benchmarks": [{"name": "copy", "real_time": time}]}

    folders.five(make)
    assert folders.compare().outcome == "pass"


@pytest.mark.parametrize(
    ("key", "old", "new", "code"),
    [
        ("gpu", "NVIDIA A100", "NVIDIA H100", "other-device"),
        ("gpu", "NVIDIA A100, NVIDIA H100", "NVIDIA H100", "other-device"),
        ("gpu", "GeForce RTX 4090", "GeForce RTX 4090 D", "other-device"),
        ("num_cpus", 8, 64, "other-device"),
        ("model", "large", "small", "other-work"),
        ("batch_size", "8", "16", "other-work"),
        ("gpu", "A100-SXM4-40GB", "NVIDIA A100-SXM4-40GB", None),
        ("gpu", "llvmpipe (LLVM 15.0.7, 256 bits)", "llvmpipe (LLVM 19.1.1, 256 bits)", None),
        ("driver_version", "570", "575", None),
        ("allocator", "native", "async", None),
    ],
)
def test_a_driver_or_an_option_may_differ_but_not_the_work_or_device(folders, key, old, new, code):
    values = {"old": old, "new": new}
    folders.five(lambda side, _: folders.google(("copy", 10), **{key: values[side]}))
    verdict = folders.compare()
    assert verdict.outcome == ("broken" if code else "pass")
    assert [f.code for f in verdict.findings if f.outcome] == ([code] if code else [])
    assert not (code and said(verdict, "confounder"))


@pytest.mark.parametrize("key", ["out", "output_path", "logfile", "ci_job", "SLURM_JOBID"])
def test_an_output_path_or_a_job_does_not_tell_benchmarks_apart(folders, key):
    folders.five(lambda side, n: folders.google(("copy", 10), **{key: f"/tmp/{side}{n}"}))
    assert outcomes(folders.compare()) == {"copy": "pass"}


def test_a_setting_that_keeps_the_sides_from_matching_is_named(folders):
    folders.five(lambda side, n: folders.google(("copy", 10), output=f"{side}{n}"))
    with pytest.raises(InputError) as refusal:
        folders.compare()
    assert "`output` only tells repeats apart" in refusal.value.remedy


def with_fields(folders, time, **fields):
    document = folders.google(("copy", time), ("sort", 10))
    (row, _) = document["benchmarks"]
    row |= {key: value(row["real_time"]) for key, value in fields.items()}
    return document


def test_more_work_is_broken_too(folders):
    sizes = {"old": 1e9, "new": 2e9}
    folders.five(lambda side, _: with_fields(folders, 10, bytes_per_second=sizes[side].__truediv__))
    assert "2,000 bytes" in said(folders.compare(), "other-work")
    assert folders.compare("!copy").outcome == "pass"


def test_a_counter_that_moves_by_itself_is_not_understood(folders):
    folders.five(lambda side, _: with_fields(folders, 10, tail=lambda _: 9 if side == "new" else 3))
    verdict = folders.compare()
    assert (verdict.outcome, set(outcomes(verdict).values())) == ("broken", {"pass"})
    assert "copy/tail: it is 9, and in the baseline 3" in said(verdict, "not-understood")
    assert folders.compare("!copy/tail").outcome == folders.compare("!copy").outcome == "pass"


def test_a_counter_that_moves_with_the_time_needs_no_word(folders):
    times = {"old": 10, "new": 5}
    folders.five(lambda side, _: with_fields(folders, times[side], flops=lambda time: 1 / time))
    assert folders.compare().outcome == "pass"


@pytest.mark.parametrize(
    "name",
    ["seqs={size}/run={n}.json", "bs{size}/{n}.json", "bs{size}-{n}.json", "rep{n}/bs{size}.json"],
)
def test_a_setting_that_only_a_path_states_tells_benchmarks_apart(folders, name):
    for size in (8, 16, 32, 64):

        def make(side, _, size=size):
            return folders.google(("copy", 11.5 if (side, size) == ("new", 64) else 10))

        folders.five(make, name.replace("{size}", str(size)))
    found = outcomes(folders.compare())
    assert {name: outcome for name, outcome in found.items() if outcome != "pass"} == {
        f"copy/file={'seqs=' if '=' in name else 'bs'}64": "regression"
    }
    assert len(found) == 4


def test_an_unknown_setting_that_differs_between_runs_tells_them_apart(folders):
    for mode in ("eager", "graph"):

        def make(side, n, mode=mode):
            time = 12 if (side, mode) == ("new", "graph") else 10
            return folders.google(("copy", time), mode=mode, seed=n, job_id=f"{side}{n}")

        folders.five(make, f"run{len(set(mode))}{ord(mode[0])}{{n}}.json")
    expected = {"copy/mode=eager": "pass", "copy/mode=graph": "regression"}
    assert outcomes(folders.compare()) == expected


def write_fleet(folders, name, hosts=16, runs=1, slow=(), records=True, renamed=False):
    for side in ("old", "new"):
        for n in range(hosts):
            host = f"{side}{n:02}" if renamed else f"gpu{n:02}"
            # Cards of one model keep levels of their own.
            level = 10 * (1 + (0 if renamed else 0.01 * (n % 5)))
            level *= 1.25 if side == "new" and n in slow else 1
            for run in range(runs):
                document = folders.google(("copy", level), host_name=(records and host) or None)
                folders.write(f"{side}/{name.format(host=host, n=n, run=run)}", document)


@pytest.mark.parametrize(
    ("name", "fleet"),
    [
        ("{host}.json", {}),
        ("run{n}.json", {}),
        ("{host}.json", {"records": False}),
        ("run{n}.json", {"renamed": True}),
        ("{host}/run{run}.json", {"hosts": 2, "runs": 3}),
        ("{host}-{run}.json", {"hosts": 4, "runs": 2}),
    ],
)
@pytest.mark.parametrize("slow", [(), (1,)])
def test_hosts_are_never_pooled_as_repeats(folders, name, fleet, slow):
    write_fleet(folders, name, slow=slow, **fleet)
    verdict = folders.compare()
    assert verdict.outcome == ("regression" if slow else "pass")
    assert [m.node[3:] for m in verdict.metrics if m.outcome == "regression"] == ["01"] * len(slow)


def test_half_of_a_fleet_cannot_hide_in_the_spread_that_it_causes(folders):
    write_fleet(folders, "{host}.json", slow=range(8))
    assert sum(metric.outcome == "regression" for metric in folders.compare().metrics) == 8


def test_a_host_that_a_fleet_lacks_is_named(folders):
    write_fleet(folders, "run{n}.json")
    (folders.root / "new/run7.json").unlink()
    assert "gpu07" in said(folders.compare(), "result-missing")


def test_runners_that_each_measured_a_pair_are_rounds(folders):
    write_fleet(folders, "run{n}.json")
    verdict = perfgate.compare(folders.root / "old", folders.root / "new", paired=True)
    assert (verdict.outcome, [metric.rounds for metric in verdict.metrics]) == ("pass", [16])


@pytest.mark.parametrize(
    ("column", "values", "slow"),
    [
        ("host", ["a", "b", "c", "d"], ("d", "copy")),
        ("size", [8, 16, 32, 64], (None, "copy/size=64")),
        ("mode", ["a", "b", "c", "d"], (None, "copy/mode=d")),
    ],
)
def test_a_column_of_a_table_tells_hosts_and_settings_apart(folders, column, values, slow):
    for side in ("old", "new"):
        rows = (
            f"copy,{value},{n},{folders.near(3 if (side, value) == ('new', values[-1]) else 1)}\n"
            for value in values
            for n in range(5)
        )
        put(folders, f"{side}/all.csv", f"benchmark,{column},round,ms\n{''.join(rows)}")
    metrics = folders.compare().metrics
    assert {(m.node, m.benchmark) for m in metrics if m.outcome == "regression"} == {slow}


def test_a_tables_counts_and_readings_tell_nothing_apart(folders):
    for side, ms in (("old", 1), ("new", 2)):
        rows = (f"copy,{n},{i},{i},{60 + n % 2},{ms + i}\n" for n in range(6) for i in range(4))
        put(folders, f"{side}.csv", f"benchmark,round,i,run,celsius,ms\n{''.join(rows)}")
    (metric, _) = folders.compare(old="old.csv", new="new.csv").metrics
    assert (metric.benchmark, metric.rounds) == ("copy", 6)


@with_samples
@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("defaults/failed-log-beside", "regression"),
        ("defaults/nodes-as-repeats", "regression"),
        ("round3/appended-runs", "pass"),
        ("round3/env-dump-beside", "regression"),
        ("round3/vllm-sweep-server-setting", "regression"),
    ],
)
def test_the_shared_cases(case, outcome):
    folder = SHARED / "cases" / case
    assert perfgate.compare(folder / "old", folder / "new").outcome == outcome


def test_a_program_whose_file_is_absent_is_missed_unless_it_is_left_out(folders):
    for side, programs in (("old", "abcd"), ("new", "abc")):
        for program in programs:
            folders.write(f"{side}/{program}.json", folders.google(("BM", 10)))
    assert "d.json" in said(folders.compare(), "result-missing")
    folders.write("old/d.json", folders.google(("other", 10)))
    assert folders.compare("!other").outcome == "pass"
