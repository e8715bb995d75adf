"""Reads a matrix into a Plan."""

import os
import re
from pathlib import Path

from perfgate.matrix.document import Document, Location, read_document
from perfgate.matrix.machines import find_machine
from perfgate.matrix.messages import validated
from perfgate.matrix.own import own_benchmarks
from perfgate.matrix.schema import Matrix, StackSection, WhenSection
from perfgate.matrix.sections import (
    benchmark_globs,
    build_canary,
    build_fleet,
    build_policy,
    kept_drivers,
    listed_nodes,
    node_query,
    package_files,
)
from perfgate.matrix.sources import read_kernel
from perfgate.model.benchmark import Variant, matches
from perfgate.model.errors import suggest
from perfgate.model.plan import STORED, Condition, DeviceSelector, Expect, Plan, Sku, Stack
from perfgate.scrubber.records import remember_all
from perfgate.scrubber.text import remember, remember_variables

_IMAGE_PATH = re.compile(r"(\.{0,2}|~)/.*|[^:]*(\.(sif|simg|img|sqsh|squashfs|tar|tar\.gz)|/)")


def load_plan(path: Path) -> Plan:
    """Reads and checks a matrix. An InputError names the line that is wrong."""
    document = read_document(path, "Write one with `perfgate init`, or name another with -m.")
    _remember_secrets(document)
    matrix = validated(document, Matrix, "docs/matrix.md")
    nodes = listed_nodes(document, matrix)
    plan = Plan(
        path=path,
        stacks={name: _stack(document, name, section) for name, section in matrix.stacks.items()},
        skus={name: _sku(document, matrix, name, nodes[name]) for name in matrix.skus},
        benchmarks=own_benchmarks(document, matrix.benchmarks),
        policy=build_policy(document, matrix),
        benchmark_globs=tuple(benchmark_globs(document, matrix)),
        fleet=build_fleet(document, matrix),
        canary=build_canary(document, matrix),
        kept_drivers=kept_drivers(document, matrix),
    )
    remember_all(plan)  # Only now are commands split into words, and sweeps filled in.
    return plan


def _remember_secrets(document: Document) -> None:
    """Learns the file's secrets, since a message about a mistake may quote any value."""
    siblings: dict[Location, dict[str, str]] = {}
    for location, spelling in document.spellings.items():
        if location:
            siblings.setdefault(location[:-1], {})[str(location[-1])] = spelling
    for parent, values in siblings.items():
        remember(list(values.values()))
        if parent[-1:] == ("env",):
            remember_variables(values)


def _stack(document: Document, name: str, section: StackSection) -> Stack:
    location = ("stacks", name)
    folder = document.path.parent.resolve()

    def anchored(path: str) -> str:
        # It is not resolved, since a virtual environment's python must be started by its link.
        try:
            return str(folder / Path(path).expanduser())
        except RuntimeError:
            problem = f"'{path}' begins with a home folder, and that user has none"
            raise document.error(location, problem, "Write the whole path, or set HOME.") from None

    def if_relative(value: str) -> str:
        return anchored(value) if value.startswith(("./", "../", "~/")) else value

    if name == STORED:
        raise document.error(
            location, f"'{STORED}' stands for stored baselines", "Rename the stack."
        )
    if section.pip and section.conda:
        problem = f"stack '{name}' has both `pip` and `conda`"
        raise document.error(location, problem, "Take all of a stack's packages from one of them.")
    files = package_files(document, location, section, anchored)
    if files and (section.pip or section.conda):
        installer = "pip" if section.pip else "conda"
        problem = f"stack '{name}' has both `{installer}` and `{files[0].kind}`"
        raise document.error(location, problem, "Take all of a stack's packages from one of them.")
    if section.fallback == section.backend:
        problem = f"stack '{name}' falls back to its own backend"
        raise document.error((*location, "fallback"), problem, "Name another, or remove the key.")
    if section.spirv and "sycl" not in (section.backend, section.fallback):
        problem = f"stack '{name}' has `spirv`, which is for the sycl backend"
        raise document.error((*location, "spirv"), problem, "Add `backend: sycl`, or remove it.")
    _refuse_misuse_of_image(document, name, section)
    icd, python, launcher = section.icd, section.python, section.launcher
    image = section.image
    if image and (_IMAGE_PATH.fullmatch(image) or os.path.lexists(folder / image / "bin")):
        image = anchored(image)
    if icd and not icd.startswith("{prefix}") and ("/" in icd or icd.endswith((".icd", ".json"))):
        icd = anchored(icd)
    return Stack(
        name,
        pip=tuple(map(if_relative, section.pip)),
        conda=tuple(section.conda),
        channels=tuple(map(if_relative, section.channels)),
        icd=icd,
        # Values are taken as they are spelt, since YAML would turn 010 into 10.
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
        files=files,
        image=image,
        runtime=section.runtime,
        mounts=tuple(os.path.normpath(anchored(path)) for path in section.mounts),
        folders=(f"{folder}/",) if image else (),  # With the slash, no digest has the path.
    )


