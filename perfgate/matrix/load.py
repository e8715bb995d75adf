"""Reads a matrix into a Plan."""

from pathlib import Path

from perfgate.matrix.document import Document, read_document
from perfgate.matrix.fleet import build_canary, build_fleet, sku_nodes
from perfgate.matrix.machines import find_machine
from perfgate.matrix.messages import validated
from perfgate.matrix.own import own_benchmarks
from perfgate.matrix.policies import benchmark_globs, build_policy
from perfgate.matrix.schema import Matrix, SkuSection, StackSection, WhenSection
from perfgate.matrix.sources import read_kernel
from perfgate.model.benchmark import Variant
from perfgate.model.errors import suggest
from perfgate.model.plan import STORED, Condition, DeviceSelector, Expect, Plan, Sku, Stack


def load_plan(path: Path) -> Plan:
    document = read_document(path, "Write one with `perfgate init`, or name another with -m.")
    matrix = validated(document, Matrix, "docs/matrix.md")
    return Plan(
        path,
        {name: _stack(document, name, section) for name, section in matrix.stacks.items()},
        {name: _sku(document, matrix, name, section) for name, section in matrix.skus.items()},
        tuple(b for own in matrix.benchmarks.items() for b in own_benchmarks(document, *own)),
        build_policy(document, matrix),
        tuple(benchmark_globs(document, matrix)),
        build_fleet(document, matrix),
        build_canary(document, matrix),
    )


def _stack(document: Document, name: str, section: StackSection) -> Stack:
    location = ("stacks", name)
    folder = document.path.parent.resolve()

    def anchored(path: str) -> str:
        # Not resolved: a virtual environment's python is a link, and must be started as one.
        return str(folder / Path(path).expanduser())

    def if_relative(value: str) -> str:
        return anchored(value) if value.startswith(("./", "../", "~/")) else value

    if name == STORED:
        raise document.error(
            location, f"'{STORED}' stands for stored baselines", "Rename the stack."
        )
    if section.pip and section.conda:
        problem = f"stack '{name}' has both `pip` and `conda`"
        raise document.error(location, problem, "Take all of a stack's packages from one of them.")
    if section.fallback == section.backend:
        problem = f"stack '{name}' falls back to its own backend"
        raise document.error((*location, "fallback"), problem, "Name another, or remove the key.")
    if section.spirv and "sycl" not in (section.backend, section.fallback):
        problem = f"stack '{name}' has `spirv`, which is for the sycl backend"
        raise document.error((*location, "spirv"), problem, "Add `backend: sycl`, or remove it.")
    icd, python, launcher = section.icd, section.python, section.launcher
    if icd and not icd.startswith("{prefix}") and ("/" in icd or icd.endswith(".icd")):
        icd = anchored(icd)
    return Stack(
        name,
        pip=tuple(map(if_relative, section.pip)),
        conda=tuple(section.conda),
        channels=tuple(map(if_relative, section.channels)),
        icd=icd,
        # As they are spelt: YAML would make 10 of 010.
        env={key: document.spellings[*location, "env", key] for key in section.env},
        pass_env=tuple(section.pass_env),
        python=anchored(python) if python and "/" in python else python,
        launcher=(*map(if_relative, launcher[:1]), *launcher[1:]),
        backend=section.backend,
        allocation=section.allocation,
        fallback=section.fallback,
        spirv=section.spirv,
        expect=Expect(**dict(section.expect)),
        place=document.place(*location),
    )


def _condition(section: WhenSection) -> Condition:
    negated = _condition(section.negated) if section.negated else None
    return Condition(tuple(section.arch), tuple(section.os), tuple(section.host), negated)


def _sku(document: Document, matrix: Matrix, name: str, section: SkuSection) -> Sku:
    location = ("skus", name)
    baseline = section.baseline
    if baseline and baseline not in matrix.stacks and baseline.lower() == STORED:
        baseline = STORED
    for role, stack, known in (
        ("baseline", baseline, [*matrix.stacks, STORED]),
        ("candidate", section.candidate, [*matrix.stacks]),
    ):
        if stack is not None and stack not in known:
            problem = f"the {role} of SKU '{name}' is '{stack}', and no stack has that name"
            raise document.error((*location, role), problem, suggest(stack, known))
    device = DeviceSelector(**dict(section.device))
    if not str(device):
        problem = f"SKU '{name}' does not say which device it means"
        raise document.error((*location, "device"), problem, "Give a `type`, `vendor` or `name`.")
    nodes, query = sku_nodes(document, matrix, name, section)
    variants = {}
    for benchmark, own in section.variants.items():
        at = (*location, "variants", benchmark)
        options = f"{section.options} {own.options or ''}"
        source = own.source and read_kernel(document, (*at, "source"), own.source, options)
        local = tuple(own.local) if own.local else None
        variants[benchmark] = Variant(source, own.kernel, own.options, local, document.place(*at))
    machine = None
    if section.machine:
        machine = find_machine(
            section.machine, document.path.parent, document.place(*location, "machine")
        )
    return Sku(
        name,
        device,
        baseline,
        section.candidate,
        tuple(section.requires),
        section.opencl_c,
        _condition(section.when),
        nodes,
        tuple(section.suites),
        section.options,
        variants,
        machine,
        query,
        section.resources,
        document.place(*location),
    )
