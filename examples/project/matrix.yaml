# A project that gates its own code: `perfgate gate --against HEAD~1`.
version: 1

stacks:
  pocl: {conda: [pocl-cpu=7.1]}

skus:
  cpu: {device: {type: cpu}, candidate: pocl}

benchmarks:
  root:
    source: root.cl
    kernel: root
    sweep: {n: [65536, 1048576]}
    global: [n]
    args:
      - {buffer: float32, count: n, low: 1, high: 100}
      - {buffer: float32, count: n, fill: 0, output: true}
    check: {reference: roots.py:reference, rtol: 1e-5}
  round-trip:
    python: roots.py:round_trip
  tool:
    command: "{python} roots.py"
    read:
      launch: {pattern: 'took ([\d.]+) ms', unit: ms}
  suite:
    pytest: test_speed.py

policy:
  tolerance: 40%      # for shared CI runners; a dedicated node holds 5%
  budget: 5min
  benchmarks: {"*": {metrics: [median]}}
