"""The interface of a transport. A site adds its own under `perfgate.transports`."""

import copy
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from perfgate.children import CLIENT
from perfgate.commands import Cancelled, Output, execute
from perfgate.model.errors import InputError
from perfgate.model.fleet import Fleet
from perfgate.model.plan import Sku

GRACE = 30.0  # After its deadline, an agent has this many seconds to say that it hit it.
_POLL = 0.2
_LAST_WORDS = 2.0  # After one agent's failure, the others have so many seconds to fail too.
# It gives the request of a job over several nodes, from the leader's address and the agent's node.
# That is None where all agents get one request, and learn their nodes from the scheduler.
RequestFor = Callable[[str, str | None], bytes]


class Transport(ABC):
    """A way to start perfgate's agent on a node, and to list the nodes that a SKU asks for."""

    may_stray = False  # A job can land on another node than the one that it asked for.
    asks_for_resources = False  # A job gets the SKU's `resources` from a scheduler.

    def __init__(self, fleet: Fleet, folder: Path) -> None:
        """`folder` holds the matrix, and the transport's programs run in it."""
        self.fleet = fleet
        self.folder = folder
        self.cancel = threading.Event()
        self.agent = [*(fleet.command or ["perfgate"]), "agent"]
        self.timeout = fleet.wait + fleet.deadline + GRACE

    @abstractmethod
    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        """Runs `self.agent` on the node, with the request on its stdin."""

    def run_together(
        self, nodes: Sequence[str], sku: Sku, request_for: RequestFor
    ) -> Sequence[Output | None]:
        """Runs the agent on all of these nodes at once, and returns what holds each one's answer.

        Those that outlast the first are ended, and soon if that has failed. Each of them has None.
        """
        own, address = copy.copy(self), self.address_of(nodes[0])
        own.cancel, give_up = threading.Event(), math.inf

        def run(node: str) -> Output | None:
            with suppress(Cancelled):
                return own.run(node, sku, request_for(address, node))
            return None

        with ThreadPoolExecutor(len(nodes)) as pool:
            runs = [pool.submit(run, node) for node in nodes]
            while wait(runs, _POLL).not_done:
                ended = [output for each in runs if each.done() and (output := each.result())]
                for output in ended:
                    patience = _LAST_WORDS if output.failure else self.fleet.wait + GRACE
                    give_up = min(give_up, time.monotonic() + patience)
                if self.cancel.is_set() or time.monotonic() > give_up:
                    own.cancel.set()
        if self.cancel.is_set():
            raise Cancelled
        return [each.result() for each in runs]

    def address_of(self, node: str) -> str:
        """Returns the name or the IP address under which other nodes reach this one."""
        return node

    def nodes(self, sku: Sku) -> list[str]:
        """Lists the nodes that the SKU's query matches."""
        return []

    def _execute(self, argv: Sequence[str], timeout: float, stdin: bytes = b"") -> Output:
        return execute(argv, timeout, stdin, self.cancel, cwd=self.folder, lifetime=CLIENT)

    def _listing(self, sku: Sku, argv: Sequence[str]) -> list[str]:
        output = self._execute(argv, self.fleet.wait)
        if output.failure:
            problem = f"cannot list the nodes of SKU '{sku.name}': {output.complaint}"
            raise InputError(problem, f"Check that `{argv[0]}` works here.", sku.place)
        return output.stdout.decode(errors="replace").split()
