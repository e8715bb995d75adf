version: 1
title: NVIDIA H100 SXM 80 GB
device_names: ["H100 80GB HBM3", "H100*SXM"]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 81559MiB, source: "nvidia-smi's total, as collected by the InferCrane project"}
    bandwidth: {value: 3350GB/s, source: "https://glennklockwood.com/garden/processors/h100"}
links:
  - between: [host, hbm]
    via: PCIe 5 x16
    bandwidth: {value: 63GB/s, source: "16 lanes at 32 GT/s, coded 128b/130b"}
fp32: {value: 66.9TFLOP/s, source: "https://glennklockwood.com/garden/processors/h100"}
matrix:  # dense, without sparsity
  bf16: {value: 989TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 989TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 494.5TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp8: {value: 1979TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
