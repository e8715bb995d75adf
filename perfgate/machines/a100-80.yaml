version: 1
title: NVIDIA A100 SXM 80 GB
device_names: [A100]
spaces:
  hbm:
    kind: discrete
    capacity: {value: 81920MiB, source: "nvidia-smi's total, in the test data of influxdata/telegraf"}
    bandwidth: {value: 2039GB/s, source: "deviceQuery's 5,120 bits at 1,593 MHz, double data rate"}
links:
  - between: [host, hbm]
    via: PCIe 4 x16
    bandwidth: {value: 31.5GB/s, source: "16 lanes at 16 GT/s, coded 128b/130b"}
fp32: {value: 19.5TFLOP/s, source: "deviceQuery's 6,912 cores at 1,410 MHz, two FLOPs a clock"}
matrix:  # dense, without sparsity
  bf16: {value: 312TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  fp16: {value: 312TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
  tf32: {value: 156TFLOP/s, source: "https://github.com/stas00/ml-engineering, compute/accelerator"}
