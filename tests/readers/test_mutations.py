"""No one change to a passing comparison passes in silence, unless it is known to be harmless."""

import pytest

from tests.support.mutations import Sample, silent_passes

pytestmark = pytest.mark.slow


def google(time):
    def row(name):
        taken = time(100.0)
        return {
            "name": name, "run_type": "iteration", "iterations": 1000, "real_time": taken,
            "cpu_time": taken, "time_unit": "us", "bytes_per_second": 4096e6 / taken, "misses": 7.0,
        }  # fmt: skip

    context = {"host_name": "a", "executable": "./bench", "num_cpus": 8, "gpu": "H100"}
    context |= {"batch_size": "8", "driver_version": "570.1"}
    return {"context": context, "benchmarks": [row("copy"), row("sort")]}


def google_console(time):
    rows = (f"{name}  {time(100):.3f} us  {time(100):.3f} us  1000 misses=7\n" for name in "ab")
    return f"Run on (8 X 3000 MHz CPU s)\nBenchmark  Time  CPU  Iterations\n{''.join(rows)}"


def google_csv(time):
    rows = (f"{name},1000,{time(100):.4f},{time(100):.4f},us,,,,,,7\n" for name in "ab")
    return (
        "name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,"
        f"error_occurred,error_message,misses\n{''.join(rows)}"
    )


def nvbench(time):
    cold = time(8e-6)
    values = {
        "nv/cold/time/gpu/mean": cold,
        "nv/cold/bw/item_rate": 1024 / cold,
        "nv/batch/time/gpu/mean": time(2e-6),
        "misses": 7.0,
    }
    summaries = [
        {"tag": tag, "data": [{"name": "value", "value": repr(value)}]}
        for tag, value in values.items()
    ]
    state = {"name": "Device=0 N=8", "device": 0, "summaries": summaries}
    return {
        "devices": [{"id": 0, "name": "H100"}],
        "benchmarks": [{"name": "axpy", "states": [state]}],
    }


def hyperfine(time):
    def row(command):
        taken = time(0.1)
        about = {"command": command, "median": taken, "parameters": {"size": "8"}}
        return about | {"times": [taken, time(0.1)], "exit_codes": [0, 0]}

    return {"results": [row("copy"), row("sort")]}


def pyperf(time):
    def benchmark(name):
        about = {"name": name, "timeit_stmt": f"{name}()", "unit": "second", "loops": 8}
        return {"metadata": about, "runs": [{"values": [time(0.1)]}]}

    about = {"hostname": "a", "cpu_model_name": "EPYC 7B13", "python_version": "3.12"}
    return {"metadata": about, "benchmarks": [benchmark("copy"), benchmark("sort")]}


def pytest_benchmark(time):
    def row(name):
        extra = {"device_name": "H100", "misses": 7}
        stats = {"median": time(0.1), "rounds": 9}
        return {"fullname": name, "params": {"rows": 8}, "extra_info": extra, "stats": stats}

    machine = {"node": "a", "cpu": {"brand_raw": "EPYC 7B13"}, "python_version": "3.12"}
    return {"machine_info": machine, "benchmarks": [row("copy"), row("sort")]}


def table(time):
    rows = (
        f"copy,{size},H100,{n // 100},{time(size):.5f}\n" for n in range(500) for size in (8, 16)
    )
    return f"benchmark,size,gpu,round,ms\n{''.join(rows)}"


# A release that states less about its run is read as well, so such a field may be absent.
# A counter that is far off in one run of the baseline only shows how much it varies.
SAMPLES = {
    "google": Sample(
        "run-{}.json",
        google,
        r"^-context|host_name|executable|driver_version|run_type|iterations|cpu_time"
        r"|^-.*(bytes_per_second|misses)|misses in one old",
    ),
    "google-console": Sample(
        "run-{}.txt",
        google_console,
        r"^-Run on|^«Run»|«on»|X «3000»|«(X|MHz|s)»|MHz «CPU»|us  «|us  \S+ «us»|«misses»"
        r"|«Iterations»|«7» in one old",
    ),
    "google-csv": Sample(
        "run-{}.csv",
        google_csv,
        r"^name.*«(?!name|real_time|time_unit)|^\w,«|«[\d.]+»,us|«7» in one old",
    ),
    "nvbench": Sample(
        "run-{}.json",
        nvbench,
        r"^-devices|devices\.id|\.device$|(item_rate|misses)\.(tag|data\.name)"
        r"|^-.*(item_rate|misses)|misses.* in one old",
    ),
    "hyperfine": Sample("run-{}.json", hyperfine, r"median|^-.*(times|exit_codes|parameters)"),
    "pyperf": Sample(
        "run-{}.json", pyperf, r"hostname|python_version|loops|^-metadata|^-.*(stmt|unit)"
    ),
    "pytest-benchmark": Sample(
        "run-{}.json",
        pytest_benchmark,
        r"node|python_version|rounds|^-machine_info|^-.*(params|extra_info)",
    ),
    "table": Sample("run-{}.csv", table, r"«0»|«gpu»|^-copy|«\d+\.\d+»", lines=2),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_no_change_passes_in_silence(tmp_path, name):
    assert silent_passes(SAMPLES[name], tmp_path) == []
