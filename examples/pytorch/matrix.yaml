# Compares two releases of PyTorch, each with its own cuBLAS, on a matrix product in bf16.
# This recipe has met only recorded output, and its script has not run on a GPU.
# Make the two environments, each with torch and numpy, and correct their paths.
version: 1

stacks:
  old: {python: /opt/torch-old/bin/python}
  new: {python: /opt/torch-new/bin/python}

skus:
  app: {baseline: old, candidate: new, suites: []}

benchmarks:
  matmul:
    sweep: {n: [1024, 8192]}
    command: "{python} matmul.py --size {n}"
    read:
      bf16: {pattern: '^bf16 ([\d.]+) TFLOP/s$', unit: TFLOP/s}
    timeout: 2min

policy: {budget: 30min}
