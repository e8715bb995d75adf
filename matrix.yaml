# yaml-language-server: $schema=matrix.schema.json
version: 1

# Real drivers that need no GPU. perfgate installs each on first use.
stacks:
  intel-2023.2: {pip: [intel-opencl-rt==2023.2.4]}
  intel-2024.2: {pip: [intel-opencl-rt==2024.2.2]}
  intel-2025.0: {pip: [intel-opencl-rt==2025.0.0]}
  intel-2026.1.0: {pip: [intel-opencl-rt==2026.1.0]}
  intel-2026.1.1: {pip: [intel-opencl-rt==2026.1.1]}
  sycl-2026.1.0: {backend: sycl, pip: [dpctl==0.22.1, intel-sycl-rt==2026.1.0, intel-opencl-rt==2026.1.0]}
  sycl-2026.1.1: {backend: sycl, pip: [dpctl==0.22.1, intel-sycl-rt==2026.1.1, intel-opencl-rt==2026.1.1]}
  pocl-5.0: {conda: [pocl-cpu=5.0]}
  pocl-6.0: {conda: [pocl-cpu=6.0]}
  pocl-7.1: {conda: [pocl-cpu=7.1]}

# `perfgate gate` compares two releases that are equally fast. This finds one good and two bad ones:
#   perfgate gate --baseline intel-2023.2 --candidate intel-2024.2 --candidate intel-2025.0 --candidate intel-2026.1.1 -k kernel.stream-int
skus:
  cpu:
    when: {os: linux, arch: x86_64}
    device: {type: cpu}
    requires: [cl_khr_fp64]
    opencl_c: "1.2"
    baseline: intel-2026.1.0
    candidate: intel-2026.1.1
    policy: &laptop
      on_inconclusive: warn   # this runs on anyone's laptop; a fleet keeps the default, fail
  cpu-elsewhere:
    when: {not: {os: linux, arch: x86_64}}
    device: {type: cpu}
    baseline: pocl-5.0
    candidate: pocl-6.0
    policy: *laptop

policy: {tolerance: 5%, p99_tolerance: 25%, false_alarm: 1%, budget: 90s}

waivers:
  - {sku: cpu-elsewhere, capability: cl_khr_spir, expires: 2030-12-31, reason: no benchmark here loads SPIR}
  - {sku: cpu-elsewhere, capability: cl_pocl_*, expires: 2030-12-31, reason: no benchmark here uses PoCL's own extensions}
