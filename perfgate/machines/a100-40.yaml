version: 1
title: NVIDIA A100 40 GB
device_names: [A100]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 40960MiB, source: "nvidia-smi's total, as collected by the InferCrane project"}
    bandwidth: 1555GB/s  # unverified
links:
  - between: [host, hbm]
    via: PCIe 4 x16
    bandwidth: {value: 31.5GB/s, source: "16 lanes at 16 GT/s, coded 128b/130b"}
fp32: 19.5TFLOP/s  # unverified
matrix:  # dense, without sparsity
  bf16: {value: 312TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 312TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 156TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
