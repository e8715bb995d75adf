"""No single change to a GPU tool's file passes in silence, unless it is known to be harmless."""

import pytest

from tests.support.mutations import Sample, silent_passes

pytestmark = pytest.mark.slow


def nccl_log(time):
    return (
        "# nThread 1 nGpus 1 step: 2(factor) agg iters: 1 graph: 0\n"
        "# Rank 0 Group 0 Pid 7 on gpu01 device 0 [0x17] Toy\n"
        "# size count type redop root time algbw busbw #wrong\n"
        f"64 16 float sum -1 {time(2000):.2f} 0.01 0.02 0\n"
        "# Out of bounds values : 0 OK\n"
    )


def nccl_json(time):
    timing = {"time": time(20), "bus_bw": 0.05, "nwrong": 0}
    return {
        "args": ["all_reduce_perf"],
        "nccl_version": 22803,
        "config": {"ngpus": 2, "graph": 0, "devices": [{"device_info": "Toy"}]},
        "results": [{"size": 64, "type": "float", "redop": "sum", "in_place": timing}],
        "out_of_bounds": {"count": 0, "okay": True},
    }


def rccl_csv(time):
    return (
        "collective,gpus,size,type,redop,inplace,time,busbw,#wrong\n"
        f"AllReduce,2,64,float,sum,0,{time(2000):.2f},0.05,0\n"
    )


def osu(time):
    return (
        "# OSU MPI-CUDA Bcast Latency Test\n# Datatype: MPI_INT.\n"
        "# Size  Avg Latency(us)  Max Latency(us)  Validation\n"
        f"4 {time(200):.2f} {time(240):.2f} Pass\n"
    )


def nvbandwidth_log(time):
    return (
        "Device 0: Toy\nRunning host_latency_tma.\nlatency (ns)\n0\n"
        f"0 {time(700):.2f}\nSUM host_latency_tma 700.00\n"
    )


def nvbandwidth_json(time):
    test = {"name": "copy_ce", "status": "Passed", "bandwidth_matrix": [[f"{540 / time(1):.2f}"]]}
    return {"nvbandwidth": {"GPU Device list": ["0: Toy"], "testcases": [test | {"sum": 540.0}]}}


def clpeak(time):
    return (
        f"Device: Toy\n  Memory (GBPS)\n    float : {600 / time(1):.2f}\n\n"
        f"  Kernel launch latency : {time(400):.2f} us\n"
    )


def babelstream(time):
    return (
        "Precision: double\nUsing HIP device Toy\nFunction MBytes/sec Min Max Average\n"
        f"Triad {9e5 / time(1):.3f} 0.00085 0.00090 {time(0.00087):.5f}\n"
    )


def vllm_json(time):
    return {
        "model_id": "toy",
        "request_rate": 4,
        "num_prompts": 20,
        "completed": 20,
        "failed": 0,
        "total_output_tokens": 2560,
        "request_throughput": 2 / time(1),
        "p99_ttft_ms": time(120),
    }


def sglang_json(time):
    return {
        "server_info": {"model_path": "toy", "tp_size": 2, "random_seed": 7},
        "completed": 20,
        "total_input_tokens": 2560,
        "output_throughput": 256 / time(1),
        "p99_e2e_latency_ms": time(1800),
    }


def sglang_log(time):
    return (
        "== Serving Benchmark Result ==\nTraffic request rate: 4.0\nSuccessful requests: 200\n"
        "Benchmark duration (s): 100.00\nRequest throughput (req/s): 2.00\n"
        f"P99 E2E Latency (ms): {time(1800):.2f}\n"
    )


def superbench(time):
    return {
        "node": "gpu01",
        "mem-bw/return_code": 0,
        "mem-bw/h2d_bw:0": 24 / time(1),
        "gpu-hpcg/final_gflops": 900 / time(1),
        "gpu-hpcg/local_domain_x": 256,
        "gpu-hpcg/is_valid": 1,
        "gpu-burn/gpu_0_pass": 1,
    }


def llama_markdown(time):
    return (
        "| model | size | ngl | test | t/s |\n"
        f"| toy | 3.50 GiB | 99 | pp512 | {1024 / time(1):.2f} ± 9.10 |\n"
    )


def llama_json(time):
    model = {"model_filename": "toy.gguf", "model_size": 4000, "gpu_info": "Toy", "type_k": "f16"}
    test = {"n_batch": 2048, "n_prompt": 512, "n_gen": 0, "avg_ns": time(5e8)}
    return [{"build_commit": "abc1234"} | model | test]


# A file may leave a setting unstated, as older releases do. Its value may not change, unless it is
# an option. The other harmless places are labels, addresses and numbers that follow from others.
SAMPLES = [
    Sample(
        "run-{}.log",
        nccl_log,
        r"^-#|«(nThread|nGpus|step|factor|agg|iters|graph|Rank|Group|Pid|on|gpu01|device|x17)»"
        r"|(nThread|nGpus|step:|graph:|Rank|Group|Pid|device) «|\[«|-«1»|«0\.0[12]»"
        r"|«(Out|of|bounds|values|OK)»",
    ),
    Sample(
        "run-{}.json",
        nccl_json,
        r"args|nccl_version|^-config(\.graph|\.devices)?$|bus_bw|^-.*(nwrong|okay)",
    ),
    Sample("run-{}.csv", rccl_csv, r"«(gpus|wrong|0\.05)»"),
    Sample("run-{}.txt", osu, r"^-# Datatype|«Datatype»"),
    Sample(
        "run-{}.txt",
        nvbandwidth_log,
        r"^-(Device|latency|0$)|^«(Device|latency|0)»|Device «0»|^SUM .*«",
    ),
    Sample("run-{}.json", nvbandwidth_json, r"^-.*(list|status)$|sum"),
    Sample("run-{}.txt", clpeak, r"^-Device|«Device»"),
    Sample(
        "run-{}.txt",
        babelstream,
        r"^-(Precision|Using)|«(Precision|Using|HIP|device|Min|Max|Average|0\.000(85|90))»",
    ),
    Sample("run-{}.json", vllm_json, r"^-(model_id|request_rate|num_prompts|failed|total_)"),
    Sample("run-{}.jsonl", sglang_json, r"^-(server_info|total_)|random_seed"),
    Sample("run-{}.log", sglang_log, r"duration \(s\): «"),
    Sample("run-{}.jsonl", superbench, r"node|^-.*(return_code|domain_x)"),
    Sample("run-{}.md", llama_markdown, r"«(size|ngl|9\.10)»"),
    Sample("run-{}.json", llama_json, r"^-(model_|gpu_info|type_k|n_gen)|n_batch|build_commit"),
]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.write.__name__)
def test_no_single_change_passes_in_silence(sample, tmp_path):
    assert silent_passes(sample, tmp_path) == []
