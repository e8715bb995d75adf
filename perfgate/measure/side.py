"""A side is one stack on one device: the baseline or the candidate, or a stack measured alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from perfgate.measure.stacks.environment import ReadyStack
from perfgate.measure.stacks.variables import private_values
from perfgate.measure.worker import StackWorker
from perfgate.model.benchmark import Benchmark, is_below
from perfgate.model.binaries import STRINGS, unpack
from perfgate.model.closeness import seen_again
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import TORCH, Device, Fingerprint, Library
from perfgate.model.plan import DeviceSelector
from perfgate.model.profile import (
    CHECKSUMS,
    REPEAT_SECONDS,
    Bits,
    Network,
    Output,
    Setup,
    least_network,
)
from perfgate.model.run import Measurement, Result, Series, Target
from perfgate.model.target import Rank
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.own import LATER_CALLS
from perfgate.node.benchmarks.workload import Samples
from perfgate.node.probes.host import boot
from perfgate.node.probes.libraries import role_of
from perfgate.node.sources import for_api
from perfgate.scrubber.text import hide, is_distinctive

_COMPILE_TIMEOUTS = 10  # A cold `torch.compile` may take as long as so many timeouts.
_JOIN_TIMEOUTS = 2  # The ranks' first meeting, in which NCCL probes all links, may take so many.


@dataclass(frozen=True)
class SideSpec:
    """All that is fixed about a side before anything is measured."""

    ready: ReadyStack
    device: Device | None = None  # There is none if this side's driver does not list it.
    index: int = -1  # This is the device's place in the driver's list.
    device_id: str = ""  # This side's driver may identify the device in a way of its own.
    selector: DeviceSelector = field(default_factory=DeviceSelector)
    peer: int | None = None  # This is the index of the SKU's next device, to which copies go.
    ranks: Sequence[Rank] = ()  # What is of the whole node runs on these.
    granted: int | None = None  # A scheduler or a variable gave the SKU this many devices.
    listed: Sequence[Device] = ()  # The driver lists these, under the masks in `variables`.
    variables: Mapping[str, str] = field(default_factory=dict)
    revision: str | None = None
    # Where two revisions differ, this side's version of a benchmark, or None if it has none.
    versions: Mapping[str, Benchmark | None] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()
    notes: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Block:
    """The samples of some calls in a row, and the telemetry of that time, in base units."""

    samples: Samples
    telemetry: Samples


class Used(NamedTuple):
    """The files that a benchmark of the user's has used in the trial."""

    loaded: set[str]  # The dynamic linker has seen these.
    opened: set[str]  # These are of its stack or its revision.


