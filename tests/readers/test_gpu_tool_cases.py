"""What the readers of GPU tools must neither drop nor pool, and what the sides must share."""

import json
import re
from pathlib import Path

import pytest

import perfgate
from perfgate.gate.compare import compare_results
from perfgate.gate.sides import load_sides
from perfgate.model.errors import InputError
from tests.conftest import SHARED, with_samples
from tests.readers.test_gpu_tools import FILES, levels, processes, read, slowed, text_of, write


def varied(file, repeat, *changes):
    """Returns a fixture with the changes, and with a first number that no other repeat has."""
    text = slowed(file, 1 + repeat / 1000).replace(": 19200", f": 1920{repeat}")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def compare(tmp_path):
    """Compares three files on each side, which `old` and `new` give for the number of a repeat."""

    def compared(old, new, globs=()):
        for number, (side, text) in enumerate((("old", old), ("new", new))):
            for repeat in range(3):
                write(tmp_path / f"{side}/run-{repeat}.log", text(2 * repeat + number))
        return compare_results(*load_sides([tmp_path / "old"], [tmp_path / "new"], globs)).verdict

    return compared


@pytest.fixture
def changed(compare):
    """Compares a fixture with itself, after changes to the candidate."""
    return lambda file, *changes: compare(
        lambda n: varied(file, n), lambda n: varied(file, n, *changes)
    )


def codes(verdict):
    return {finding.code for finding in verdict.findings if finding.outcome}


def regressed(verdict):
    return {metric.benchmark for metric in verdict.metrics if metric.outcome == "regression"}


def ids(case):
    return re.sub(r"\W+", "-", str(case))[:24]


SMALL_BUFFER = "NOTE: You have chosen a buffer size that is smaller than the default"
SECOND_RANK = "#  Rank  1 Group  0 Pid   4100 on     7gpu01 device  1 [0000:2a:00] Toy GPU\n"


