version: 1
stacks:
  old: {conda: [llama.cpp=8646=cpu*]}
  new: {conda: [llama.cpp=9222=cpu*]}
skus:
  app: {baseline: old, candidate: new, suites: []}
benchmarks:
  llama: {build: "{python} model.py", command: llama-bench -m model.gguf -p 64 -n 32 -o jsonl, read: results}
policy: {tolerance: 15%, budget: 5min}
