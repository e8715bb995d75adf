"""The ledger is the folder of kept results: one record for each gate, canary and bisect."""
