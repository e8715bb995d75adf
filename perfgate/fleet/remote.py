"""Sends jobs to nodes. What comes back is data: bounded, checked, and named by us."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from perfgate.commands import Output
from perfgate.fleet.agent import encode_request
from perfgate.fleet.job import Answer, Job, Request
from perfgate.measure.selection import Selection
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Canary
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Target
from perfgate.progress import Progress
from perfgate.store import documents, envelopes
from perfgate.version import __version__

T = TypeVar("T")
R = TypeVar("R")
_WHERE = Path("its answer")


def fan_out(
    selection: Selection, action: Callable[[T], R], items: Iterable[T], progress: Progress
) -> list[R]:
    """At most `fleet.parallel` at a time. Ctrl-C or an error ends what is running on nodes."""
    assert selection.transport
    with ThreadPoolExecutor(selection.transport.fleet.parallel) as pool:
        try:
            return list(pool.map(action, items))
        except BaseException:
            progress.note("ending; a hook that has started may finish first")
            selection.transport.cancel.set()
            pool.shutdown(cancel_futures=True)
            raise


def ask(selection: Selection, node: str, job: Job) -> Answer:
    """A node that gives no sound answer gets one measurement, with the fault that says so."""
    transport, plan = selection.transport, selection.plan
    assert transport
    sku, tag = plan.skus[job.sku], f"perfgate-{uuid.uuid4().hex[:12]}"
    needed = replace(
        plan,
        stacks={name: plan.stack(name) for name in job.stacks},
        skus={sku.name: replace(sku, nodes=())},
        fleet=None,
        canary=Canary(),
    )
    request = Request(needed, job, selection.globs, transport.fleet.deadline)
    answer = _opened(tag, transport.run(node, sku, encode_request(tag, request)), job)
    if isinstance(answer, Answer) and transport.may_stray:
        names = {name for host in answer.hosts for name in (host, host.partition(".")[0])}
        if node not in names:
            answer = Fault(Code.NODE_SILENT, f"{' '.join(answer.hosts[:1])} answered in its place")
    if isinstance(answer, Fault):
        answer = failed(job, answer)

    def named(one: Measurement) -> Measurement:
        return replace(one, target=Target(sku.name, node, one.target.device))

    return Answer(
        tuple(tuple(map(named, sides)) for sides in answer.devices),
        tuple(replace(one, measurement=named(one.measurement)) for one in answer.readings),
        answer.left_out,
        checks=answer.checks,
    )


def failed(job: Job, fault: Fault) -> Answer:
    sides = (*[Measurement()] * (len(job.stacks) - 1), Measurement(faults=(fault,)))
    return Answer(readings=(Reading(sides[-1], {}),)) if job.kind == "read" else Answer((sides,))


def _opened(tag: str, output: Output, job: Job) -> Answer | Fault:
    version = envelopes.version_in(tag, output.stdout)
    if version is None:
        said = replace(output, failure=output.failure or "perfgate did not run").complaint
        return Fault(Code.NODE_SILENT, f"no answer; {said}", log=output.stderr)
    if version != __version__:
        message = f"it has perfgate {version}, and this is {__version__}"
        return Fault(Code.VERSION_MISMATCH, message)
    try:
        answer = documents.decode(Answer, envelopes.unseal(tag, output.stdout), _WHERE)
    except envelopes.Garbled as error:
        return Fault(Code.NODE_SILENT, str(error), log=output.stderr)
    except InputError as error:
        return Fault(Code.NODE_SILENT, f"its answer cannot be read: {error.problem}")
    if answer.error:
        return Fault(Code.NODE_FAILED, answer.error[:1000])
    given: Sequence[object] = answer.readings if job.kind == "read" else answer.devices
    if not (answer.left_out or given or answer.checks) or any(
        len(d) != len(job.stacks) for d in answer.devices
    ):
        return Fault(Code.NODE_SILENT, "its answer is not to the question")
    return answer
