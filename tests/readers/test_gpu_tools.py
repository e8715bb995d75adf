"""The results of GPU tools. The fixtures are written from each tool's source, with toy numbers."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perfgate
from perfgate.canary.judge import judge_folders
from perfgate.history.history import history
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs.numbers import Ran, numbers_of
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.readers.results import run_in
from tests.conftest import ROOT, SHARED, with_samples

TOOLS = ROOT / "tests/fixtures/tools"
SMALL = {"1024B/float/sum/out-of-place": (20e-6, "s"), "1024B/float/sum/in-place": (19e-6, "s")}
NCCL = SMALL | {
    "1048576B/float/sum/out-of-place": (50e-6, "s"),
    "1048576B/float/sum/in-place": (48e-6, "s"),
}
BOTH_WAYS = "device_to_device_bidirectional_memcpy_read_ce"
NVBANDWIDTH = {
    "host_to_device_memcpy_ce/0-0": (54e9, "B/s"),
    "host_to_device_memcpy_ce/0-1": (53e9, "B/s"),
    f"{BOTH_WAYS}/read1/0-1": (200e9, "B/s"),
    f"{BOTH_WAYS}/read1/1-0": (201e9, "B/s"),
    f"{BOTH_WAYS}/read2/0-1": (202e9, "B/s"),
    f"{BOTH_WAYS}/read2/1-0": (203e9, "B/s"),
    f"{BOTH_WAYS}/total/0-1": (402e9, "B/s"),
    f"{BOTH_WAYS}/total/1-0": (404e9, "B/s"),
    "host_device_latency_sm/0-0": (700e-9, "s"),
    "host_device_latency_sm/0-1": (710e-9, "s"),
}
CLPEAK = {
    "global_memory_bandwidth/float": (600e9, "B/s"),
    "integer_compute_fast/int4": (900e9, "OP/s"),
    "transfer_bandwidth/enqueuereadbuffer_nonblocking": (12e9, "B/s"),
    "transfer_bandwidth/enqueuemapbuffer": (11e9, "B/s"),
    "transfer_bandwidth/memcpy_from_mapped_ptr": (9e9, "B/s"),
    "kernel_launch_latency": (4e-6, "s"),
}
CLPEAK_2 = {
    "mxfp4_mma_sp_2_4_sparsity/mxf4_sparse": (600e12, "FLOP/s"),
    "kernel_launch_latency/dispatch": (4e-6, "s"),
}
STREAM = {"Copy": (900e9, "B/s"), "Triad": (950e9, "B/s")}
VLLM = {
    "output_throughput": (256, "tokens/s"),
    "request_throughput": (2, "requests/s"),
    "total_token_throughput": (2304, "tokens/s"),
    "median_ttft": (0.08, "s"),
    "p99_ttft": (0.12, "s"),
}
SUPERBENCH = {
    "mem-bw/h2d_bw:0": (24e9, "B/s"),
    "kernel-launch/wall_time:0": (10e-6, "s"),
    "gemm-flops/fp32_flops": (19.1e12, "FLOP/s"),
    "nccl-bw:nvlink/allreduce_8_time": (30e-6, "s"),
}
SGLANG = {
    "output_throughput": (256, "tokens/s"),
    "request_throughput": (2, "requests/s"),
    "input_throughput": (2048, "tokens/s"),
    "total_token_throughput": (2304, "tokens/s"),
    "median_e2e_latency": (0.9, "s"),
    "p99_e2e_latency": (1.8, "s"),
    "median_ttft": (0.08, "s"),
}
OSU = {
    "allreduce_latency/4B": (20e-6, "s"),
    "allreduce_latency/4B/max_latency": (24e-6, "s"),
    "allreduce_latency/1024B": (30e-6, "s"),
    "allreduce_latency/1024B/max_latency": (35e-6, "s"),
}
GOOGLE = {"copy<int, 4>/64": (50e-6, "s"), "launch": (1e-6, "s")}
# Each file's benchmarks, the first one's number as it is written, and its power in the time.
FILES = {
    "nccl.log": (NCCL, "20.00", 1),
    "nccl.json": (NCCL, "20.000000", 1),
    "rccl.csv": (SMALL, "20.00", 1),
    "rccl.json": (SMALL, "20.00", 1),
    "nvbandwidth.txt": (NVBANDWIDTH, "54.00", -1),
    "nvbandwidth.json": (NVBANDWIDTH, "54.00", -1),
    "clpeak.txt": (CLPEAK, "600.00", -1),
    "clpeak.xml": (CLPEAK, "600.00", -1),
    "clpeak-2.txt": (CLPEAK_2, "600.00", -1),
    "clpeak-2.xml": (CLPEAK_2, "600.00", -1),
    "babelstream.txt": (STREAM, "900000.000", -1),
    "babelstream.csv": (STREAM, "900000.0", -1),
    "vllm-serve.json": (VLLM, "256.00", -1),
    "vllm-serve.txt": (VLLM, "256.00", -1),
    "sglang.jsonl": (SGLANG, "256.00", -1),
    "sglang.txt": (SGLANG, "256.00", -1),
    "osu.txt": (OSU, "20.00", 1),
    "superbench.jsonl": (SUPERBENCH, "24.00", -1),
    "llama-bench.md": ({"pp512": (0.5, "s"), "tg128@d4096": (2, "s")}, "1024.00", -1),
    "google-benchmark.txt": (GOOGLE, "50.00", 1),
    "google-benchmark.csv": (GOOGLE, "50.00", 1),
}


def text_of(file, *changes):
    text = (TOOLS / file).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def slowed(file, factor):
    _, number, power = FILES[file]
    decimals = len(number.partition(".")[2])
    text = text_of(file, number, f"{float(number) * factor**power:.{decimals}f}")
    # Google Benchmark's rate must follow its time, or the work would seem to change.
    return re.sub(r" bytes_per_second=\S+|1.28e\+06", "", text)


def read(text):
    return run_in(text.encode(), Path("file"))


def levels(run):
    return {
        one.benchmark.name: (
            pytest.approx(np.median(one.series["latency"].values)),
            one.benchmark.unit,
        )
        for one in run.measurements[0].results
    }


def processes(run):
    return {len(one.series["latency"].round_starts) for one in run.measurements[0].results}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def as_command(text, log=""):
    program = Benchmark("tool", "command", params={"read": "results"})
    return list(numbers_of(program, Ran(1.0, 1, text.encode(), None, log)))


@pytest.mark.parametrize("file", FILES)
def test_each_file_is_one_process_however_it_is_saved(file):
    text = text_of(file)
    for content in (
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
        f"Results of Monday\n\n{text}\n\n".encode("utf-8-sig"),
    ):
        run = run_in(content, Path("file"))
        assert (levels(run), processes(run), run.faults) == (FILES[file][0], {1}, [])


@pytest.mark.parametrize("file", FILES)
def test_appended_output_is_a_second_process(file):
    assert processes(read(text_of(file) + slowed(file, 1.1))) == {2}


@pytest.mark.parametrize("file", FILES)
def test_compare_and_a_command_know_which_way_is_worse(file):
    name, (_, unit) = next(iter(FILES[file][0].items()))
    old, new = read(slowed(file, 1)), read(slowed(file, 4))
    worst = perfgate.compare(old, new).metrics[0]
    assert (worst.benchmark, worst.outcome) == (name, "regression")
    assert worst.change == pytest.approx(3)
    assert perfgate.compare(new, old).outcome == "inconclusive"
    numbers = {one.name: (one.unit, one.sign) for one, _ in as_command(text_of(file))}
    assert numbers[f"tool/{name}"] == (unit, 1 if unit == "s" else -1)


ONE_OF_EACH = [
    "nccl.log", "nvbandwidth.txt", "clpeak.xml", "babelstream.csv", "vllm-serve.json",
    "superbench.jsonl", "llama-bench.md", "google-benchmark.txt",
]  # fmt: skip


@pytest.mark.parametrize("file", ONE_OF_EACH)
def test_history_and_the_canary_find_the_slowdown(tmp_path, file):
    name, suffix = next(iter(FILES[file][0])), Path(file).suffix
    for n in range(8):
        noise = 1 + (n % 3) / 500
        write(tmp_path / f"nights/{n}{suffix}", slowed(file, noise * (2 if n > 3 else 1)))
        for side, factor in (("before", 1), ("after", 2 * noise)):
            text = slowed(file, factor).replace('"gpu01"', f'"gpu{n}"')
            write(tmp_path / f"{side}/gpu{n}{suffix}", text)
    trend = history([tmp_path / "nights"], (), None).trends[0]
    assert (trend.benchmark, [change.run for change in trend.changes]) == (name, [4])
    (sku,) = judge_folders(tmp_path / "before", tmp_path / "after", (), None).skus
    assert (sku.decision, sorted(one.node for one in sku.nodes)[0]) == ("stop", "gpu0")


LAST_ROW = "    50.00   20.97   20.97       0    48.00   21.85   21.85       0\n"
CRASH = " gpu01 pid 4100: Test NCCL failure common.cu:1 'unhandled cuda error'\n"
FAILURES = [
    ("wrong-result", "nccl.log", "20.97       0", "20.97     512"),
    ("wrong-result", "nccl.log", ": 0 OK", ": 2 FAILED"),
    ("benchmark-failed", "nccl.log", LAST_ROW + "# Out of bounds values : 0 OK\n", CRASH),
    ("benchmark-failed", "nccl.log", "10.73", "10.73 FAILED"),
    ("wrong-result", "nccl.json", '"nwrong":null', '"nwrong":3.0'),
    ("wrong-result", "nccl.json", '"count":0', '"count":1'),
    ("wrong-result", "rccl.csv", '"N/A"', '"7"'),
    ("wrong-result", "rccl.json", '"N/A"', '"7"'),
    ("wrong-result", "nvbandwidth.txt", "Waived:", " Invalid value when checking the pattern at 0"),
    ("benchmark-failed", "nvbandwidth.txt", "Waived:", "[CUDA_ERROR] lost in expression cuInit(0)"),
    ("benchmark-failed", "nvbandwidth.json", '"Waived"', '"Error"'),
    ("benchmark-failed", "nvbandwidth.json", '"version"', '"error"'),
    ("benchmark-failed", "clpeak.txt", "900.00", "clEnqueueNDRangeKernel (-5)"),
    ("benchmark-failed", "clpeak.xml", "<int4>900</int4>", ""),
    ("benchmark-failed", "clpeak-2.txt", "[unsupported]", "[error]"),
    ("benchmark-failed", "clpeak-2.xml", '"unsupported"', '"error"'),
    ("wrong-result", "babelstream.txt", "Function", "Validation failed on a[]. Error 1\nFunction"),
    ("wrong-result", "babelstream.csv", "function", "FAILED validation of sum: 1\nfunction"),
    ("benchmark-failed", "vllm-serve.json", '"failed": 0', '"failed": 3'),
    ("benchmark-failed", "vllm-serve.json", '200, "failed": 0', "199"),
    ("benchmark-failed", "vllm-serve.txt", "                         0\n", " 3\n"),
    ("benchmark-failed", "superbench.jsonl", 'bw/return_code:0": 0', 'bw/return_code:0": 31'),
    ("benchmark-failed", "sglang.jsonl", '"errors": [""', '"errors": ["timed out"'),
    ("wrong-result", "osu.txt", "1000   Pass", "1000   Fail"),
    ("benchmark-failed", "osu.txt", "100   Pass", "100   Pass\nrank 3 exited on signal 11"),
    ("benchmark-failed", "superbench.jsonl", "gpu_temperature", "gpu_uncorrected_ecc"),
    ("benchmark-failed", "superbench.jsonl", "24.00", "-1"),
    ("wrong-result", "superbench.jsonl", 'pass": 1', 'pass": 0'),
    ("benchmark-failed", "llama-bench.md", "build:", "main: error: failed to load model 'b'\n"),
    ("benchmark-failed", "llama-bench.md", "| toy", "device lost: "),
    ("benchmark-failed", "google-benchmark.txt", "SKIPPED", "ERROR OCCURRED"),
    ("benchmark-failed", "google-benchmark.csv", "false", "true"),
]


@pytest.mark.parametrize(("code", "file", "old", "new"), FAILURES, ids=range(len(FAILURES)))
def test_a_failure_or_a_wrong_result_is_never_a_pass(code, file, old, new):
    failed = text_of(file, old, new)
    for baseline, candidate in ((text_of(file), failed), (failed, failed), (failed, text_of(file))):
        verdict = perfgate.compare(read(baseline), read(candidate), drift=0.001)
        assert verdict.outcome in ("regression", "broken")
        assert code in [finding.code for finding in verdict.findings]
    with pytest.raises(WorkerFault) as caught:
        as_command(failed)
    assert caught.value.fault.code == code


def test_babelstreams_failed_validation_on_stderr_fails_a_command():
    with pytest.raises(WorkerFault) as caught:
        as_command(text_of("babelstream.txt"), "Triad\nValidation failed on c[]. Average error 1")
    assert caught.value.fault.code == "wrong-result"


@pytest.mark.parametrize("file", FILES)
def test_a_file_that_is_cut_off_gives_no_other_number(file):
    text, whole = text_of(file), FILES[file][0]
    for end in range(len(text) // 2, len(text), 7):
        try:
            run = read(text[:end])
        except InputError as error:
            assert (error.place.file, bool(error.remedy)) == ("file", True)
            continue
        if not run.faults:
            # Without their aggregates, Google Benchmark's repetitions look like namesakes.
            own = {name: level for name, level in levels(run).items() if "launch" not in name}
            assert own == {name: whole[name] for name in own}, text[:end]


def test_a_log_that_stops_before_its_largest_size_is_broken_even_against_its_like():
    cut = read(text_of("nccl.log").partition("     1048576 ")[0])
    assert perfgate.compare(cut, cut, drift=0.001).outcome == "broken"


@settings(max_examples=100)
@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.integers(0, 30), st.text(max_size=3))
@pytest.mark.slow
def test_damaged_text_is_read_or_refused(file, where, cut, added):
    text = text_of(file)
    at = int(where * len(text))
    try:
        assert read(text[:at] + added + text[at + cut :]).measurements
    except InputError as error:
        assert error.remedy


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[1,0]<stdout>:# size count type time algbw busbw error time algbw busbw error\n"
            "[1,0]<stdout>:  0 0 float 0.1 0.00 0.00 0e+00 0.1 0.00 0.00 0e+00\n"
            "[1,0]<stdout>:  64 8 float 12345 0.00 0.00 2e-07 9.5 0.00 0.00 N/A\n",
            {"64B/float/none/out-of-place": 12345e-6, "64B/float/none/in-place": 9.5e-6},
        ),
        (
            "# bytes N type op time algbw busbw res time algbw busbw res\n"
            " 64 16 half max 0.020 0.00 0.00 0e+00 0.030 0.00 0.00 0e+00\n",
            {"64B/half/max/out-of-place": 20e-6, "64B/half/max/in-place": 30e-6},
        ),
        (
            " 0: # in-place\n 0: # size count type redop root time algbw busbw #wrong algo proto\n"
            " 0:  64 16 fp8_e4m3 sum 0 7.0 0.01 0.01 0 RING LL\n",
            {"64B/fp8_e4m3/sum/in-place": 7e-6},
        ),
        (
            "# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% time "
            "algbw busbw #wrong i_min i_max i_p99 i_cv% timestamp\n"
            "64 16 float sum -1 7.0 0.1 0.1 0 6 9 9 2 8.0 0.1 0.1 0 6 9 9 2 2026-03-01 10:00:00\n",
            {"64B/float/sum/out-of-place": 7e-6, "64B/float/sum/in-place": 8e-6},
        ),
        (
            "numCycle,collective,ranks,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong\n"
            "0,AllReduce,2,16,1,64,float,sum,1,7.5,0.1,0.1,0\n",
            {"64B/float/sum/in-place": 7.5e-6},
        ),
        (
            "Running multinode_bisect_write_ce.\n  0\n 0-> 1 300.00\n 1-> 0 310.00\n\nSUM x 610.00",
            {"multinode_bisect_write_ce/0-0": 300e9, "multinode_bisect_write_ce/1-0": 310e9},
        ),
        (
            "Function MiBytes/sec Min (sec) Max Average\nDot 10000000.0000.00005 0.00006 0.00005",
            {"Dot": 1e7 * 2**20},
        ),
        ("Function GB/s Min (sec) Max Average\nMul 9.500 0.1 0.1 0.1", {"Mul": 9.5e9}),
        ("Runtime (seconds): 0.08000\nBandwidth (GiB/s):  2.000\n", {"Triad": 2**31}),
        ("function;gbytes_per_sec;runtime\nTriad;2,5;0,1\n", {"Triad": 2.5e9}),
        ("function,gbytes_per_sec,runtime,\nScan,2,0.1,\n", {"Scan": 2e9}),
        ("name\treal_time\ttime_unit\tlabel\na\t2\tms\t\n", {"a": 2e-3}),
        ('{"avg_latency": 3, "latencies": [1, 2, 6]}', {"latency": 2}),
        ("Avg latency: 3.0 seconds\n50% percentile latency: 2.0 seconds\n", {"latency": 2}),
        ('{"elapsed_time": 9, "tokens_per_second": 900}', {"tokens_per_second": 900}),
        ("Throughput: 0.02 requests/s, 900.00 total tokens/s, 5", {"tokens_per_second": 900}),
        (
            "| model | ot | test | t/s |\n| - | - | - | - |\n| a | up|down=CPU | pp 8 | 4 ┬▒ 1 |\n"
            "\n| other | table |\n| - | - |\n| 1 | 2 |\n",
            {"pp8": 2},
        ),
        (
            "Benchmark Time CPU Iterations\n\x1b[0;32ma \x1b[m\x1b[0;33m2 ms 1 ms \x1b[m9",
            {"a": 2e-3},
        ),
        (
            "Benchmark Time CPU Iterations\na 1 ms 1 ms 9\na 3 ms 3 ms 9\na_mean 5 ms 5 ms 9\n",
            {"a/occurrence=1": 1e-3, "a/occurrence=2": 3e-3, "a_mean": 5e-3},
        ),
    ],
    ids=range(19),
)
def test_other_releases_and_flags(text, expected):
    assert {name: value for name, (value, _) in levels(read(text)).items()} == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "name"),
    [
        ("nccl.log", "all_reduce", "reduce", "1024B/float/sum/in-place/collective=reduce"),
        ("clpeak.txt", "Toy GPU", "CPU", "kernel_launch_latency/device=CPU"),
        ("babelstream.txt", "double", "float", "Copy/precision=float"),
        ("vllm-serve.json", ": 16", ": 64", "p99_ttft/max_concurrency=64"),
        ("vllm-serve.txt", "204800", "819000", "p99_ttft/input_len=~4096"),
        ("llama-bench.md", "toy 7B", "big 9B", "pp512/model_type=big 9B Q4_0"),
        ("llama-bench.md", "ngl", "fa", "pp512/n_gpu_layers=default"),
    ],
)
def test_different_things_in_one_log_are_not_pooled(file, old, new, name):
    run = read(text_of(file) + text_of(file, old, new))
    assert (name in levels(run), processes(run)) == (True, {1})


def test_collectives_that_a_log_does_not_name_are_told_apart(tmp_path):
    unnamed = re.sub(r"# Collective.*", "", text_of("nccl.log"))
    scattered = unnamed.replace("  256 ", "  128 ")
    assert "1024B/float/sum/in-place/count=128" in levels(read(unnamed + scattered))
    echoed = read(f"+ ./reduce_perf -g 2\n{unnamed}+ ./all_reduce_perf -g 2\n{unnamed}")
    for name in ("reduce", "nccl-allreduce"):
        write(tmp_path / f"{name}.log", unnamed)
    for run in (echoed, perfgate.load(tmp_path)):
        collectives = {name.partition("/collective=")[2] for name in levels(run)}
        assert collectives == {"reduce", "all_reduce"}


def test_identical_devices_of_clpeak_are_matched_by_their_order():
    text = text_of("clpeak.txt")
    run = read(text + text.partition("Toy Platform\n")[2].replace("4.00 us", "8.00 us"))
    assert levels(run)["kernel_launch_latency/occurrence=2"] == (8e-6, "s")


def test_superbenchs_nodes_are_each_compared_with_themselves(tmp_path):
    first, second = text_of("superbench.jsonl"), text_of("superbench.jsonl", "gpu01", "gpu02")
    both = read(first + second)
    worst = perfgate.compare(both, read(first + second.replace("24.00", "6"))).metrics[0]
    assert (worst.node, worst.outcome) == ("gpu02", "regression")
    for candidate in (first, first + '{"node": "gpu02"}'):
        assert perfgate.compare(both, read(candidate), drift=0.001).outcome == "broken"
    assert "tool/gpu02/mem-bw/h2d_bw:0" in [one.name for one, _ in as_command(first + second)]
    write(tmp_path / "before/results-summary.jsonl", first + second)
    write(tmp_path / "after/results-summary.jsonl", first)
    (sku,) = judge_folders(tmp_path / "before", tmp_path / "after", (), None).skus
    assert sorted(one.node for one in sku.nodes) == ["gpu01", "gpu02"]


def test_a_log_beside_its_json_is_no_second_run_and_another_tools_log_is_read(tmp_path):
    for file in ("nccl.json", "nccl.log", "babelstream.txt", "clpeak.xml"):
        write(tmp_path / file, text_of(file))
    write(tmp_path / "notes.md", text_of("vllm-serve.json"))
    write(tmp_path / "raw.json", json.dumps([{"raw_data": text_of("nccl.log")}]))
    run = perfgate.load(tmp_path)
    assert (levels(run), processes(run)) == (NCCL | STREAM | CLPEAK, {1})
    assert any("nccl.log" in note.message for note in run.measurements[0].notes)


@pytest.mark.parametrize(
    ("file", "name", "text"),
    [("llama-bench.md", "2.md", ""), ("nccl.json", "gather.out", text_of("nccl.log")[:-170])],
)
def test_a_damaged_log_in_a_folder_is_not_passed_over(tmp_path, file, name, text):
    write(tmp_path / f"1{Path(file).suffix}", text_of(file))
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=name):
        perfgate.load(tmp_path)


def nvbench(**times):
    summaries = [
        {"tag": f"nv/{tag.replace('_', '/time/gpu/')}", "data": [{"name": "value", "value": time}]}
        for tag, time in times.items()
    ]
    state = {"name": "N=1", "summaries": summaries}
    return json.dumps({"benchmarks": [{"name": "copy", "states": [state]}]})


def test_nvbenchs_median_counts_only_where_both_sides_have_it():
    newer = read(nvbench(cold_mean=9e-6, cold_median=2e-6))
    for times, level in (({"cold_median": 2e-6}, 2e-6), ({}, 9e-6)):
        (metric,) = perfgate.compare(read(nvbench(cold_mean=9e-6, **times)), newer).metrics
        assert (metric.baseline, metric.candidate) == pytest.approx((level, level))


def test_a_command_gates_nvbenchs_batch_time():
    numbers = as_command(nvbench(cold_mean=9e-6, batch_mean=2e-6))
    expected = {"tool/copy/N=1": [9e-6], "tool/copy/N=1/batch": [2e-6]}
    assert {one.name: samples for one, samples in numbers} == expected


@with_samples
@pytest.mark.parametrize(
    "case",
    [
        *(f"{case}/*" for case in ("llama-markdown", "gbench-csv", "gbench-console")),
        *(f"other-tools/{tool}-*" for tool in ("nccl", "nvbandwidth", "clpeak", "babelstream")),
        *(f"other-tools/{tool}-*" for tool in ("vllm", "superbench")),
    ],
)
def test_the_shared_cases(case):
    new, old = sorted((SHARED / "cases/results").glob(case))
    assert perfgate.compare(old, new).outcome == "regression"
