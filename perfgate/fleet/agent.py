"""The far end of a transport: one request in, one answer out, and nothing left running."""

import json
import math
import os
import signal
from dataclasses import replace
from pathlib import Path
from types import FrameType

from perfgate.fleet.job import Answer, Request
from perfgate.fleet.jobs import perform
from perfgate.matrix.hosts import why_left_out
from perfgate.measure.selection import Selection, this_host
from perfgate.model.errors import InputError
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.store import documents, envelopes
from perfgate.version import __version__

_WHERE = Path("the request")


def encode_request(tag: str, request: Request) -> bytes:
    """The first line means the same to every version of perfgate."""
    return json.dumps([tag, __version__]).encode() + b"\n" + documents.encode("request", request)


def serve(content: bytes) -> bytes:
    head, _, body = content.partition(b"\n")
    try:
        tag, version = map(str, json.loads(head))
    except (ValueError, TypeError):
        raise InputError(
            "this is not a request", "Only perfgate starts `perfgate agent`."
        ) from None
    answer = Answer()
    if version == __version__:
        try:
            answer = _answer(documents.decode(Request, body, _WHERE))
        except InputError as error:
            answer = Answer(error=f"{error.problem}. {error.remedy}")
    hosts = tuple(filter(None, [os.environ.get("SLURMD_NODENAME"), host_name()]))
    return envelopes.seal(
        tag, __version__, documents.encode("answer", replace(answer, hosts=hosts))
    )


def _answer(request: Request) -> Answer:
    def give_up(number: int, frame: FrameType | None) -> None:
        raise InputError(f"it was not done after {request.deadline:g} s", "Raise `fleet.deadline`.")

    sku = request.plan.skus[request.job.sku]
    if why := why_left_out(sku, this_host()):
        return Answer(left_out=why)
    # The end of an ssh client does not end its command.
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(math.ceil(request.deadline))
    try:
        return perform(Selection(request.plan, (sku,), request.globs, {}), request.job, Progress())
    finally:
        signal.alarm(0)