class Side:
    """One stack on one device, with its worker and all that has been recorded of it.

    A method that talks to the worker raises `WorkerFault` if the request fails.
    """

    def __init__(
        self, spec: SideSpec, worker: StackWorker, card_settings: Mapping[str, str] | None = None
    ) -> None:
        self.spec = spec
        self.used: dict[str, Used] = {}
        self.work: dict[str, dict[str, str]] = {}
        self.meeting: str | None = None  # Ranks on several nodes meet at this URL.
        self._worker = worker
        self._card_settings = dict(card_settings or {})
        self._faults = list(spec.faults)
        self._notes = list(spec.notes)
        if spec.ready.fell_back:
            self._notes.insert(0, Fault(Code.FELL_BACK, spec.ready.fell_back[1]))
        self._fingerprint: Fingerprint | None = None
        self._numbers: dict[str, Benchmark | None] = {}
        self._setups: dict[str, Setup] = {}
        self._networks: dict[str, Network] = {}
        self._binaries: dict[str, str] = {}
        self._checksums: dict[str, Counter[int]] = defaultdict(Counter)
        self._blocks: dict[str, list[tuple[int, int, Block]]] = defaultdict(list)

    # The worker

    @property
    def timeout(self) -> float:
        return self._worker.timeout

    @property
    def is_running(self) -> bool:
        return self._worker.is_running

    def spawn(self) -> None:
        self._worker.spawn()

    def open(self) -> None:
        self._worker.open(self.spec.index, self.spec.peer)

    def ping(self) -> None:
        self._worker.process.ask("ping")

    def kill(self) -> None:
        self._worker.kill()

    def stop(self) -> None:
        self._worker.stop_current()

    def starting_next(self) -> AbstractContextManager[None]:
        return self._worker.starting_next()

    def as_ranks(self) -> AbstractContextManager[None]:
        return self._worker.as_ranks(self.spec.ranks)

    def begin_preparing(self, benchmark: Benchmark, check: bool, pin: bool, sides: int) -> None:
        """Returns at once, so that the sides can prepare together. `answer` waits for it."""
        version = self.version_of(benchmark)
        assert version
        # More than two compilers at once may have to share the cores.
        timeout = self._timeout_for(benchmark) * max(sides / 2, 1)
        # With torch, the user's function may well be compiled on its first call.
        is_torch = self.spec.ready.stack.backend == TORCH
        if benchmark.has(WorkTrait.COMPILES) or (is_torch and benchmark.has(WorkTrait.FUNCTION)):
            timeout *= _COMPILE_TIMEOUTS
        if benchmark.has(WorkTrait.COLLECTIVE):
            timeout *= _JOIN_TIMEOUTS
        fields = asdict(self._as_run(version))
        request = {"benchmark": fields, "check": check, "pin": pin}
        request |= {"meeting": self.meeting} if self.meeting else {}
        self._worker.process.send("prepare", timeout, **request)

    def answer(self) -> dict[str, Any]:
        answer: dict[str, Any] = self._worker.process.receive()
        return answer

    def time_block(
        self, benchmark: Benchmark, calls: int, warm_ups: int, series: Collection[str]
    ) -> Samples:
        """Times the prepared benchmark. The samples are in billionths of their unit."""
        timeout = self._timeout_for(benchmark)
        if benchmark.has(WorkTrait.SUSTAINED):
            timeout += 2 * calls * benchmark.params["seconds"]
        samples: dict[str, list[Any]] = self._worker.process.ask(
            "block", timeout, calls=calls, warm_ups=warm_ups, wanted=list(series)
        )
        self._checksums[benchmark.name].update(samples.pop(CHECKSUMS, ()))
        if self.meeting and (chosen := self._worker.process.ask("network")):
            self.add_network(benchmark.name, Network(**chosen))
        return samples

    def cpu_seconds(self) -> float:
        return float(self._worker.process.ask("cpu_seconds"))

    def may_duet(self) -> bool:
        return bool(self._worker.process.ask("may_duet"))

    def begin_duet(self, calls: int, sides: int) -> None:
        """Returns at once, so that all of the sides run together. `answer` waits for it."""
        self._worker.process.send("duet", sides * self.timeout, calls=calls)

    def _timeout_for(self, benchmark: Benchmark) -> float:
        """Returns a benchmark's timeout.

        Filling gigabytes takes long enough to look like a hang.
        """
        return self.timeout * 5 if benchmark.fills else self.timeout

    def take_fingerprint(self) -> Fingerprint:
        """Adds to the last fingerprint, since a driver loads its compiler only when it needs it."""
        now = self._worker.fingerprint()
        libraries = set(now.libraries)
        if self._fingerprint:
            libraries.update(self._fingerprint.libraries)
        in_order = sorted(libraries, key=lambda library: library.path)
        of_programs = self._fingerprint.of_programs if self._fingerprint else ()
        setup = self._card_settings | now.setup
        self._fingerprint = replace(
            now, libraries=tuple(in_order), of_programs=of_programs, setup=setup
        )
        return self._fingerprint

    def describe(self, paths: Collection[str]) -> list[Library]:
        ready, paths = self.spec.ready, list(paths)
        hashes = zip(paths, ready.hash_files(paths), strict=True)
        return [Library(path, role_of(path, ready.roles), sha256) for path, sha256 in hashes]

    def add_loaded_by_program(self, paths: Collection[str]) -> None:
        assert self._fingerprint
        every = {*self._fingerprint.of_programs, *self.describe(paths)}
        in_order = tuple(sorted(every, key=lambda library: library.path))
        self._fingerprint = replace(self._fingerprint, of_programs=in_order)

    def take_setup(self, benchmark: str) -> None:
        """Records how the prepared benchmark was built and launched, and what it gives."""
        repeating = REPEAT_SECONDS if self.spec.ready.stack.backend == TORCH else 0
        fields = self._worker.process.ask("describe", LATER_CALLS * self.timeout + repeating)
        if (binary := fields.pop("binary")) and not self._shows_secret(unpack(binary)):
            self._binaries[benchmark] = binary
        outputs = _outputs(fields["outputs"])
        if earlier := self._setups.get(benchmark):
            outputs = seen_again(earlier.outputs, outputs)
        self._setups[benchmark] = replace(
            Setup(**fields),
            build_log=self.spec.ready.command.scrub(fields["build_log"]),
            arguments=tuple(fields["arguments"]),
            outputs=outputs,
            bits=fields["bits"] and Bits(**fields["bits"]),
            network=fields["network"] and Network(**fields["network"]),
        )

    def _shows_secret(self, binary: bytes) -> bool:
        """Returns whether the binary holds a secret.

        A compiler may copy its options or its environment into what it builds.
        """
        texts = b"\n".join(STRINGS.findall(binary)).decode()
        passed_on = private_values(self.spec.ready.stack)
        return hide(texts) != texts or any(is_distinctive(v) and v in texts for v in passed_on)

    # The record

    @property
    def faults(self) -> tuple[Fault, ...]:
        return (*self._faults, *self._worker.unkillable)

    @property
    def fingerprint(self) -> Fingerprint | None:
        return self._fingerprint

    @property
    def lacking(self) -> set[str]:
        """The names of the benchmarks and numbers that only the other side has."""
        versions = {**self.spec.versions, **self._numbers}
        return {name for name, version in versions.items() if version is None}

    def version_of(self, benchmark: Benchmark) -> Benchmark | None:
        if benchmark.name in self._numbers:
            return self._numbers[benchmark.name]
        return self.spec.versions.get(benchmark.name, benchmark)

    def _as_run(self, benchmark: Benchmark) -> Benchmark:
        """Returns the benchmark with the source that this side's API is given."""
        return for_api(benchmark, self.spec.device.api) if self.spec.device else benchmark

    def setup_of(self, benchmark: str) -> Setup | None:
        return self._setups.get(benchmark)

    def outputs_of(self, benchmark: str) -> tuple[Output, ...]:
        return self._setups[benchmark].outputs

    def set_outputs(self, benchmark: str, outputs: Sequence[Output]) -> None:
        self._setups[benchmark] = replace(self._setups[benchmark], outputs=tuple(outputs))

    def add_outputs(self, benchmark: str, reported: Sequence[dict[str, Any]]) -> None:
        """Adds what a fresh worker's first call returned to what the earlier ones did."""
        setup = self._setups.get(benchmark)
        if setup and setup.keeps_outputs and all(output.place for output in setup.outputs):
            self.set_outputs(benchmark, seen_again(setup.outputs, _outputs(reported)))

    def add_network(self, benchmark: str, network: Network | None) -> None:
        """Keeps the slowest transport of any round, since each new process chooses again."""
        if least := least_network([self._networks.get(benchmark), network]):
            self._networks[benchmark] = least

    def add_fault(self, fault: Fault) -> None:
        self._faults.append(fault)

    def add_note(self, note: Fault) -> None:
        self._notes.append(note)

    def add_numbers(self, numbers: Mapping[str, Benchmark | None]) -> None:
        """Records the numbers that a program gives here. One that it lacks here is None."""
        self._numbers.update(numbers)

    def add_blocks(self, benchmark: str, round_number: int, blocks: Sequence[Block]) -> None:
        self._blocks[benchmark] += [(round_number, n, block) for n, block in enumerate(blocks)]

    def measurement(self, target: Target, benchmarks: Sequence[Benchmark]) -> Measurement:
        return Measurement(
            target,
            replace(self.spec.ready.record, revision=self.spec.revision),
            self._fingerprint,
            tuple(self._result(version) for version in map(self.version_of, benchmarks) if version),
            self.faults,
            notes=tuple(self._notes),
            granted=self.spec.granted,
            work=self.work,
            boot=boot(),
        )

    def _result(self, benchmark: Benchmark) -> Result:
        blocks, setup = self._blocks[benchmark.name], self._setups.get(benchmark.name)
        if setup and setup.bits and (checksums := self._checksums[benchmark.name]):
            setup = replace(setup, bits=setup.bits.joined(Bits.of(checksums)))
        for name, network in self._networks.items():
            if is_below(benchmark.name, name):
                setup = replace(setup or Setup(), network=network)
        return Result(
            self._as_run(benchmark),
            _series([(r, n, block.samples) for r, n, block in blocks]),
            setup,
            _series([(r, n, block.telemetry) for r, n, block in blocks]),
            binary=self._binaries.get(benchmark.name),
        )


def _outputs(reported: Sequence[dict[str, Any]]) -> tuple[Output, ...]:
    """Returns a worker's outputs. The keys of a result, which name its parts, may hold a secret."""
    return tuple(
        replace(
            Output(**fields),
            values=tuple(fields["values"]),
            means=tuple(fields["means"]),
            place=hide(fields["place"]),
        )
        for fields in reported
    )


def _series(blocks: Sequence[tuple[int, int, Samples]]) -> dict[str, Series]:
    """Joins blocks, each with its round and its number in that round, into one series by name."""
    series = {}
    for name in dict.fromkeys(name for *_, samples in blocks for name in samples):
        rows = [(r, b, samples[name]) for r, b, samples in blocks if name in samples]
        rounds, numbers, values = zip(*rows, strict=True)
        counts = np.array([len(block) for block in values])
        joined = np.concatenate(values).astype(np.float64)
        series[name] = Series(np.array(rounds), np.array(numbers), counts, joined)
    return series
