"""Whole stand-in GPU nodes: their /sys, /dev and /proc files, their drivers and their NVML.

A command enters a node through a mount namespace of its own, so perfgate needs no switch for it.
The cards have one compute unit and 64 MiB, so that eight fit into a small machine.
"""

import shlex
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tests.support import shim

LIBRARIES = next(Path("/usr/lib").glob("*-linux-gnu"), Path("/usr/lib64"))
GKE = Path("/usr/local/nvidia/lib64")
NVIDIA, AMD, INTEL = "NVIDIA Corporation", "Advanced Micro Devices, Inc.", "Intel(R) Corporation"
# These are microseconds. NVIDIA's forums give 0.5 s for one GPU and about 1 s for each other.
PUBLISHED_START = {"START_US": 500_000, "START_US_EACH": 1_000_000}
NO_PERSISTENCE = {"START_US": 6_500_000, "PERSISTENCE": 0}
SLEEPING = {"KERNEL_US": 500, "COPY_US": 300, "COPY_US_A_MIB": 100, "BUILD_US": 20_000}
HEALTHY_H100 = {
    "SM_CLOCK": 1980, "MEM_CLOCK": 2619, "MAX_CLOCK": 1980, "TEMP": 34, "SLOWDOWN_TEMP": 89,
    "FIELD82": 41, "MEMORY_MAX": 95, "POWER": 72000, "LIMIT": 700000, "DEFAULT": 700000,
    "REASONS": 0, "CORRECTED": 0, "UNCORRECTED": 0, "REMAPPED": 0, "USED": 0, "UTILISATION": 0,
    "LANES": 16, "MAX_LANES": 16, "RX": 0, "TX": 0, "FABRIC": 3, "PERSISTENCE": 1, "EXCLUSIVE": 0,
    "ARCH": 9, "FIELD91": 18, "FIELD230": 0,
}  # fmt: skip


@dataclass(frozen=True)
class Driver:
    """A release of a vendor's user space. Its settings are compiled in, so a copy has them too."""

    vendor: str
    version: str
    settings: dict = field(default_factory=dict)

    def having(self, **settings):
        return replace(self, settings=self.settings | settings)


def _nvidia(version, cuda):
    names = {"NAME": "NVIDIA H100 80GB HBM3", "PLATFORM": "NVIDIA CUDA"}
    return Driver(NVIDIA, version, names | {"CUDA": cuda, "RELEASE": version.partition(".")[0]})


R550, R580 = _nvidia("550.54.14", 12040), _nvidia("580.65.06", 13000)
_ROCM = {"NAME": "gfx942:sramecc+:xnack-", "PLATFORM": "AMD Accelerated Parallel Processing"}
ROCM_6, ROCM_7 = Driver(AMD, "3635.0 (HSA1.1,LC)", _ROCM), Driver(AMD, "3581.0 (HSA1.1,LC)", _ROCM)
_UNNAMED = {"NAME": "Intel(R) Graphics [0xe223]", "PLATFORM": "Intel(R) OpenCL Graphics"}
_NAMED = {
    "NAME": "Intel(R) Arc(TM) Pro B70 Graphics",
    "PLATFORM": "Intel(R) OpenCL Graphics (discrete)",
}
NEO_UNNAMED = Driver(INTEL, "26.14.37833", _UNNAMED | {"BUILD": 37833})
NEO_NAMED = Driver(INTEL, "26.18.38308", _NAMED | {"BUILD": 38308})


@dataclass(frozen=True)
class Hardware:
    ids: tuple  # These are the PCI vendor, device and class.
    module: str
    addresses: tuple


_HGX_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
H100 = Hardware(("10de", "2330", "030200"), "nvidia", tuple(f"0000:{b}:00.0" for b in _HGX_BUSES))
# Some clouds put each card into a PCI domain of its own, at the same bus and slot.
MI300X = Hardware(
    ("1002", "74a1", "120000"), "amdgpu", tuple(f"000{n}:00:00.0" for n in range(2, 10))
)
B70 = Hardware(("8086", "e223", "030000"), "xe", ("0000:03:00.0", "0000:08:00.0"))

# The real /sys and /dev stay reachable as far as Python and the C library need them.
_ENTER = """\
set -e
for kept in sys/devices/system sys/fs sys/kernel dev/shm; do mount --rbind /$kept {root}/$kept; done
for kept in null zero urandom; do mount --bind /dev/$kept {root}/dev/$kept; done
for top in etc {overlaid}; do mount -t overlay -o lowerdir={root}/$top:/$top overlay /$top; done
[ ! -d /proc/driver ] || mount --bind {root}/proc/driver /proc/driver
mount --rbind {root}/sys /sys
mount --rbind {root}/dev /dev
"""


@cache
def can_enter():
    overlay = "mount -t overlay -o lowerdir=/usr:/etc overlay /etc"
    tried = subprocess.run(["sh", "-c", f"unshare -rm {overlay}"], capture_output=True)
    return tried.returncode == 0 and bool(shutil.which("cc"))