@pytest.mark.parametrize(
    ("code", "file", "old", "new"),
    [
        ("other-work", "nccl.log", SECOND_RANK, ""),
        ("other-work", "nccl.log", "all_reduce", "sendrecv"),
        ("other-work", "nccl.log", "Rank  1 Group  0", "Rank  1 Group  1"),
        ("other-work", "nccl.log", "agg iters: 1", "agg iters: 8"),
        ("other-work", "nccl.log", "validation: 1", "validation: 0"),
        ("other-work", "nccl.json", '"ngpus":2', '"ngpus":1'),
        ("other-work", "rccl.csv", '",2,', '",1,'),
        ("other-work", "nvbandwidth.txt", "Built from", SMALL_BUFFER),
        ("other-work", "babelstream.txt", "268.4 MB", "8.4 MB"),
        ("other-work", "babelstream.csv", ",8,", ",4,"),
        ("other-work", "vllm-serve.json", "toy/7b", "toy/1b"),
        ("other-work", "vllm-serve.json", '"inf"', "2"),
        ("other-work", "vllm-serve.txt", "toy/7b", "toy/1b"),
        ("less-work", "vllm-serve.json", "25600", "3200"),
        ("less-work", "vllm-serve.txt", "204800", "180000"),
        ("other-work", "sglang.jsonl", "bfloat16", "float8"),
        ("other-work", "sglang.jsonl", '"tp_size": 2', '"tp_size": 4'),
        ("other-work", "sglang.jsonl", '"completed": 200', '"completed": 199'),
        ("other-work", "sglang.txt", "  4.0", "  1.0"),
        ("other-work", "superbench.jsonl", '"gpu-burn/gpu_0_pass": 1, ', ""),
        ("not-understood", "babelstream.txt", "0.00087", "0.00261"),
        ("other-work", "osu.txt", "-np 8", "-np 4"),
        ("other-work", "osu.txt", "MPI-CUDA", "MPI"),
        ("other-work", "osu.txt", "MPI_INT", "MPI_CHAR"),
        ("other-work", "llama-bench.md", "Q4_0", "Q4_1"),
        ("less-work", "llama-bench.md", "3.50 GiB", "2.50 GiB"),
        *(
            ("other-device", file, "Toy GPU", "Big GPU")
            for file in ("nccl.log", "nccl.json", "nvbandwidth.txt", "nvbandwidth.json",
                         "clpeak.txt", "clpeak-2.xml", "babelstream.txt")
        ),
        ("not-understood", "superbench.jsonl", "monitor/gpu_temperature", "own/score"),
        ("not-understood", "superbench.jsonl", "monitor/gpu_temperature", "gemm-flops/stalls"),
        ("not-understood", "vllm-serve.json", '"std_ttft_ms": 9.0', '"energy": 9.5'),
        ("not-understood", "sglang.jsonl", '"concurrency": 1.83', '"queue_time_s": 2'),
        ("not-understood", "sglang.txt", "Concurrency:", "Stalls (%):"),
        ("not-understood", "nccl.log", "#wrong\n", "#wrong jitter\n"),
        ("not-understood", "nccl.json", '"alg_bw":20.97', '"jitter":20.97'),
        ("not-understood", "nvbandwidth.txt", "(ns)", "(cycles)"),
        ("not-understood", "nvbandwidth.json", '"sum" : 107.0', '"p99" : 107.0'),
        ("not-understood", "clpeak.txt", "No half", "Texels (Gpx/s)\n      a : 1.00\n    No"),
        ("not-understood", "clpeak.txt", "    No half", "    Texels\n      a : 1.00\n    No"),
        ("not-understood", "osu.txt", "Min Latency(us)", "Power(W)"),
        ("not-understood", "babelstream.txt", "Init:", "MLPerf Results Summary\nInit:"),
    ],
    ids=ids,
)  # fmt: skip
def test_other_work_another_device_and_an_unknown_number_are_broken(changed, code, file, old, new):
    verdict = changed(file, old, new)
    assert (verdict.outcome, code in codes(verdict)) == ("broken", True)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("nccl.log", "22803", "22900"),
        ("nccl.log", "iters: 20", "iters: 50"),
        ("nccl.json", "LANG=C", "NCCL_ALGO=Tree"),
        ("nvbandwidth.txt", "570.1", "580.2"),
        ("nvbandwidth.json", "570.1", "580.2"),
        ("clpeak.txt", "Toy GPU", "Toy GPU (radeonsi, LLVM 19.1)"),
        ("babelstream.txt", "12080", "13000"),
        ("vllm-serve.json", '"failed": 0', '"failed": 0, "gpu_memory_utilization": 0.95'),
        ("vllm-serve.json", "25600", "25480"),
        ("sglang.jsonl", "fa3", "triton"),
        ("sglang.jsonl", "0.5.3", "0.5.4"),
        ("sglang.txt", "41.27", "75.10"),
        ("osu.txt", "v7.4", "v7.5"),
        ("llama-bench.md", " 99 ", " 33 "),
        ("superbench.jsonl", '0": 60', '0": 71'),
    ],
    ids=ids,
)
def test_a_driver_a_build_or_an_option_may_differ(changed, file, old, new):
    assert changed(file, old, new).outcome == "pass"


@pytest.mark.parametrize(
    ("file", "old", "new", "setting"),
    [
        ("nccl.log", "graph: 0", "graph: 50", "graph=50"),
        ("nccl.log", SECOND_RANK, "", "ranks=1"),
        ("nccl.json", "LANG=C", "NCCL_ALGO=Tree", "env=NCCL_ALGO=Tree"),
        ("nccl.json", '"-g","2"', '"-g","2","-R","1"', "flags=-R 1"),
        ("babelstream.txt", "100 times", "5 times", "num_times=5"),
        ("vllm-serve.json", '"failed": 0', '"failed": 0, "eager": true', "options=eager"),
        ("vllm-serve.json", "204800", "240000", "input_tokens=1200"),
        ("vllm-serve.txt", "toy/7b", "toy/9b", "model_id=toy/9b"),
        ("sglang.jsonl", "toy/7b", "toy/9b", "model_path=toy/9b"),
        ("sglang.jsonl", "fa3", "triton", "attention_backend=triton"),
        ("sglang.txt", "  4.0", "  16.0", "request_rate=16"),
        ("osu.txt", "-np 8", "-np 16", "ranks=16"),
        ("osu.txt", "MPI_INT", "MPI_FLOAT", "datatype=MPI_FLOAT"),
    ],
    ids=ids,
)
def test_a_slowdown_under_one_setting_is_not_pooled_away(compare, file, old, new, setting):
    def log(factor):
        return lambda n: varied(file, n) + slowed(file, factor + n / 1000).replace(old, new)

    (name,) = regressed(compare(log(1), log(1.5)))
    assert name == f"{next(iter(FILES[file][0]))}/{setting}"


