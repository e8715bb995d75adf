# Compares the copies of two user-space CUDA drivers, such as two cuda-compat packages.
# This recipe has met only recorded output, which was written from the source of nvbandwidth.
# Put nvbandwidth on the PATH, and correct the two library folders.
version: 1

stacks:
  old: {env: {LD_LIBRARY_PATH: /usr/local/cuda-12.8/compat}}
  new: {env: {LD_LIBRARY_PATH: /usr/local/cuda-12.9/compat}}

skus:
  app: {baseline: old, candidate: new, suites: []}

benchmarks:
  nvbandwidth:
    # A node with one GPU waives the last test.
    command: >-
      nvbandwidth --json
      -t host_to_device_memcpy_ce device_to_host_memcpy_ce device_to_device_memcpy_read_ce
    read: results
    timeout: 2min

policy: {budget: 30min}
