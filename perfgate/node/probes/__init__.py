"""A probe reads what the operating system says about the host, a card or the worker."""
