from dataclasses import replace

import pytest

from perfgate.matrix.admission import informed, mismatches
from perfgate.matrix.machines import find_machine, machine_files
from perfgate.model.errors import InputError
from perfgate.node.benchmarks.catalog import built_in
from tests.node.test_node import H100

OWN = "version: 1\ntitle: Ours\nspaces: {vram: {kind: discrete, capacity: %s}}\n"


def write(folder, text, name="ours"):
    (folder / "machines").mkdir(exist_ok=True)
    (folder / f"machines/{name}.yaml").write_text(text)


def test_every_shipped_machine_loads_and_admits_the_full_suite(project):
    names = list(machine_files(project.folder))
    assert len(names) == 12
    skus = {name: {"device": {"type": "gpu"}, "machine": name, "suites": "full"} for name in names}
    project.matrix(skus=skus)
    assert project("machines", "check").out.count("admitted") == 12
    assert len(project("machines").out.splitlines()) == 14
    assert "85,520,809,984" in project("machines", "show", "8xH100").out


@pytest.mark.parametrize(
    ("written", "size"), [("40GB", 40 * 10**9), ("40 GiB", 40 * 2**30), ("15.6GB", 15_600_000_000)]
)
def test_sizes_are_exact_and_gb_is_not_gib(tmp_path, written, size):
    write(tmp_path, OWN % written)
    capacity = find_machine("ours", tmp_path).memory.capacity
    assert (capacity.value, type(capacity.value), capacity.source) == (size, int, None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (OWN % "40", "ours.yaml:3: .*not a size with its unit"),
        (OWN % "40Gb", "not a size with its unit"),
        (OWN % "0.1KiB", "not a whole number of bytes"),
        (OWN % "1GB" + "fp23: 1TFLOP/s", "ours.yaml:4: unknown key 'fp23'(?s:.*)'fp32'"),
        (OWN % "1GB" + "links: [{between: [host, hbm], via: x}]", "no space has that name"),
        ("version: 1\ntitle: x", "must describe the device's own memory"),
        ("version: 1\ntitle: x\nlike: ours.yaml", "in a circle"),
        ("version: 1\ntitle: x\nlike: h1000", "ours.yaml:3: there is no machine file(?s:.*)'h100'"),
    ],
)
def test_a_bad_machine_file_is_named_with_its_line(tmp_path, text, said):
    write(tmp_path, text)
    with pytest.raises(InputError, match=said) as raised:
        find_machine("ours", tmp_path)
    assert raised.value.remedy


def test_a_users_file_amends_the_shipped_one_of_its_name(tmp_path):
    write(tmp_path, "version: 1\ntitle: Capped\nlike: h100\nfp32: 50TFLOP/s", "h100")
    node = find_machine("8xh100", tmp_path)
    assert (node.fp32.value, node.memory.capacity.value) == (50 * 10**12, 81559 * 2**20)


@pytest.mark.parametrize(("machine", "code"), [("a100-40", 2), ("h200", 0)])
def test_a_plan_too_large_for_an_a100_is_admitted_for_an_h200(project, machine, code):
    (project.folder / "k.cl").write_text("kernel void k(global float *a) {}")
    buffers = [{"buffer": "float32", "count": 20 * 2**30}]
    own = {"weights": {"source": "k.cl", "kernel": "k", "global": 1, "args": buffers}}
    project.matrix(sku={"machine": machine}, benchmarks=own)
    done = project("machines", "check")
    assert done.code == code
    if code:
        refusal = "80 GiB (85,899,345,920 bytes), and a100-40 has 40 GiB (42,949,672,960 bytes)"
        assert refusal in done.err
        assert refusal in project("gate").err
    else:
        assert "weights takes 80 GiB of 140.4 GiB" in done.out


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("", "transfer.to-device: it copies between vram and the host"),
        ("devices: 2\nlinks: [{between: [host, vram], via: x}]", "another of its 2 devices"),
    ],
)
def test_a_copy_with_no_declared_path_is_refused(project, more, said):
    write(project.folder, OWN % "1GiB" + more)
    project.matrix(sku={"machine": "ours", "suites": "full"})
    done = project("gate")
    assert (done.code, said in done.err) == (2, True)


def test_a_device_that_is_not_what_the_file_says(tmp_path):
    def problems(name, found=8, device=H100):
        return list(mismatches(find_machine(name, tmp_path), device, found))

    assert problems("8xh100") == problems("h100", found=3) == []
    assert problems("8xh100", found=7) == ["the driver lists 7 devices, and 8xh100 has 8"]
    assert problems("a100-40", device=replace(H100, name="NVIDIA A100-SXM4-80GB")) == [
        "the device has 80 GiB, and a100-40 40 GiB"
    ]
    assert "describes NVIDIA H200" in problems("h200")[0]


def test_each_benchmark_gets_its_own_peak_and_a_mirror_is_natural_on_unified_memory(tmp_path):
    def fitted(machine, allocation="device"):
        found = find_machine(machine, tmp_path)
        return {b.name: informed(found, b, 8, allocation) for b in built_in(H100)}

    node = fitted("8xh100")
    names = ["kernel.fma", "kernel.bandwidth", "transfer.to-host", "memory.copy", "launch.empty"]
    assert [node[name].peak for name in names] == [66.9e12, 3350e9, 63e9, 450e9, None]
    assert set(node["memory.mirror"].ceilings) == {"system_slope", "rss_slope", "drm_slope"}
    assert not fitted("apple-m4")["memory.mirror"].ceilings
    assert not fitted("h100", "host")["memory.mirror"].ceilings


def test_a_file_name_may_end_in_capitals(tmp_path):
    (tmp_path / "OURS.YAML").write_text(OWN % "1GiB")
    assert find_machine("OURS.YAML", tmp_path).title == "Ours"


@pytest.mark.parametrize("peak", ["1979TFLOP/s", "1979 TFLOPS", "1.979 PFLOPs", "1.979PFLOP/s"])
def test_a_peak_may_be_written_as_data_sheets_do(tmp_path, peak):
    write(tmp_path, f"version: 1\ntitle: Ours\nlike: a100-80\nmatrix: {{fp8: {peak}}}", "ours")
    assert find_machine("ours", tmp_path).matrix["fp8"].value == pytest.approx(1979e12)
