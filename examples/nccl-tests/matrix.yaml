# Compares two releases of NCCL on one node with eight GPUs.
# This recipe has met only recorded output, which was written from the source of nccl-tests.
# Build nccl-tests, put its build folder on the PATH, and correct the two library folders.
version: 1

stacks:
  old: {env: {LD_LIBRARY_PATH: /opt/nccl-old/lib}}
  new: {env: {LD_LIBRARY_PATH: /opt/nccl-new/lib}}

skus:
  app: {baseline: old, candidate: new, suites: []}

benchmarks:
  nccl:
    sweep: {collective: [all_reduce, all_gather]}
    # -c 1 checks each result. The sizes are 1 MiB, 32 MiB and 1 GiB.
    command: "{collective}_perf -b 1M -e 1G -f 32 -g 8 -c 1"
    read: results
    timeout: 2min

policy: {budget: 30min}
