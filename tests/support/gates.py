"""Made-up gates that are hard to report well."""

from dataclasses import replace
from functools import cache

from perfgate.judge.device import Terms
from perfgate.judge.suite import judge_suite
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import LATEST
from tests.support.runs import CARD, TODAY, fingerprint, measurement, result, times

GATE = Invocation(("gate",), out=LATEST, started=TODAY)
EXTENSIONS = tuple(f"cl_vendor_extension_{n}" for n in range(45))


def side(stack, seed, target=CARD, copy=1.0, gemm=1.0, noise=0.01, extensions=EXTENSIONS, **more):
    """`copy` and `gemm` multiply those benchmarks' times, and `noise` is that of `launch`."""
    burst = copy * times(seed + 1, calls=3)
    results = (
        result("gemm", gemm * times(seed)),
        result("copy", None, ("throughput",), {"bytes_moved": 10**6}, throughput=burst),
        result("launch", times(seed + 2, process=noise), ("median",)),
    )
    loaded = fingerprint(stack, extensions=extensions)
    made = measurement(*results, target=target, stack=stack, loaded=loaded, **more)
    return replace(made, seconds=60)


def gate(*pairs):
    return judge_suite([Pair(*pair, Method.PAIRED) for pair in pairs], Terms(Policy()), {})


@cache
def buried():
    """One large slowdown among 45 lost extensions and a small one."""
    return gate((side("old", 0), side("new", 10, copy=70, gemm=1.1, extensions=())))


@cache
def noisy():
    return gate((side("old", 0, noise=0.15), side("new", 10, noise=0.15)))


@cache
def several():
    """Of three candidates one passes, one is undecided and one is slower. Another SKU crashes."""
    a100, crash = replace(CARD, sku="a100", node="gpu02"), Fault(Code.CRASH, "gemm died", "gemm")
    return gate(
        (side("old", 0), side("good", 10)),
        (side("old", 0), side("vague", 10, noise=0.2)),
        (side("old", 0), side("slow", 10, copy=1.25)),
        (side("old", 0, a100), side("good", 10, a100, faults=(crash,))),
    )


@cache
def crowded(nodes=8, devices=4):
    """Each device of every node but the first has lost an extension, and one node is slower."""

    def pair(node, device):
        target = Target("h100", f"n{node}", f"gpu{device}")
        lost, gemm = EXTENSIONS[bool(node) :], 1.5 if node == 3 else 1
        return side("old", 0, target), side("new", 10, target, gemm=gemm, extensions=lost)

    return gate(*(pair(node, device) for node in range(nodes) for device in range(devices)))


@cache
def upgraded():
    """An upgrade of 40 nodes of 8 cards, in which the stack `installed` gets a new driver.

    All cards of n0 to n3 are slower in gemm, and one of n30 in copy. On n7 and n8 a card crashes,
    each with its own log. One card of n9 is undecided, and n12 has lost an extension.
    """

    def pair(node, card):
        target, more = Target("h100", f"n{node}", f"gpu{card}"), {}
        if node in (7, 8) and card == node - 7:
            more["faults"] = (Fault(Code.CRASH, "gemm died", "gemm", log=f"the log of n{node}"),)
        new = side(
            "installed",
            10,
            target,
            gemm=1.5 + node / 4 if node < 4 else 1,
            copy=1.3 if (node, card) == (30, 5) else 1,
            noise=0.2 if (node, card) == (9, 2) else 0.01,
            extensions=EXTENSIONS[node == 12 :],
            **more,
        )
        loaded = replace(new.fingerprint, device=replace(new.fingerprint.device, driver="570.86"))
        return replace(old, target=target), replace(new, fingerprint=loaded)

    old = side("installed", 0)
    return gate(*(pair(node, card) for node in range(40) for card in range(8)))
