"""Plants a fault in a real torch. A stack gets it as `sitecustomize`, by `planted`.

FAULT is `slow` or `flip`, and strikes the products of square matrices in bf16. `slow` adds the
share FAULT_AMOUNT to the time of each, and `flip` flips the lowest bit of one value in that share.

These strike the all-reduce of rank 1: `slow-rank` adds that share to each call, `wrong-rank`
spoils a value, `odd-rank` flips its lowest bit, `dead-rank` crashes and `hung-rank` never begins.
All but the first wait for that many calls.
"""

import os
import shutil
import signal
import time
from itertools import count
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


def _plant_in_rank(fault, amount):
    from torch import distributed, int32

    all_reduce, calls = distributed.all_reduce, count()

    def faulty(tensor):
        is_due, start = next(calls) >= amount, time.perf_counter()
        if is_due and fault == "dead-rank":
            os.kill(os.getpid(), signal.SIGSEGV)
        while is_due and fault == "hung-rank":
            time.sleep(1)
        all_reduce(tensor)
        if is_due and fault == "wrong-rank":
            tensor.view(-1)[-1] += 1
        if is_due and fault == "odd-rank" and tensor.is_floating_point():
            tensor.view(int32).view(-1)[-1] ^= 1
        end = start + (time.perf_counter() - start) * (1 + amount)
        while fault == "slow-rank" and time.perf_counter() < end:
            pass

    distributed.all_reduce = faulty


if __name__ == "sitecustomize":
    FAULT, AMOUNT = os.environ["FAULT"], float(os.environ["FAULT_AMOUNT"])
    if not FAULT.endswith("-rank"):
        _plant(FAULT, AMOUNT)
    elif os.environ.get("LOCAL_RANK") == "1":
        _plant_in_rank(FAULT, AMOUNT)
