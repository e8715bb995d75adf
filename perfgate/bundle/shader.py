"""This module gives a Vulkan reproducer its shader, with all that a dispatch of it needs."""

import hashlib
from dataclasses import dataclass

from perfgate.measure.tools import shader_tools
from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import Device
from perfgate.node.backends.base import BuildError
from perfgate.node.backends.shaders import needs_compiler, spirv_of
from perfgate.node.backends.spirv import EntryPoint, Interface, Size, group_counts, interface_of
from perfgate.progress import Progress

_UNIFORM_BUFFER, _STORAGE_BUFFER = 6, 7  # These are values of VkDescriptorType.


@dataclass(frozen=True)
class Shader:
    """A module's entry point, as a benchmark dispatches it."""

    spirv: bytes
    interface: Interface
    name: str
    size: Size
    groups: Size

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.spirv).hexdigest()

    @property
    def entry(self) -> EntryPoint:
        return self.interface.entries[self.name]

    @property
    def descriptors(self) -> dict[int, int]:
        bindings = self.interface.bindings.items()
        return {n: _UNIFORM_BUFFER if is_uniform else _STORAGE_BUFFER for n, is_uniform in bindings}


def shader_of(benchmark: Benchmark, device: Device, kept: bytes | None) -> Shader | None:
    """`kept` is the module that the gate compiled. A shader that does not fit gives None."""
    source, options, params = benchmark.source, benchmark.options, benchmark.params
    try:
        if kept and needs_compiler(source, options):
            spirv = kept
        else:
            with shader_tools(["vulkan"], [benchmark], Progress()) as tools:
                spirv = spirv_of(source, options, tools)
        interface = interface_of(spirv)
        name = interface.entry_named(params.get("kernel", ""))
        entry, most = interface.entries[name], device.limits.get("max_work_group_size", 256)
        grid = params.get("global", entry.size)
        size = entry.group_size(grid, params.get("local"), most)
        return Shader(spirv, interface, name, size, group_counts(grid, size))
    except BuildError:
        return None
