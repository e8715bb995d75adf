version: 1
title: NVIDIA H200 SXM 141 GB
device_names: [" H200"]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 143771MiB, source: "nvidia-smi's total, as collected by the InferCrane project"}
    bandwidth: {value: 4800GB/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
links:
  - between: [host, hbm]
    via: PCIe 5 x16
    bandwidth: {value: 63GB/s, source: "16 lanes at 32 GT/s, coded 128b/130b"}
fp32: 67TFLOP/s  # unverified
matrix:  # dense, without sparsity
  bf16: {value: 989TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 989TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 494.5TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp8: {value: 1979TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
