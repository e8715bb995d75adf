"""This module finds or installs the compiler for GLSL. Both sides get the same one."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from perfgate.measure.stacks import cache
from perfgate.model.benchmark import Benchmark
from perfgate.model.plan import Stack
from perfgate.node.shaders import COMPILER, needs_compiler
from perfgate.progress import Progress

_GLSLANG = Stack("glslang", conda=("glslang",))


@contextmanager
def with_tools(
    stacks: Sequence[Stack], benchmarks: Sequence[Benchmark], progress: Progress
) -> Iterator[Sequence[Stack]]:
    """Gives the stacks, with the compiler on their workers' PATH if a shader needs it."""
    takes_glsl = any("vulkan" in (one.backend, one.fallback) for one in stacks)
    is_needed = takes_glsl and any(needs_compiler(one.source, one.options) for one in benchmarks)
    if not is_needed or shutil.which(COMPILER):
        yield stacks
        return
    with cache.use(_GLSLANG, progress) as installed:
        assert installed
        yield [replace(stack, tools=str(installed.prefix / "bin")) for stack in stacks]
