version: 1
title: NVIDIA B200 180 GB
device_names: [" B200"]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 183359MiB, source: "nvidia-smi's total, as collected by the InferCrane project"}
    bandwidth: 7700GB/s  # unverified
links:
  - between: [host, hbm]
    via: PCIe 5 x16
    bandwidth: {value: 63GB/s, source: "16 lanes at 32 GT/s, coded 128b/130b"}
fp32: 75TFLOP/s  # unverified
matrix:  # dense, without sparsity
  bf16: {value: 2250TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 2250TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 1125TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp8: {value: 4500TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
