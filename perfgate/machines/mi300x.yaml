version: 1
title: AMD Instinct MI300X 192 GB
device_names: [MI300X, gfx942]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 196592MiB, source: "PyTorch's total, as collected by the InferCrane project"}
    bandwidth: {value: 5300GB/s, source: "ROCm documentation, AMD Instinct MI300 series microarchitecture"}
links:
  - between: [host, hbm]
    via: PCIe 5 x16
    bandwidth: {value: 63GB/s, source: "16 lanes at 32 GT/s, coded 128b/130b"}
fp32: {value: 163.4TFLOP/s, source: "ROCm documentation, AMD Instinct MI300 series microarchitecture"}
matrix:  # dense, without sparsity
  bf16: {value: 1300TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 1300TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 653.7TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp8: {value: 2600TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
