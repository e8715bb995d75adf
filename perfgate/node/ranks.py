"""A set of ranks is one worker for each of a node's cards, which answer the gate as one worker.

The process that leads them loads no driver, so each card has only its rank's context. A rank is an
ordinary worker that is told its number and where to meet. In a job over several nodes,
each node has a set of its own.
"""

import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from statistics import fmean
from typing import Any

from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Trait
from perfgate.model.profile import CHECKSUMS, Bits
from perfgate.model.target import Rank
from perfgate.model.workloads import WorkTrait
from perfgate.node import nccl_log, wire
from perfgate.node.benchmarks.workload import LOG_BYTES, RankFault, Samples, WrongResult

_SHARE_OF_TIMEOUT = 0.75  # What is left of the gate's patience goes to finding the rank at fault.
_TIMEOUT = 600.0  # This holds where no gate is waiting, as in a reproducer.
_GRACE = 0.5  # A rank has so many seconds to tell how far it is, or to fail after another has.
_LOOPBACK = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "CCL_KVS_IFACE"), "lo")


class _RankProcess:
    """The worker of one rank, and what it has said to the last request."""

    def __init__(self, number: int, rank: Rank, ranks: int, network: dict[str, str]) -> None:
        self.rank = rank
        self.number = rank.first + number
        self.name = f"rank {self.number} on {' / '.join(filter(None, [rank.node, rank.card]))}"
        self.reply: wire.Message | None = None
        self.has_died = False
        self._received = b""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        threads = {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // ranks, 1))}
        place = {"LOCAL_RANK": str(number), "LOCAL_WORLD_SIZE": str(ranks)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("bootstrap.py")],
            env=threads | dict(os.environ) | network | place,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
        )

    def fileno(self) -> int:
        assert self.process.stdout
        return self.process.stdout.fileno()

    def send(self, request: wire.Message) -> None:
        assert self.process.stdin
        self.reply = None
        with suppress(BrokenPipeError):  # `read` then finds that it has died.
            self.process.stdin.write(wire.encode(request))

    def read(self) -> None:
        """Takes in what the worker has written, or else finds out how it has died."""
        if chunk := os.read(self.fileno(), 1 << 16):
            self._received += chunk
            if chunk.endswith(b"\n"):
                self.reply, self._received = wire.decode(self._received), b""
            return
        how = "died"
        with suppress(subprocess.TimeoutExpired, ValueError):
            status = self.process.wait(_GRACE)
            how = f"exited with status {status}"
            if status < 0:
                how = f"died of {signal.Signals(-status).name}"
        self.has_died, self.reply = True, {"fault": Code.CRASH, "message": f"it {how}"}

    def output(self) -> bytes:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), LOG_BYTES, max(size - LOG_BYTES, 0))

    def collectives_begun(self) -> int:
        """Returns how far a rank has said that it is. One that cannot say so is behind all."""
        told = filter(None, map(wire.decode, self.output().split(b"\n")))
        return max((message["begun"] for message in told), default=-1)

    def log(self) -> str:
        lines = (line for line in self.output().split(b"\n") if wire.TAG not in line)
        return b"\n".join(lines).decode(errors="replace").strip()


