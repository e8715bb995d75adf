"""Other nodes: sends them jobs, and changes their stacks through the operator's hooks."""
