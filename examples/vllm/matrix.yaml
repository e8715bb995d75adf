# Compares two releases of vLLM, each with its own PyTorch, on one GPU.
# This recipe has met only recorded output, which was written from the source of vLLM.
# Make the two environments, and correct their paths. Each side runs its own bin/vllm.
version: 1

stacks:
  old: {python: /opt/vllm-old/bin/python, pass_env: [HF_HOME, HF_HUB_OFFLINE]}
  new: {python: /opt/vllm-new/bin/python, pass_env: [HF_HOME, HF_HUB_OFFLINE]}

skus:
  app: {baseline: old, candidate: new, suites: []}

benchmarks:
  vllm:
    # With dummy weights it reads only the model's configuration and tokenizer, from this folder.
    command: >-
      vllm bench throughput --model /models/llama-3.1-8b --load-format dummy
      --input-len 1024 --output-len 256 --num-prompts 200 --seed 0
    read: results
    timeout: 15min  # The first run of each side compiles the model.

policy: {budget: 90min}
