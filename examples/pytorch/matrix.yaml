# Compares two releases of PyTorch on the CPU. docs/benchmarks.md shows the same for a GPU.
version: 1
stacks:
  torch-2.8: {backend: torch, conda: [python=3.12, pytorch-cpu=2.8.0]}
  torch-2.9: {backend: torch, conda: [python=3.12, pytorch-cpu=2.9.1]}
skus:
  cpu: {device: {type: cpu}, baseline: torch-2.8, candidate: torch-2.9, suites: [ai]}
