"""Builds the shipped SPIR-V, for every set of options that the catalog can choose.

    uv run python scripts/build_spirv.py [opencl] [vulkan]

Both need spirv-val. OpenCL's needs clang and llvm-spirv of LLVM 15, and Vulkan's glslangValidator
(Debian: spirv-tools, clang-15, llvm-spirv-15 and glslang-tools).
"""

import subprocess
import sys
from dataclasses import replace
from itertools import product

from perfgate.node.backends import shaders
from perfgate.node.benchmarks.catalog import ANY_DEVICE, built_in
from perfgate.node.sources import SHIPPED_SALT, salted, spirv_path, unsalted

CLANG = "clang-15 -c -x cl -cl-std=CL1.2 -target spir64 -emit-llvm -Xclang -no-opaque-pointers"
# Optimising is left to the driver under test. -O0 would forbid it.
CLANG += " -O2 -Xclang -disable-llvm-passes"
# The lowest version, which every Level Zero driver takes.
TRANSLATOR = "llvm-spirv-15 --spirv-max-version=1.0 -o -"


def programs():
    """Each source with its options."""
    found = set()
    for kind, group in product(("cpu", "gpu"), (64, 128, 256)):
        device = replace(ANY_DEVICE, type=kind, limits={"max_work_group_size": group})
        for benchmark in built_in(device):
            source = benchmark.source
            if source:
                found.add(
                    (
                        salted(source, SHIPPED_SALT) if "SALT" in source else source,
                        benchmark.options,
                    )
                )
    return found


def vulkan_programs():
    return {(shaders.glsl_of(unsalted(source)[0]), options) for source, options in programs()}


def piped(command, content):
    argv = [*command.split(), "-"]
    return subprocess.run(argv, input=content, stdout=subprocess.PIPE, check=True).stdout


def compiled(source, options):
    return piped(TRANSLATOR, piped(f"{CLANG} {options} -o -", source.encode()))


def write(modules):
    folder = next(iter(modules)).parent
    folder.mkdir(exist_ok=True)
    for stale in set(folder.glob("*.spv")) - set(modules):
        stale.unlink()
    for path, module in modules.items():
        piped("spirv-val", module)
        path.write_bytes(module)


def main():
    apis = sys.argv[1:] or ["opencl", "vulkan"]
    if "opencl" in apis:
        write({spirv_path(*program): compiled(*program) for program in programs()})
    if "vulkan" in apis:
        write({shaders.shipped_path(*one): shaders.compiled(*one) for one in vulkan_programs()})


if __name__ == "__main__":
    main()
