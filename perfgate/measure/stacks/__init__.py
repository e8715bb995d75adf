"""Driver stacks: installed into a cache, and turned into a worker's command line."""