def test_what_changes_with_each_start_of_a_server_tells_nothing_apart(compare):
    def started(n):
        changes = ("4711", f"47{n}", "90210", f"9021{n}", "30000", f"3000{n}", "251.7", f"251.{n}")
        return varied("sglang.jsonl", n, *changes, "null, ", f'"night {n}", ').replace(
            f'"accept_length": "night {n}"', '"accept_length": null'
        )

    verdict = compare(started, started)
    assert (verdict.outcome, len(verdict.metrics)) == ("pass", len(FILES["sglang.jsonl"][0]))
    assert "sesame" not in repr(read(started(0)))


def test_osus_buffers_come_from_its_echoed_command():
    run = read("".join(text_of("osu.txt", "-f -c", buffers) for buffers in ("D D", "H D")))
    assert "allreduce_latency/4B/buffers=H-D" in levels(run)


@pytest.mark.parametrize("tool", ["vllm-serve", "sglang"])
def test_a_servers_log_beside_its_json_is_no_second_run(tmp_path, tool):
    (document,) = (file for file in FILES if file.startswith(f"{tool}.json"))
    write(tmp_path / document, text_of(document).replace('"total_throughput": 2304.0, ', ""))
    write(tmp_path / "log.txt", text_of(f"{tool}.txt").replace("not set", "16"))
    run = perfgate.load(tmp_path)
    assert (levels(run), processes(run), run.faults) == (FILES[document][0], {1}, [])


def test_a_sweep_of_vllm_keeps_the_servers_settings_apart(tmp_path):
    for side, factor in (("old", 1), ("new", 1.4)):
        for seqs, own in ((8, 1), (64, factor)):
            for n in range(3):
                text = slowed("vllm-serve.json", own + n / 1000 + factor / 300)
                document = json.loads(text) | {"run_number": n, "max_num_seqs": seqs}
                write(tmp_path / f"{side}/{seqs}-run={n}.json", json.dumps(document))
    verdict = perfgate.compare(tmp_path / "old", tmp_path / "new")
    assert regressed(verdict) == {"output_throughput/max_num_seqs=64"}


@pytest.mark.parametrize("file", ["sglang.jsonl", "sglang.txt"])
def test_sglangs_end_to_end_latency_is_judged(changed, file):
    assert regressed(changed(file, "1800.0", "5400.0")) == {"p99_e2e_latency"}
    assert read(text_of(file)).measurements[0].context["tool"] == "SGLang"


def test_a_test_of_nvbandwidth_has_its_own_matrix_whatever_its_name(compare):
    def log(nanoseconds):
        changes = ("host_device_latency_sm", "peer_ping_tma", "700.00", nanoseconds)
        return lambda n: varied("nvbandwidth.txt", n, *changes)

    assert regressed(compare(log("700.00"), log("2100.00"))) == {"peer_ping_tma/0-0"}


def test_superbench_judges_what_states_its_unit_and_fails_an_invalid_result(compare):
    def summary(microseconds, gflops, is_valid):
        added = {"launch/e2e_us:0": microseconds, "a/final_gflops": gflops, "b/is_valid": is_valid}
        return lambda n: json.dumps(json.loads(varied("superbench.jsonl", n)) | added)

    verdict = compare(summary(8, 900, 1), summary(24, 300, 0))
    assert regressed(verdict) == {"launch/e2e_us:0", "a/final_gflops"}
    assert (verdict.outcome, codes(verdict)) == ("regression", {"wrong-result"})


def test_an_unknown_metric_on_both_sides_passes_only_if_it_is_left_out(compare):
    def summary(n):
        return varied("superbench.jsonl", n, "monitor/gpu_temperature", "own/score")

    assert compare(summary, summary, globs=["!own/score*"]).outcome == "pass"
    verdict = perfgate.compare(read(summary(0)), read(summary(1)), drift=0.001)
    assert (verdict.outcome, codes(verdict)) == ("broken", {"not-understood"})


@pytest.mark.parametrize(
    ("microseconds", "nodes", "outcome"),
    [(30, 3, "pass"), (90, 3, "regression"), (30, 2, "broken")],
)
def test_a_superbench_job_has_its_numbers_on_its_first_node(compare, microseconds, nodes, outcome):
    def job(time, count):
        rows = [{"node": f"n{node}", "nccl-bw/return_code:0": 0} for node in range(count)]
        return lambda n: "\n".join(
            map(json.dumps, [rows[0] | {"nccl-bw/allreduce_8_time": time + n / 100}, *rows[1:]])
        )

    assert compare(job(30, 3), job(microseconds, nodes)).outcome == outcome


