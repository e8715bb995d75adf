"""A backend is the only code that calls a driver. It runs inside a worker."""
