"""All that touches a driver or reads the machine: the worker, backends, benchmarks and probes."""
