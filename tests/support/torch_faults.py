"""Plants a fault in a real torch. A stack gets it as `sitecustomize`, by `planted`.

FAULT is `slow` or `flip`, and strikes the products of square matrices in bf16. `slow` adds the
share FAULT_AMOUNT to the time of each, and `flip` flips the lowest bit of one value in that share.
"""

import os
import shutil
import time
from random import random


def planted(folder, fault, amount):
    """Returns the `env` of a stack that has the fault."""
    folder.mkdir(exist_ok=True)
    shutil.copy(__file__, folder / "sitecustomize.py")
    return {"PYTHONPATH": str(folder), "FAULT": fault, "FAULT_AMOUNT": str(amount)}


def _plant(fault, amount):
    import torch

    matmul = torch.matmul

    def faulty(a, b):
        start = time.perf_counter()
        product = matmul(a, b)
        if a.dtype is torch.bfloat16 and a.shape == b.shape:
            end = start + (time.perf_counter() - start) * (1 + amount)
            while fault == "slow" and time.perf_counter() < end:
                pass
            if fault == "flip" and random() < amount:
                product.view(torch.int16).view(-1)[int(random() * product.numel())] ^= 1
        return product

    torch.matmul = faulty


if __name__ == "sitecustomize":
    _plant(os.environ["FAULT"], float(os.environ["FAULT_AMOUNT"]))
