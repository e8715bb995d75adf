"""The scrubber keeps secrets out of all that perfgate stores or prints.

`names` and `patterns` recognise a secret, `text` hides it, `digests` lets hidden text still be
compared, and `records` applies all that to a whole run, verdict or journal entry.
"""
