"""The exit codes that `git bisect run` understands."""

GOOD, BAD, SKIP, ABORT = 0, 1, 125, 128