def test_a_log_without_its_devices_is_held_to_its_gpus(compare):
    def fewer(n):
        return re.sub(r"#  Rank.*\n", "", varied("nccl.log", n, "nGpus 2", "nGpus 1"))

    assert codes(compare(lambda n: varied("nccl.log", n), fewer)) == {"other-work"}


def unnamed(n, *changes):
    return re.sub(r"# Collective.*\n", "", varied("nccl.log", n, *changes))


@pytest.mark.parametrize("redop", ["none", "sum"])
def test_one_of_two_unnamed_collectives_cannot_vanish(compare, redop):
    with pytest.raises(InputError, match=r"are 2 in .* and 1 in"):
        compare(
            lambda n: unnamed(n, "sum", redop) + unnamed(n + 9, "sum", redop),
            lambda n: unnamed(n, "sum", redop),
        )


def test_unnamed_tables_are_repeats_only_if_they_can_be_of_one_collective():
    gathered = read(unnamed(0, "sum", "none") + unnamed(9, "sum", "none"))
    reduced = [unnamed(n, "21.85   21.85", "21.85   38.24") for n in (0, 9)]
    assert processes(gathered) == processes(read(reduced[0] + unnamed(9))) == {1}
    assert processes(read("".join(reduced))) == {2}


def test_a_model_that_loads_on_neither_side_can_be_left_out(compare):
    header = "".join(text_of("llama-bench.md").splitlines(keepends=True)[1:3])
    failed = f"main: error: failed to create context with model '/models/huge.gguf'\n{header}"

    def log(factor):
        return lambda n: slowed("llama-bench.md", factor + n / 1000) + failed

    for globs in (["pp512*"], ["!huge.gguf"]):
        assert regressed(compare(log(1), log(3), globs)) == {"pp512"}
    assert {fault.benchmark for fault in read(log(1)(0)).faults} == {"huge.gguf"}


def test_llama_bench_on_another_card_is_broken(compare):
    def table(card):
        line = f"  Device 0: {card}, compute capability 9.0"
        return lambda n: varied("llama-bench.md", n, "backend_init: found 1 device", line)

    def row(card):
        fields = {"gpu_info": card, "n_prompt": 512, "n_gen": 0}
        return lambda n: json.dumps(fields | {"avg_ns": 10**6 + n})

    for log in (table, row):
        assert codes(compare(log("Toy GPU"), log("Big GPU"))) == {"other-device"}
    assert compare(row("Toy (RADV 24.1)"), row("Toy (RADV 25.0)")).outcome == "pass"


@pytest.mark.parametrize(
    ("file", "end"),
    [
        ("babelstream.txt", "Function"),
        ("babelstream.txt", "Copy"),
        ("nccl.log", "#       size"),
        ("sglang.txt", "\n====="),
        ("osu.txt", "# Size"),
    ],
)
def test_a_run_that_died_after_its_banner_is_a_fault_wherever_it_stands(compare, file, end):
    died = text_of(file).partition(end)[0]
    for text in (died, died + text_of(file), text_of(file) + died):
        assert read(text).faults
    verdict = compare(lambda n: varied(file, n), lambda n: died if n == 5 else varied(file, n))
    assert verdict.outcome in ("regression", "broken")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# OSU MPI Latency Test v5.6\n# Size   Latency (us)\n0   1.50\n", {"latency/0B": 1.5e-6}),
        (
            "# OSU MPI-ROCM Bi-Directional Bandwidth Test v7.3\n# Size  Bandwidth (MB/s)\n"
            "# Datatype: MPI_CHAR.\n8  2.50\n",
            {"bi_directional_bandwidth/8B": 2.5e6},
        ),
        (
            "# OSU MPI Multiple Bandwidth / Message Rate Test v7.3\n"
            "# [ pairs: 4 ] [ window size: 64 ]\n# Size  MB/s  Messages/s\n8  16.00  2000000.00\n",
            {"multiple_bandwidth_message_rate/8B": 16e6},
        ),
        (
            "# OSU MPI Barrier Latency Test\n# Avg Latency(us)\n 3.25\n",
            {"barrier_latency": 3.25e-6},
        ),
        (
            "# OSU MPI Non-blocking All-to-All Latency Test v7.4\n"
            "# Overall = Coll. Init + Compute + MPI_Test + MPI_Wait\n\n"
            "# Size  Overall(us)  Compute(us)  Pure Comm.(us)  Overlap(%)\n"
            "4  9.00  5.00  4.50  0.00\n",
            {
                "non_blocking_alltoall_latency/4B": 9e-6,
                "non_blocking_alltoall_latency/4B/pure_comm": 4.5e-6,
            },
        ),
        (
            "# OSU MPI Latency Test v7.4\n# Size Avg Latency(us) P99 Tail Lat(us)\n1  2.00  3.00\n",
            {"latency/1B": 2e-6, "latency/1B/p99_tail_lat": 3e-6},
        ),
        (
            '{"backend": "sglang", "completed": 9, "duration": 3.0, "output_throughput": 30.5,'
            ' "median_e2e_latency_ms": 20.5}',
            {"output_throughput": 30.5, "median_e2e_latency": 0.0205},
        ),
        (
            '{"completed": 9, "total_output": 90, "median_e2e_latency": 20.5, "median_ttft": 4.5,'
            ' "output_token_throughput": 30.5, "sharegpt_output_len": null,'
            ' "benchmark_duration": 2.9}',
            {"output_throughput": 30.5, "median_e2e_latency": 0.0205, "median_ttft": 0.0045},
        ),
        (
            '{"avg_latency": 2, "latencies": [2], "percentiles": {"10": 1.5, "50": 2, "99": 4.5}}',
            {"latency": 2, "p99_latency": 4.5},
        ),
        (
            "Function MBytes/sec Min (sec) Max Average\nScan 9.500 0.100 0.100 0.100",
            {"Scan": 9.5e6},
        ),
    ],
    ids=range(10),
)
def test_other_tables_and_releases(text, expected):
    run = read(text)
    assert ({name: value for name, (value, _) in levels(run).items()}, run.faults) == (expected, [])


