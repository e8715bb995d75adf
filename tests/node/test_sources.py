"""A benchmark has a source for each API, and its identity covers the one that ran."""

import hashlib
import shutil
from dataclasses import replace

import pytest

from perfgate.judge.gates import incomparable
from perfgate.judge.summaries import summarise
from perfgate.measure.fitting import beyond_device
from perfgate.model.benchmark import Benchmark
from perfgate.node import sources
from perfgate.node.benchmarks import catalog
from perfgate.node.benchmarks.catalog import ANY_DEVICE, built_in
from tests.support.runs import TODAY, fingerprint, measurement, result, times

APIS = ("opencl", "vulkan", "cuda", "sycl")


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Returns a function that adds a text to a file in a copy of kernels/."""
    monkeypatch.setattr(sources, "KERNELS", shutil.copytree(sources.KERNELS, tmp_path / "kernels"))

    def forget():
        sources.kernel_source.cache_clear()
        sources.cuda_header.cache_clear()
        catalog._for_any_device.cache_clear()

    def append(name, text="// edited\n"):
        with (sources.KERNELS / name).open("a") as file:
            file.write(text)
        forget()

    yield append
    forget()


def math_kernel():
    return next(entry for entry in built_in(ANY_DEVICE) if entry.name == "kernel.math")


def measured(api):
    timed = replace(result("", times(0)), benchmark=sources.for_api(math_kernel(), api))
    return measurement(timed, loaded=fingerprint(api=api))


@pytest.mark.parametrize(
    ("file", "refusing"),
    [("glsl/math.comp", {"vulkan"}), ("opencl.cuh", {"cuda"}), ("glsl/fma.comp", set())],
)
def test_an_edit_stops_the_baselines_of_the_api_that_runs_it(edit, file, refusing):
    stored = {api: summarise(measured(api), TODAY) for api in APIS}
    planned = sources.for_any_api(math_kernel()).identity
    edit(file)
    found = {api: [f.code for f in incomparable(stored[api], measured(api))] for api in APIS}
    assert found == {api: ["baseline-mismatch"] * (api in refusing) for api in APIS}
    assert (sources.for_any_api(math_kernel()).identity != planned) == bool(refusing)
    # Two APIs still duel, and so does a baseline that is accepted after the edit.
    for api in APIS:
        assert not list(incomparable(measured("opencl"), measured(api)))
        assert not list(incomparable(summarise(measured(api), TODAY), measured(api)))


def test_the_header_counts_for_a_users_opencl_c_and_not_for_cuda(edit):
    kernels = [Benchmark("k", source=f"{word} void k() {{}}") for word in ("kernel", "__global__")]
    edit("opencl.cuh")
    assert [sources.for_api(k, "cuda").identity == k.identity for k in kernels] == [False, True]


def test_unchanged_sources_keep_the_identity_that_the_first_release_stored():
    for benchmark in built_in(ANY_DEVICE):
        if benchmark.sources.keys() >= {"opencl", "vulkan"} and benchmark.edition <= 2:
            digest = hashlib.sha256(benchmark.sources["opencl"].encode()).hexdigest()[:12]
            assert benchmark.identity["kernel source"] == digest
            assert sources.for_any_api(benchmark).identity == benchmark.identity
            for api in APIS:
                assert sources.for_api(benchmark, api).identity == benchmark.identity
    assert sources.for_api(math_kernel(), "vulkan").source.startswith("#version")


def test_a_kernel_for_one_api_is_left_out_under_the_others(edit):
    edit("only.cu", 'extern "C" __global__ void only() {}\n')
    benchmark = sources.with_kernel(Benchmark("kernel.only"), "only")
    for api in APIS:
        lacking = beyond_device([benchmark], replace(ANY_DEVICE, api=api), exclusive=False)
        why = {f"{api} runs no kernel written for cuda": ["kernel.only"]}
        assert lacking == ({} if api == "cuda" else why)
