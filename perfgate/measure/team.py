"""A team is the agents of one job over several nodes, and the connections that keep them in step.

The transport has started them all. The first leads: it runs the job's loop, and tells the others
which of their own benchmarks to run when. No code or command line crosses the network.
"""

import fcntl
import hmac
import queue
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Roster
from perfgate.model.units import some
from perfgate.node import wire
from perfgate.node.probes.host import boot
from perfgate.store.locks import hook_lock

_BEATS = 8  # A node shows so many signs of life in the time after which it counts as lost.
_RETRY = 0.2
_GREETING_SECONDS, _GREETING_BYTES = 10.0, 4096
_SIOCGIFADDR = 0x8915


class NotMet(Exception):
    """The agents of a team have not found each other."""

    @property
    def fault(self) -> Fault:
        return Fault(Code.PARTNER_FAILED, str(self))


class Link:
    """The connection to another agent. It is lost once that ends, or is silent for too long."""

    def __init__(self, connection: socket.socket, node: str, patience: float) -> None:
        self.node = node
        self.why_lost = ""
        self._connection = connection
        self._patience = patience
        self._received: queue.SimpleQueue[wire.Message | None] = queue.SimpleQueue()
        self._sending, self._closed = threading.Lock(), threading.Event()
        connection.settimeout(patience)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for task in (self._listen, self._beat):
            threading.Thread(target=task, daemon=True).start()

    def _listen(self) -> None:
        why = "has left the job"
        try:
            with self._connection.makefile("rb") as lines:
                for message in filter(None, map(wire.decode, lines)):
                    self._received.put(message)
        except TimeoutError:
            why = f"has given no sign of life for {self._patience:g} s"
        except (OSError, ValueError):
            pass
        self.why_lost = why
        self._received.put(None)

    def _beat(self) -> None:
        while not self._closed.wait(self._patience / _BEATS):
            self.send({})

    def send(self, message: wire.Message) -> None:
        with self._sending, suppress(OSError):  # `receive` finds out that the link is lost.
            self._connection.sendall(wire.encode(message))

    @property
    def has_news(self) -> bool:
        return not self._received.empty()

    def receive(self) -> wire.Message | None:
        """Waits for the next message. Returns None, now and from then on, if the link is lost."""
        if (message := self._received.get()) is None:
            self._received.put(None)
        return message

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


class Team:
    """One agent's place in its team. The leader has a link to each other, and those to it alone."""

    def __init__(self, roster: Roster, node: str, rank: int) -> None:
        self.node, self.rank, self.size = node, rank, len(roster.nodes)
        self.links: list[Link] = []
        self.leader = ""  # The others have reached the leader at this IP address.
        self.interface = ""  # They did so through this interface of this node.
        self.takes_locks = True  # Of the agents that share one machine, only the first does.
        self._roster = roster
        self._numbers = count()
        self._answers: dict[tuple[Link, int], wire.Message] = {}

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def met(self) -> Iterator[None]:
        """Connects the agents for the block, or raises `NotMet`."""
        deadline = time.monotonic() + self._roster.wait
        with ExitStack() as held:
            (self._gather if self.leads else self._join)(deadline, held)
            yield

    def _link(self, connection: socket.socket, node: str, held: ExitStack) -> Link:
        here, there = (
            end[0].removeprefix("::ffff:")
            for end in (connection.getsockname(), connection.getpeername())
        )
        self.leader, self.interface = here if self.leads else there, _interface_with(here)
        self.links.append(link := Link(connection, node, self._roster.wait))
        held.callback(link.close)
        return link

    def _gather(self, deadline: float, held: ExitStack) -> None:
        roster, machines = self._roster, {_machine()}
        absent = [node for node in roster.nodes if node != self.node]
        host = roster.address if roster.address == "127.0.0.1" else ""
        with _listening(host, roster.port) as listener:
            while absent and (left := deadline - time.monotonic()) > 0:
                listener.settimeout(left)
                with suppress(OSError, ValueError):
                    connection = held.enter_context(listener.accept()[0])
                    hello = _greeting(connection)
                    is_ours = hmac.compare_digest(
                        str(hello.get("key")).encode(), roster.key.encode()
                    )
                    if not is_ours or hello["node"] not in absent:
                        connection.close()
                        continue
                    absent.remove(hello["node"])
                    welcome = {"node": self.node, "takes_locks": hello["machine"] not in machines}
                    self._link(connection, hello["node"], held).send(welcome)
                    machines.add(hello["machine"])
        if absent:
            where = f"{self.node} at {roster.address}, port {roster.port}"
            raise NotMet(f"{some(absent)} did not reach {where}, within {roster.wait:g} s")

    def _join(self, deadline: float, held: ExitStack) -> None:
        roster = self._roster
        where = f"the job's first node at {roster.address}, port {roster.port}"
        while True:
            try:
                left = max(deadline - time.monotonic(), _RETRY)
                connection = socket.create_connection((roster.address, roster.port), left)
                break
            except OSError as error:
                if time.monotonic() > deadline:
                    why = error.strerror or error
                    raise NotMet(f"{self.node} cannot reach {where}: {why}") from None
                time.sleep(_RETRY)
        link = self._link(held.enter_context(connection), "", held)
        link.send({"key": roster.key, "node": self.node, "machine": _machine()})
        if not (welcome := link.receive()):
            raise NotMet(f"{self.node} got no answer from {where}")
        link.node, self.takes_locks = welcome["node"], welcome["takes_locks"]

    def tell(self, **request: object) -> int:
        """Sends a request to the other nodes, and returns its number for `answers`."""
        number = next(self._numbers)
        for link in self.links:
            link.send(request | {"number": number})
        return number

    def answers(self, number: int) -> dict[str, wire.Message]:
        """Waits for each other node's answer. That of a lost node is a fault."""
        for link in self.links:
            while (link, number) not in self._answers:
                self._take(link, number)
        return {link.node: self._answers.pop((link, number)) for link in self.links}

    def has_failed(self, number: int) -> bool:
        """Returns whether any node has answered with a fault so far."""
        for link in self.links:
            while (link, number) not in self._answers and link.has_news:
                self._take(link, number)
        return any("fault" in self._answers.get((link, number), ()) for link in self.links)

    def _take(self, link: Link, awaited: int) -> None:
        answer = link.receive() or {
            "number": awaited,
            "fault": Code.PARTNER_FAILED,
            "message": f"{link.node} {link.why_lost}",
        }
        self._answers[link, answer["number"]] = answer


def free_port() -> int:
    with _listening("", 0) as listener:
        return int(listener.getsockname()[1])


def _listening(host: str, port: int) -> socket.socket:
    is_dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
    except OSError as error:
        raise NotMet(f"the job's first node cannot listen: {error.strerror}") from None


def _greeting(connection: socket.socket) -> wire.Message:
    connection.settimeout(_GREETING_SECONDS)
    with connection.makefile("rb", buffering=0) as lines:
        hello = wire.decode(lines.readline(_GREETING_BYTES))
    return hello if isinstance(hello, dict) else {}


def _machine() -> str:
    """Returns a text that is equal for agents whose devices have the same locks."""
    return f"{boot()} {hook_lock('').parent}"


def _interface_with(address: str) -> str:
    """Returns the name of the interface that has this IPv4 address, or else an empty text."""
    with socket.socket(type=socket.SOCK_DGRAM) as asking:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                answer = fcntl.ioctl(asking, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return ""