def test_each_tool_of_one_log_reads_only_its_own():
    files = (
        "osu.txt",
        "nccl.log",
        "nvbandwidth.txt",
        "babelstream.txt",
        "clpeak.txt",
        "sglang.txt",
    )
    for order in (files, files[::-1]):
        run = read("".join(map(text_of, order)))
        assert (set(levels(run)), run.faults) == ({n for f in files for n in FILES[f][0]}, [])


@pytest.mark.parametrize(
    ("said", "text"),
    [
        (
            "diagnosis",
            '{"Category": "A", "Defective Details": "b", "a/return_code": 0, "a/time": 0.06}',
        ),
        ("results of MLPerf", "=====\nMLPerf Results Summary\n=====\nSamples per second: 9.0\n"),
        (
            "results of HPL",
            "T/V    N    NB     P     Q    Time     Gflops\nWR00 9 9 1 1 2.0 3e+04\n",
        ),
        ("results of gpu-burn", "100.0%  proc'd: 90 (1800 Gflop/s)   errors: 0   temps: 61 C\n"),
        ("results of bandwidthTest", "   Transfer Size (Bytes)\tBandwidth(GB/s)\n   320\t24.0\n"),
        ("results of clpeak 3", '{"schema": "clpeak/run", "devices": []}'),
        ("results of Phoronix", '<PhoronixTestSuite>\n<JSON>{"times":"1.0"}</JSON>\n'),
        ("docs/compare.md", "file,test,peak_busbw_GBs\na.log,all_reduce_perf,480\n"),
    ],
    ids=range(8),
)
def test_a_refusal_says_what_the_file_is(said, text):
    with pytest.raises(InputError) as caught:
        read(text)
    assert said in f"{caught.value.problem} {caught.value.remedy}"


@with_samples
@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("defaults/superbench-unknown/old", "new", "regression"),
        ("defaults/nccl-fewer-ranks/old", "new", "broken"),
        ("defaults/vllm-other-work/old", "new-shorter", "broken"),
        ("defaults/vllm-other-work/old", "new-other-model", "broken"),
        ("round3/unread-tools/osu-old.txt", "osu-new.txt", "regression"),
        ("round3/nvbandwidth-tma/old", "new", "regression"),
        ("round3/sglang-e2e-latency/old", "new", "regression"),
        ("round3/sglang-two-models/old", "new", "regression"),
        ("round3/sglang-2024/old", "new", "regression"),
        ("round3/sglang-console-rates/old", "new", "regression"),
        ("round3/vllm-sweep-server-setting/old", "new", "regression"),
        ("round3/nccl-graph-and-plain/old", "new", "regression"),
        ("round3/babelstream-died/old", "new", "regression"),
    ],
)
def test_the_shared_cases(old, new, outcome):
    baseline = Path(SHARED, "cases", old)
    assert perfgate.compare(baseline, baseline.with_name(new)).outcome == outcome
