#!/bin/sh
# Usage: sh build.sh PREFIX, where PREFIX has Vulkan's headers and loader, and glslang.
set -eu
"$1/bin/glslangValidator" --quiet -V waves.comp -o waves.spv
cc -O2 dispatch.c -I"$1/include" -L"$1/lib" -lvulkan -o dispatch
