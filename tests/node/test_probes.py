from dataclasses import replace

import pytest

from perfgate.model.fingerprint import Device
from perfgate.node.benchmarks import gauges
from perfgate.node.benchmarks.sizes import Sizes
from perfgate.node.probes import drm, libraries, memory
from perfgate.node.probes.memory import Room
from perfgate.node.probes.tenants import other_tenants
from tests.conftest import SHARED, with_samples

KIB, MIB, GIB = 2**10, 2**20, 2**30
CARD = Device("B70", "gpu", "Intel", "", "", None, 256, pci="0000:03:00.0")
MEMINFO = f"MemTotal:  {64 * MIB} kB\nMemFree: 1 kB\nMemAvailable:   {48 * MIB} kB\n"


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return root


def open_card(root, process, descriptor, card, client, **regions):
    lines = [f"drm-pdev:\t{card}", f"drm-client-id:\t{client}"]
    lines += [f"drm-resident-{region}:\t{size}" for region, size in regions.items()]
    tree(root, {f"proc/{process}/fdinfo/{descriptor}": "\n".join(lines)})
    (root / f"proc/{process}/fd").mkdir(exist_ok=True)
    (root / f"proc/{process}/fd/{descriptor}").symlink_to("/dev/dri/renderD128")


@with_samples
@pytest.mark.parametrize(
    ("file", "card", "host", "device"),
    [
        ("amdgpu_idle.txt", "0000:0c:00.0", 2 * MIB, 12 * KIB),
        ("i915.txt", "0000:00:02.0", 8 * MIB, 4 * MIB),
        ("xe.txt", "0000:03:00.0", None, GIB),
    ],
)
def test_real_fdinfo_files(file, card, host, device):
    client = drm.parse_client((SHARED / "samples/fdinfo" / file).read_text())
    assert (client.card, client.host, client.device) == (card, host, device)


def test_a_region_counts_once_and_cycles_are_not_memory():
    client = drm.parse_client(
        "drm-client-id: 1\ndrm-total-gtt: 9 MiB\ndrm-resident-gtt: 3 MiB\ndrm-memory-gtt: \t3 MiB\n"
        "drm-total-system: 4096\ndrm-total-cycles-rcs: 7655183225\ndrm-shared-vram0: 1 GiB\n"
    )
    assert (client.host, client.device) == (3 * MIB + 4096, None)


def test_host_memory_is_summed_over_cards_and_each_client_counts_once(tmp_path):
    for descriptor in (3, 4):
        open_card(tmp_path, "self", descriptor, CARD.pci, 7, gtt="8 MiB", vram0="4 GiB")
    open_card(tmp_path, "self", 5, "0000:07:00.0", 7, gtt="4 GiB", vram0="1 MiB")
    assert drm.held(CARD, tmp_path) == {"drm": 4 * GIB + 8 * MIB, "device": 4 * GIB}


def test_a_missing_signal_is_absent_and_not_zero(tmp_path):
    probes = (drm.held, memory.resident, memory.system)
    assert [probe(CARD, tmp_path) for probe in probes] == [{}, {}, {}]


def test_free_pages_on_the_cores_own_lists_are_not_in_use(tmp_path):
    zones = "  pagesets\n    cpu: 0\n              count:    100\n              high: 9\n" * 2
    tree(tmp_path, {"proc/meminfo": MEMINFO, "proc/zoneinfo": zones})
    assert memory.system(CARD, tmp_path) == {"system": 16 * GIB - 200 * memory.mmap.PAGESIZE}


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({}, Room(64 * GIB, 48 * GIB)),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/step/memory.max": "max",
                "sys/fs/cgroup/job/memory.max": 8 * GIB,
                "sys/fs/cgroup/job/memory.current": 3 * GIB,
                "sys/fs/cgroup/job/memory.stat": f"anon 1\ninactive_file {GIB}\n",
            },
            Room(8 * GIB, 6 * GIB),
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/not-mounted-here",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": 2 * GIB,
                "sys/fs/cgroup/memory/memory.usage_in_bytes": GIB,
            },
            Room(2 * GIB, GIB),
        ),
    ],
)
def test_room_is_within_every_cgroups_limit(tmp_path, files, room):
    assert memory.room(tree(tmp_path, {"proc/meminfo": MEMINFO} | files)) == room


@pytest.mark.parametrize("available", [512 * MIB, 3 * GIB, 48 * GIB, 2000 * GIB])
def test_the_suite_is_sized_to_fit_the_host_even_under_a_mirror(available):
    card = replace(CARD, limits={"global_mem_size": 80 * GIB, "max_mem_alloc_size": 20 * GIB})
    sizes = Sizes(card, Room(2 * available, available))
    assert 8 * 10 * sizes.unit <= available
    assert available / 4 <= sizes.ceiling <= available / 3 or sizes.ceiling == 64 * GIB


def test_an_allocation_that_could_exhaust_the_host_is_refused(monkeypatch):
    monkeypatch.setattr(gauges, "room", lambda: Room(64 * GIB, GIB))
    gauges.require_room(256 * MIB)
    with pytest.raises(gauges.MemoryShort, match="could take 2 GiB of the host, which has 1 GiB"):
        gauges.require_room(256 * MIB, cost=8)


def test_other_tenants_by_fdinfo_and_by_the_cards_own_count(tmp_path):
    open_card(tmp_path, 40, 3, "0000:07:00.0", 1, vram0="9 GiB")
    open_card(tmp_path, 41, 3, CARD.pci, 2, vram0="100 MiB")
    assert other_tenants(CARD, None, tmp_path) is None
    open_card(tmp_path, 42, 3, CARD.pci, 3, vram0="1948 MiB")
    assert other_tenants(CARD, None, tmp_path) == "process 42 and others hold 2 GiB of the device"
    assert other_tenants(CARD, {"memory_used": 5 * GIB}, tmp_path).startswith(
        "other processes hold 5 GiB"
    )


def test_a_library_stays_the_same_when_another_install_links_it(tmp_path):
    (library := tmp_path / "libgpu.so").write_text("old")
    before = libraries.identity(str(library))
    (tmp_path / "linked").hardlink_to(library)
    assert libraries.identity(str(library)) == before
    (tmp_path / "new").write_text("new")
    (tmp_path / "new").replace(library)
    assert libraries.identity(str(library)) != before