def _refuse_misuse_of_image(document: Document, name: str, section: StackSection) -> None:
    for key in ("pip", "conda", "deb", "rpm", "archive") if section.image else ():
        if getattr(section, key):
            problem = f"stack '{name}' has both `image` and `{key}`"
            raise document.error(("stacks", name, key), problem, "Install those in the image.")
    for key in () if section.image else ("runtime", "mounts"):
        if getattr(section, key):
            problem = f"stack '{name}' has `{key}`, and no `image`"
            raise document.error(("stacks", name, key), problem, "Add one, or remove the key.")


def _condition(section: WhenSection) -> Condition:
    negated = _condition(section.negated) if section.negated else None
    return Condition(tuple(section.arch), tuple(section.os), tuple(section.host), negated)


def _refuse_needs_of_device(document: Document, matrix: Matrix, name: str) -> None:
    """Refuses a SKU without a device that asks for more than programs."""
    section = matrix.skus[name]
    programs = [
        key for key, section in matrix.benchmarks.items() if section.command or section.pytest
    ]
    keys = ("suites", "requires", "opencl_c", "machine", "options", "variants")
    asked = [
        f"`{key}`" for key in keys if key in section.model_fields_set and getattr(section, key)
    ]
    others = [key for key in matrix.benchmarks if key not in programs]
    if "benchmarks" in section.model_fields_set or not any(s.device for s in matrix.skus.values()):
        asked += [f"'{key}'" for key in others if matches(key, *section.benchmarks)]
    if section.device or asked or not programs:
        problem = f"SKU '{name}' does not say which device it means"
        problem += f", which {asked[0]} needs" if asked else ""
        remedy = "Give it a `device` with a `type`, `pci_id` or `name`. Only commands need none."
        location = ("skus", name, "device") if section.device else ("skus", name)
        raise document.error(location, problem, remedy)


def _refuse_unknown_stack(
    document: Document, location: Location, stack: str, known: list[str]
) -> None:
    if stack not in known:
        _, sku, role, *_ = location
        problem = f"the {role} of SKU '{sku}' is '{stack}', and no stack has that name"
        raise document.error(location, problem, suggest(stack, known))


def _candidates(document: Document, matrix: Matrix, name: str) -> tuple[str, ...]:
    location, names = ("skus", name, "candidate"), matrix.skus[name].candidate
    if names is None:
        return ()
    if not names:
        problem = f"the list of candidates of SKU '{name}' is empty"
        raise document.error(location, problem, "Name a stack there, or remove the key.")
    for number, stack in enumerate(names):
        _refuse_unknown_stack(document, (*location, number), stack, list(matrix.stacks))
        if stack in names[:number]:
            problem = f"SKU '{name}' lists the candidate '{stack}' twice"
            raise document.error((*location, number), problem, "Remove one of them.")
    return tuple(names)


def _sku(document: Document, matrix: Matrix, name: str, nodes: tuple[str, ...]) -> Sku:
    location, section = ("skus", name), matrix.skus[name]
    baseline = section.baseline
    if baseline and baseline not in matrix.stacks and baseline.lower() == STORED:
        baseline = STORED
    if baseline is not None:
        _refuse_unknown_stack(document, (*location, "baseline"), baseline, [*matrix.stacks, STORED])
    candidates = _candidates(document, matrix, name)
    device = DeviceSelector(**dict(section.device or {}))
    if not str(device):
        _refuse_needs_of_device(document, matrix, name)
    for glob in section.benchmarks if "benchmarks" in section.model_fields_set else ():
        if not any(matches(defined, glob.partition("/")[0]) for defined in matrix.benchmarks):
            problem = f"'{glob}' is none of your own `benchmarks`"
            raise document.error(
                (*location, "benchmarks"), problem, suggest(glob, matrix.benchmarks)
            )
    query = node_query(document, matrix, name, section)
    variants = {}
    for benchmark, variant in section.variants.items():
        at = (*location, "variants", benchmark)
        options = f"{section.options} {variant.options or ''}"
        source = variant.source and read_kernel(document, (*at, "source"), variant.source, options)
        local = tuple(variant.local) if variant.local else None
        variants[benchmark] = Variant(
            source=source,
            kernel=variant.kernel,
            options=variant.options,
            local=local,
            place=document.place(*at),
        )
    machine = None
    if section.machine:
        machine = find_machine(
            section.machine, document.path.parent, document.place(*location, "machine")
        )
    return Sku(
        name=name,
        device=device,
        baseline=baseline,
        candidates=candidates,
        requires=tuple(section.requires),
        opencl_c=section.opencl_c,
        when=_condition(section.when),
        nodes=nodes,
        suites=tuple(section.suites) if str(device) else (),
        benchmarks=tuple(section.benchmarks),
        options=section.options,
        variants=variants,
        machine=machine,
        query=query,
        resources=section.resources,
        place=document.place(*location),
    )
