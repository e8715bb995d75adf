# A Vulkan program under two releases of Mesa's CPU driver. It needs a C compiler, and no GPU.
version: 1
stacks:
  old: {conda: [mesalib=26.2.1, libvulkan-headers, glslang]}
  new: {conda: [mesalib=26.2.3, libvulkan-headers, glslang]}
skus:
  app: {baseline: old, candidate: new, suites: []}
benchmarks:
  waves:
    build: sh build.sh {prefix}
    command: ./dispatch waves.spv 1024
    read: {dispatch: {pattern: 'median ([\d.]+) us', unit: us}}
policy: {tolerance: 15%, budget: 3min}