class RankSet:
    """The ranks of one side. Like `Worker`, it has a method for each request."""

    errors = ()

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._deadline: float | None = None
        self._logs, network = Path(tempfile.mkdtemp()), _LOOPBACK
        self._spans_nodes = bool(ranks[0].node)
        if self._spans_nodes:
            network = nccl_log.logging_to(self._logs)
            # By itself gloo goes by the host's name, which often stands for the loopback.
            if interface := os.environ.get("GLOO_SOCKET_IFNAME", ranks[0].interface):
                network["GLOO_SOCKET_IFNAME"] = interface
        self._ranks = [_RankProcess(n, rank, len(ranks), network) for n, rank in enumerate(ranks)]
        self._has_joined = False

    def allow(self, seconds: float) -> None:
        """Notes how long the gate waits for the next answer."""
        self._deadline = time.monotonic() + seconds

    def hello(self, **greeting: Any) -> None:
        self._ask("hello", **greeting)

    def devices(self, cores: list[int]) -> dict[str, Any]:
        """Starts each rank's driver on the cores that are near its own card."""
        answers = self._ask("devices", [{"cores": each.rank.cores} for each in self._ranks])
        return {**answers[0], "seconds": max(answer["seconds"] for answer in answers)}

    def open(
        self, index: int, peer: int | None, scratch: str, exclusive: bool, planted: str | None
    ) -> str | None:
        """Opens each rank's own card, and returns the identity of the driver that all have."""
        self._scratch = scratch
        places = [{"index": each.rank.place, "peer": None} for each in self._ranks]
        request = {"scratch": scratch, "exclusive": exclusive, "planted": planted}
        drivers: list[str | None] = self._ask("open", places, **request)
        self._require_alike("driver", drivers)
        return drivers[0]

    def ping(self) -> None:
        self._ask("ping")

    def cpu_seconds(self) -> float:
        return float(sum(self._ask("cpu_seconds")))

    def may_duet(self) -> bool:
        return False

    def fingerprint(self, **request: Any) -> dict[str, Any]:
        """Returns the first rank's fingerprint with the libraries of all, for the pins."""
        answers = self._ask("fingerprint", **request)
        loaded = [answer["fingerprint"] for answer in answers]
        self._require_alike("versions", [each["runtime"] for each in loaded])
        by_path = {library["path"]: library for each in loaded for library in each["libraries"]}
        libraries = [by_path[path] for path in sorted(by_path)]
        return {**answers[0], "fingerprint": loaded[0] | {"libraries": libraries}}

    def prepare(
        self, benchmark: dict[str, Any], check: bool, pin: bool, meeting: str | None = None
    ) -> dict[str, Any]:
        """Builds the benchmark on each rank. They meet before their first collective."""
        if Benchmark(**benchmark).has(WorkTrait.COLLECTIVE) and not self._has_joined:
            address = meeting or f"file://{tempfile.mkdtemp(dir=self._scratch)}/store"
            numbers = [{"rank": each.number} for each in self._ranks]
            ranks = benchmark["params"]["ranks"] if meeting else len(numbers)
            self._ask("join", numbers, ranks=ranks, address=address)
            self._has_joined = True
        # Each rank's pinner would take the same first core.
        return dict(self._ask("prepare", benchmark=benchmark, check=check, pin=False)[0])

    def describe(self) -> dict[str, Any]:
        setups = self._ask("describe")
        bits = reduce(Bits.joined, (Bits(**setup["bits"]) for setup in setups))
        chosen = (self.network() or setups[0]["network"]) if self._spans_nodes else None
        return {**setups[0], "bits": asdict(bits), "network": chosen}

    def network(self) -> dict[str, Any] | None:
        """Returns the transport between nodes that these ranks have logged so far."""
        network = nccl_log.network_in(self._logs)
        return asdict(network) if network else None

    def block(self, calls: int, warm_ups: int, wanted: list[str]) -> Samples:
        """Returns each call's time on its slowest rank, and the mean of the cards' energy."""
        blocks = self._ask("block", calls=calls, warm_ups=warm_ups, wanted=wanted)
        samples = {}
        for name in set(blocks[0]).intersection(*blocks):
            of_ranks = [block[name] for block in blocks]
            if name == CHECKSUMS:
                samples[name] = [checksum for of_rank in of_ranks for checksum in of_rank]
            else:
                join = fmean if name == "energy" else max
                samples[name] = [join(of_call) for of_call in zip(*of_ranks, strict=True)]
        return samples

    def _require_alike(self, what: str, loaded: Sequence[Any]) -> None:
        for each, its in zip(self._ranks, loaded, strict=True):
            if its != loaded[0]:
                message = f"{each.name} has loaded {what} {its}, and rank 0 {loaded[0]}"
                raise RankFault(Code.PIN_MISMATCH, message)

    def _ask(self, do: str, by_rank: Sequence[wire.Message] = (), /, **args: Any) -> list[Any]:
        """Makes a request of all ranks at once, and returns their answers in their order."""
        start = time.monotonic()
        timeout = self._deadline - start if self._deadline else _TIMEOUT
        for number, each in enumerate(self._ranks):
            own_args = args | by_rank[number] if by_rank else args
            each.send({"do": do, "args": own_args, "timeout": timeout})
        replied = self._wait(start + _SHARE_OF_TIMEOUT * timeout)
        if fault := self._fault(replied, time.monotonic() - start):
            fault.log = "\n".join(filter(None, [fault.log, nccl_log.warnings_in(self._logs)]))
            if fault.code is Code.WRONG_RESULT:
                raise WrongResult(str(fault))
            if fault.code.has(Trait.ENDS_WORKER):
                for each in self._ranks:
                    each.process.kill()
            raise fault
        return [each.reply["value"] for each in self._ranks if each.reply]

    def _wait(self, deadline: float) -> list[_RankProcess]:
        """Returns the ranks that reply in time, in that order. A lost rank cuts the wait short."""
        replied = []
        with selectors.DefaultSelector() as waiting:
            for each in self._ranks:
                waiting.register(each, selectors.EVENT_READ, each)
            while waiting.get_map() and (ready := waiting.select(deadline - time.monotonic())):
                for key, _ in ready:
                    key.data.read()
                    if reply := key.data.reply:
                        waiting.unregister(key.data)
                        if "fault" in reply and Code(reply["fault"]).has(Trait.ENDS_WORKER):
                            deadline = min(deadline, time.monotonic() + _GRACE)
                        replied.append(key.data)
        return replied

    def _fault(self, replied: Sequence[_RankProcess], waited: float) -> RankFault | None:
        """Returns the fault of the rank that began it, since the others fail for the lack of it."""
        silent = [each for each in self._ranks if each not in replied]
        for each in sorted(replied, key=lambda each: not each.has_died):
            if (reply := each.reply) and "fault" in reply:
                code = Code(reply["fault"])
                if code.has(Trait.ENDS_WORKER) or not silent:
                    message = f"{each.name}: {reply['message']}"
                    return RankFault(code, message, reply.get("log") or each.log())
        if not silent:
            return None
        behind, begun = self._furthest_behind(silent)
        who = ", ".join(each.name for each in behind)
        others = ", and the others wait" if len(behind) < len(self._ranks) else ""
        message = f"{who}: no answer within {waited:.0f} s{others}"
        return RankFault(Code.HANG, message, behind[0].log(), begun)

    def _furthest_behind(self, silent: Sequence[_RankProcess]) -> tuple[list[_RankProcess], int]:
        """Returns the silent ranks that have begun the fewest collectives, and how many."""
        if not self._has_joined or (len(silent) == 1 and not self._spans_nodes):
            return list(silent), -1
        for each in silent:
            each.process.send_signal(signal.SIGUSR1)
        time.sleep(_GRACE)
        begun = [each.collectives_begun() for each in silent]
        fewest = min(begun)
        return [each for each, its in zip(silent, begun, strict=True) if its == fewest], fewest