class Node:
    """A node in a folder. `held` lists the cards whose device files this job was given."""

    def __init__(self, root, hardware, driver, cards=None, held=None, container=False, **settings):
        self.root, self.hardware, self.container = root, hardware, container
        self.addresses = hardware.addresses[:cards]
        self.settings = {"CARDS": "g" * len(self.addresses), "PCI": ",".join(self.addresses)}
        self.settings |= {"CAPACITY": 2**26} | SLEEPING | HEALTHY_H100
        held = range(len(self.addresses)) if held is None else held
        self.set(HELD="".join(map(str, held)), **settings)
        for folder in (
            "sys/devices/system",
            "sys/fs",
            "sys/kernel",
            "dev/shm",
            "proc/driver",
            "etc",
        ):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for file in (
            "null",
            "zero",
            "urandom",
            "stand-in/starts",
            "stand-in/xids",
            "stand-in/kmsg",
        ):
            self.write(f"dev/{file}", "")
        (root / "dev/kmsg").symlink_to("stand-in/kmsg")
        (root / "dev/fd").symlink_to("/proc/self/fd")
        for number, address in enumerate(self.addresses):
            self._plug(number, address, is_held=number in held)
        self.install(driver)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(str(text))

    def set(self, **settings):
        self.settings |= settings
        self.write("dev/stand-in/next", "".join(f"{k}={v}\n" for k, v in self.settings.items()))
        (self.root / "dev/stand-in/next").replace(self.root / "dev/stand-in/node")

    def _plug(self, number, address, is_held):
        card, module = f"sys/bus/pci/devices/{address}", self.hardware.module
        files = dict(
            zip(("vendor", "device", "class"), (f"0x{i}" for i in self.hardware.ids), strict=True)
        )
        files |= {"numa_node": number // 4, "local_cpulist": "0-55" if number < 4 else "56-111"}
        for kind in ("current", "max"):
            files |= {f"{kind}_link_speed": "32.0 GT/s PCIe", f"{kind}_link_width": 16}
        if module == "nvidia":
            self.write(
                f"proc/driver/nvidia/gpus/{address}/information", f"Device Minor: \t {number}"
            )
            device_files = ["nvidiactl", f"nvidia{number}"]
        else:
            files[f"drm/renderD{128 + number}/dev"] = f"226:{128 + number}"
            files |= {"hwmon/hwmon0/temp2_input": 41000, "hwmon/hwmon0/temp2_crit": 100000}
            device_files = [f"dri/renderD{128 + number}"]
        if module == "amdgpu":
            files |= {"ras/aca_umc": "ue: 0\nce: 0\nde: 0", "mem_info_vram_used": 297_000_000}
            device_files.append("kfd")
            # KFD lists the two CPUs first.
            properties = f"simd_count 1216\nlocation_id 0\ndomain {int(address[:4], 16)}\n"
            topology = f"sys/class/kfd/kfd/topology/nodes/{number + 2}/properties"
            self.write(topology, f"{properties}drm_render_minor {128 + number}\n")
        for name, text in files.items():
            self.write(f"{card}/{name}", text)
        (self.root / card / "driver").symlink_to(f"../../drivers/{module}")
        (self.root / "sys/bus/pci/drivers" / module).mkdir(parents=True, exist_ok=True)
        for name in device_files if is_held else ():
            self.write(f"dev/{name}", "")

    def install(self, driver):
        """Replaces the driver where its vendor's packages put it, and loads its module."""
        for top in ("usr", "opt"):
            shutil.rmtree(self.root / top, ignore_errors=True)
        settings = driver.settings | {"VENDOR": driver.vendor, "VERSION": driver.version}
        folder = self.root / (GKE if self.container else LIBRARIES).relative_to("/")
        folder.mkdir(parents=True)
        if driver.vendor == NVIDIA:
            shim.build_cuda(folder, driver.version, settings)
            shim.build_nvml(folder)
            library = shim.build_opencl(folder / "libnvidia-opencl.so.1", settings).name
            self.write("sys/module/nvidia/version", driver.version)
            self.set(MODULE=driver.version)
        elif driver.vendor == AMD:
            library = "/opt/rocm/lib/libamdocl64.so"
        else:
            library = f"{LIBRARIES}/intel-opencl/libigdrcl.so"
            shim.build_level_zero(folder, settings)
        if driver.vendor != NVIDIA:
            (self.root / library[1:]).parent.mkdir(parents=True)
            shim.build_opencl(self.root / library[1:], settings)
            self.write(f"sys/module/{self.hardware.module}/srcversion", "0123456789ABCDEF")
        if not self.container:
            self.write("etc/OpenCL/vendors/vendor.icd", f"{library}\n")

    @property
    def mounts(self):
        """The shell script that turns a new mount namespace into this node."""
        tops = (LIBRARIES, Path("/usr/local"), Path("/opt"))
        overlaid = [
            top.relative_to("/") for top in tops if (self.root / top.relative_to("/")).exists()
        ]
        return _ENTER.format(
            root=shlex.quote(str(self.root)), overlaid=" ".join(map(str, overlaid))
        )

    @property
    def launcher(self):
        """A command that the command to run on the node is appended to."""
        return ["unshare", "-rm", "sh", "-c", f'{self.mounts}exec "$@"', "sh"]

    def starts(self):
        """A line for each start of a driver since the last call."""
        lines = (self.root / "dev/stand-in/starts").read_text().splitlines()
        self.write("dev/stand-in/starts", "")
        return lines
