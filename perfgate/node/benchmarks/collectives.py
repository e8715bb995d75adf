"""Times the collectives of torch.distributed on one rank. The other ranks may be on any node."""

import os
import signal
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from statistics import median
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed

from perfgate.model.profile import CHECKSUMS, Bits, Network, Setup
from perfgate.node import wire
from perfgate.node.benchmarks.tensors import (
    REPEATS,
    TOLERANCES,
    Tensor,
    bits_of,
    checksum_of,
    expect_close,
    random_tensor,
)
from perfgate.node.benchmarks.workload import Samples, Workload, WrongResult

if TYPE_CHECKING:
    from perfgate.node.backends.pytorch import TorchContext

_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}  # ROCm's build calls RCCL nccl.


def join(context: Any, rank: int, ranks: int, address: str) -> None:
    """Makes this process a rank. All meet at `address`, which is a URL of torch's."""
    backend = _BACKENDS[context.place.type]
    if not (distributed.is_available() and distributed.is_backend_available(backend)):
        raise RuntimeError(f"this build of torch has no {backend}")
    if backend == "gloo":
        # A thread of gloo's that wakes spins for a lock. If it has preempted the lock's holder,
        # the call stalls for a whole time slice. Threads of this policy preempt nobody.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    distributed.init_process_group(backend, init_method=address, rank=rank, world_size=ranks)
    _tell_progress_when_asked()


def _network_of_gloo() -> Network | None:
    """Returns gloo's transport. It takes the one that it is told to, or fails."""
    if distributed.get_backend() != "gloo":
        return None
    name = os.environ.get("GLOO_DEVICE_TRANSPORT", "TCP")
    return Network(name, is_rdma=name == "IBVERBS")


def _tell_progress_when_asked() -> None:
    """Has SIGUSR1 print how many collectives this rank has begun, also while it waits in one."""
    asked, asking = os.pipe()
    os.set_blocking(asking, False)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.set_wakeup_fd(asking)

    def tell() -> None:
        while os.read(asked, 1):
            begun = distributed.group.WORLD._get_sequence_number_for_group()
            os.write(2, wire.encode({"begun": begun}))

    threading.Thread(target=tell, daemon=True).start()


class Collective(Workload):
    """A workload that times a burst of calls in a row, as nccl-tests does.

    Each call has a result of its own, which is checked after the burst. A wrong one is told only
    at the end of a request, since the other ranks would wait for this one's next call.
    """

    context: "TorchContext"
    tolerance = 0.0  # What is only moved must arrive exactly.
    is_shared = False  # All ranks get the same result, so each one's bits count as a repeat.

    @abstractmethod
    def reference(self) -> Tensor:
        """Returns this rank's result, from the inputs of all."""

    @abstractmethod
    def call(self, result: Tensor) -> None: ...

    def reset(self, result: Tensor) -> None:
        result.zero_()

    def input_of(self, rank: int) -> Tensor:
        """Returns a rank's input, with one row for each rank."""
        shape = self.ranks, self.params["size"] // 4 // self.ranks
        return random_tensor(shape, torch.float32, self.context.place, stream=rank)

    def precise(self, tensor: Tensor) -> Tensor:
        return (tensor if "fp64" in self.rig.device.abilities else tensor.cpu()).double()

    def set_up(self) -> None:
        self.context.trim()
        self.rank, self.ranks = distributed.get_rank(), distributed.get_world_size()
        self.input = self.input_of(self.rank)
        self._reference = self.reference()
        shape, place = self._reference.shape, self.context.place
        self._results = [torch.empty(shape, device=place) for _ in range(1 + self.params["calls"])]
        self._wrong: WrongResult | None = None
        self._burst()
        self._first = self._results[0].clone()
        self._checksum = self._checked(self._first)
        if not self.is_shared:  # The checksums of all then stand for each one's first.
            checksums = torch.zeros(self.ranks, dtype=torch.int64, device=place)
            checksums[self.rank] = self._checksum
            distributed.all_reduce(checksums)
            self._checksum = checksum_of([checksums])
        self._unreported = list(map(self._checksum_of, self._results))

    def check(self) -> None:
        """Does nothing more, since every call is checked."""

    def _checked(self, result: Tensor) -> int:
        try:
            expect_close([result], [self._reference], self.tolerance)
        except WrongResult as error:
            self._wrong = self._wrong or error
        return checksum_of([result])

    def _checksum_of(self, result: Tensor) -> int:
        if torch.equal(bits_of(result), bits_of(self._first)):
            return self._checksum
        checksum = self._checked(result)
        return checksum + (checksum == self._checksum)  # Two flipped bits may cancel in a sum.

    def _burst(self) -> float:
        """Returns the nanoseconds of a call. An untimed one comes first, to line the ranks up."""
        call, finish, (untimed, *timed) = self.call, self.context.finish, self._results
        for result in self._results:
            self.reset(result)
        call(untimed)
        finish()
        times = [perf_counter_ns()]
        for result in timed:
            call(result)
            times.append(perf_counter_ns())
        if self.context.place.type == "cpu":
            # gloo's calls block, and the scheduler holds some of them up for whole time slices.
            return median(end - start for start, end in pairwise(times))
        finish()
        return (perf_counter_ns() - times[0]) / len(timed)

    def _timed(self) -> float:
        took = self._burst()
        self._unreported += map(self._checksum_of, self._results)
        return took

    def _take_checksums(self) -> list[int]:
        if self._wrong:
            raise self._wrong
        checksums, self._unreported = self._unreported, []
        return checksums

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        timed = [self._timed() for _ in range(warm_ups + calls)][warm_ups:]
        samples = {name: timed if name == "latency" else [median(timed)] for name in wanted}
        return samples | {CHECKSUMS: self._take_checksums()} if wanted else samples

    def described(self) -> Setup:
        """Compares many results. It counts them, since all ranks must make as many calls."""
        while len(self._unreported) * self.ranks < REPEATS:
            self._timed()
        return Setup(bits=Bits.of(Counter(self._take_checksums())), network=_network_of_gloo())


class AllReduce(Collective):
    """Each rank gets the sum of all inputs, in place."""

    tolerance = TOLERANCES["fp32"]
    is_shared = True

    def reference(self) -> Tensor:
        return sum(self.precise(self.input_of(rank)) for rank in range(self.ranks))

    def reset(self, result: Tensor) -> None:
        result.copy_(self.input)

    def call(self, result: Tensor) -> None:
        distributed.all_reduce(result)


class ReduceScatter(Collective):
    """Each rank gets its own row of the sum of all inputs."""

    tolerance = TOLERANCES["fp32"]

    def reference(self) -> Tensor:
        self._whole = self.input.view(-1)
        return sum(self.precise(self.input_of(rank)[self.rank]) for rank in range(self.ranks))

    def call(self, result: Tensor) -> None:
        distributed.reduce_scatter_tensor(result, self._whole)


class AllGather(Collective):
    """Each rank gets the first row of every input."""

    def reference(self) -> Tensor:
        self._row = self.input[0]
        return torch.cat([self.precise(self.input_of(rank)[0]) for rank in range(self.ranks)])

    def call(self, result: Tensor) -> None:
        distributed.all_gather_into_tensor(result, self._row)


class AllToAll(Collective):
    """Each rank gets its own row of every input."""

    def reference(self) -> Tensor:
        rows = [self.precise(self.input_of(rank)[self.rank]) for rank in range(self.ranks)]
        return torch.stack(rows)

    def call(self, result: Tensor) -> None:
        distributed.all_to_all_single(result, self.input)
