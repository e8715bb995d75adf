"""Serves `gate --against`: copies of two git revisions, and the exit code for `git bisect run`."""

import filecmp
import mimetypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from perfgate.commands import execute
from perfgate.matrix.document import read_document
from perfgate.measure.selection import read_plan
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Outcome, Trait
from perfgate.model.git import ABORT, BAD, GOOD, SKIP
from perfgate.model.pair import Comparison
from perfgate.model.plan import Plan, Revision, SharedPath
from perfgate.model.run import Measurement
from perfgate.store.files import write_failure

_TIMEOUT = 600.0
_SUBMODULE_MODE = "160000"
_DATA_SUFFIXES = (
    "", "arrow", "bin", "ckpt", "csv", "dat", "data", "db", "gguf", "gz", "h5", "hdf5", "json",
    "jsonl", "md", "model", "mtx", "nc", "npy", "npz", "onnx", "parquet", "pt", "pth", "raw",
    "safetensors", "sqlite", "tfrecord", "tsv", "txt", "xz", "yaml", "zst",
)  # fmt: skip
_BUILD_FOLDER = re.compile(r"(.*[-_.])?(build|dist|target|bin|lib)([-_.].*)?")
_MOST_FILES = 10_000  # So many files of a folder show what it holds.
_LONGEST_SCRIPT = 2**20


def _git(folder: Path, remedy: str, *args: str, **env: str) -> str:
    output = execute(["git", *args], _TIMEOUT, env=env | {"GIT_OPTIONAL_LOCKS": "0"}, cwd=folder)
    if output.failure:
        raise InputError(f"--against: {output.complaint}", remedy, Place(str(folder)))
    return os.fsdecode(output.stdout).removesuffix("\n")


def _export(root: Path, commit: str, to: Path) -> None:
    """Checks a commit out through a separate index. Unlike an archive, that omits no file."""
    index, remedy = {"GIT_INDEX_FILE": f"{to}.index"}, "Check the repository with `git fsck`."
    to.mkdir()
    _git(root, remedy, "read-tree", "--no-sparse-checkout", commit, **index)
    _git(root, remedy, "checkout-index", "--all", f"--prefix={to}/", **index)
    for entry in _git(root, remedy, "ls-files", "--stage", "-z", **index).split("\0"):
        about, _, name = entry.partition("\t")
        if about.startswith(_SUBMODULE_MODE) and (root / name / ".git").exists():
            shutil.rmtree(to / name, ignore_errors=True)
            _export(root / name, about.split()[1], to / name)
    Path(f"{to}.index").unlink(missing_ok=True)


def _copy(root: Path, to: Path) -> None:
    """Copies what git does not ignore. An ignored build would be the same on both sides."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in set(filter(None, _git(root, "Check the repository.", *listing).split("\0"))):
        source = root / name
        # Git still lists the files of a folder that a link has replaced.
        if any((root / folder).is_symlink() for folder in Path(name).parents[:-1]):
            continue
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, to / name, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy(source, to / name)


def _keep_links_inside(tree: Path, root: Path) -> None:
    """Points absolute links at the copy, or both sides would get the working tree's file."""
    for link in [path for path in tree.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_relative_to(root) and (copy := tree / target.relative_to(root)).exists():
            link.unlink()
            link.symlink_to(copy)


def _add_file(source: Path, tree: Path, name: Path) -> None:
    """Copies a file into a tree. A link that is in its way goes, because it may lead outside."""
    for part in [*reversed(name.parents), name]:
        if (tree / part).is_symlink():
            (tree / part).unlink()
    (tree / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, tree / name)


def _is_data(path: Path, root: Path) -> bool:
    """Whether nothing suggests that this was made from the checkout's code.

    A Python environment counts too, since each side's own modules come before those in it.
    """
    inside = [folder for folder in (path, *path.parents) if root in folder.parents]
    if any((folder / mark).exists() for folder in inside for mark in ("pyvenv.cfg", "conda-meta")):
        return True
    if any(_BUILD_FOLDER.fullmatch(folder.name) for folder in inside if folder.is_dir()):
        return False
    files = islice(path.rglob("*"), _MOST_FILES) if path.is_dir() else [path]
    return all(_is_data_file(file) for file in files if file.is_file())


def _is_data_file(file: Path) -> bool:
    kind = (mimetypes.guess_type(file.name)[0] or "").partition("/")[0]
    if kind in ("image", "audio", "video"):
        return True
    with suppress(OSError), file.open("rb") as content:
        is_program = content.read(4).startswith((b"\x7fELF", b"#!"))
        return file.suffix[1:].lower() in _DATA_SUFFIXES and not is_program
    return False


def _paths_into(root: Path, text: str) -> list[str]:
    """Returns the checkout's paths that a text names, relative to the checkout."""
    return re.findall(re.escape(str(root)) + r"""(?![\w.-])/*([^\s"'`:,;>)|&]*)""", text)


def _named_indirectly(plan: Plan, root: Path) -> Iterator[SharedPath]:
    """Yields the checkout's paths that a command reaches through a link or names in its script."""
    for benchmark in plan.benchmarks:
        assert benchmark.own
        words = [*benchmark.params.get("argv", ()), *benchmark.own.build]
        words.append((benchmark.own.function or "").rpartition(":")[0])
        for word in set(" ".join(words).split()):
            file = Path(benchmark.own.folder, word)
            if word.startswith("/") or not os.access(file, os.R_OK):
                continue
            text = str(file.resolve())
            if file.is_file() and file.stat().st_size < _LONGEST_SCRIPT:
                text += "\n" + re.sub(r"(?m)^\s*#(?!!).*", "", file.read_text(errors="replace"))
            yield from _existing(root, text, ("benchmarks", benchmark.name.partition("/")[0]))


def _named_by_stacks(plan: Plan, root: Path) -> Iterator[SharedPath]:
    for name, stack in plan.stacks.items():
        # Each side's own copy of these folders comes first on Python's path.
        values = [value for key, value in stack.env.items() if key != "PYTHONPATH"]
        yield from _existing(root, "\n".join(values), ("stacks", name))


def _existing(root: Path, text: str, named_by: tuple[str, str]) -> Iterator[SharedPath]:
    for path in (root / rest for rest in _paths_into(root, text)):
        if os.path.lexists(path):
            yield SharedPath(str(path), named_by, _is_data(path, root))


def _shared_paths(
    plan: Plan, tree: Path, matrix: Path, root: Path, label: str
) -> Iterator[SharedPath]:
    """Yields the checkout's paths that benchmarks name. It refuses a tracked one in the matrix."""
    yield from _named_indirectly(plan, root)
    document = read_document(tree / matrix, "")
    texts = [
        (location, written)
        for location, written in document.spellings.items()
        if location[0] == "benchmarks" or {"variants", "options"} & set(location[2:3])
    ]
    for benchmark in plan.benchmarks:  # A kernel's source keeps the names of its headers.
        sources = [
            benchmark.source,
            *(v.source or "" for v in (benchmark.own.variants if benchmark.own else ())),
        ]
        texts += [(("benchmarks", benchmark.name.partition("/")[0]), source) for source in sources]
    for name, sku in plan.skus.items():
        texts += [(("skus", name), variant.source or "") for variant in sku.variants.values()]
    for location, written in texts:
        for rest in _paths_into(root, written):
            if "build" in location[2:3] or (tree / rest).exists() or not (root / rest).exists():
                raise InputError(
                    f"{root / rest} is in your checkout, so both sides would use the same one",
                    "Write it relative to the matrix, in both revisions.",
                    replace(document.place(*location), file=f"{label}:{matrix}"),
                )
        yield from _existing(root, written, (str(location[0]), str(location[1])))


def _differ(old: Path, new: Path, but: Path) -> bool:
    """Whether a file that both trees have differs between them, but for one."""
    before, after = (
        {path.relative_to(tree) for path in tree.rglob("*") if path.is_file()} - {but}
        for tree in (old, new)
    )
    return any(not filecmp.cmp(old / name, new / name, shallow=False) for name in before & after)


def _plan_in(tree: Path, matrix: Path, root: Path, label: str) -> Plan:
    """Reads a copy's matrix, and makes even an editable install import from that copy."""
    try:
        plan = read_plan(tree / matrix)
    except InputError as error:
        place = error.place and replace(error.place, file=f"{label}:{matrix}")
        problem = error.problem.replace(f"{tree}/", "")
        raise InputError(problem, f"{error.remedy} Ignored files are not copied.", place) from None
    inside = [Path(p).resolve() for p in sys.path if p and Path(p).resolve().is_relative_to(root)]
    folders = [
        tree / path.relative_to(root) for path in inside if "site-packages" not in path.parts
    ]
    folders += [(tree / matrix).parent / "src", (tree / matrix).parent, tree / "src", tree]
    paths = tuple(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
    benchmarks = (replace(b, own=b.own and replace(b.own, paths=paths)) for b in plan.benchmarks)
    return replace(plan, benchmarks=tuple(benchmarks))


@contextmanager
def against(plan: Plan, revision: str) -> Iterator[Plan]:
    """Adds a revision to the plan. The stacks, policy and devices stay the working tree's."""
    folder = plan.path.parent.resolve()
    root = Path(
        _git(folder, "Keep the matrix in a git repository.", "rev-parse", "--show-toplevel")
    )
    remedy = f"Check that '{revision}' is a commit. A shallow clone lacks it until it is fetched."
    commit = _git(
        root, remedy, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    )
    matrix = (folder / plan.path.name).relative_to(root)
    with tempfile.TemporaryDirectory(prefix="perfgate-", ignore_cleanup_errors=True) as scratch:
        # The names are equally long, because a path's length moves a process's stack.
        old, new = Path(scratch).resolve() / "old", Path(scratch).resolve() / "new"
        try:
            _export(root, commit, old)
            _copy(root, new)
            for tree in (old, new):
                _keep_links_inside(tree, root)
                if not (tree / matrix).exists():
                    _add_file(plan.path, tree, matrix)
        except OSError as error:
            raise write_failure(Path(scratch), error) from None
        then = _plan_in(old, matrix, root, label=revision)
        now = _plan_in(new, matrix, root, label="working tree")
        paths = list(_shared_paths(then, old, matrix, root, label=revision))
        paths += _shared_paths(now, new, matrix, root, label="working tree")
        shared = tuple(dict.fromkeys([*paths, *_named_by_stacks(plan, root)]))
        has_changes = _differ(old, new, but=matrix)
        earlier = Revision(revision, commit[:12], then.benchmarks, then.skus, shared, has_changes)
        yield replace(plan, benchmarks=now.benchmarks, earlier=earlier)


def has_file(revision: str, file: Path) -> bool:
    argv = ["git", "cat-file", "-e", "--end-of-options", f"{revision}:./{os.path.relpath(file)}"]
    return not execute(argv, _TIMEOUT).failure


def without_suites(plan: Plan) -> Plan:
    """Drops the built-in benchmarks, which are equal on both sides unless a SKU changes them."""
    assert plan.earlier
    adapted = {name for name, sku in plan.skus.items() if sku.variants or sku.options}
    if not (plan.benchmarks or plan.earlier.benchmarks or adapted):
        problem = "--against compares your own code, and the matrix has none"
        raise InputError(problem, "Add `benchmarks`; see docs/workloads.md.", Place(str(plan.path)))
    skus = {
        name: sku if name in adapted or not plan.benchmarks else replace(sku, suites=())
        for name, sku in plan.skus.items()
    }
    return replace(plan, skus=skus)


def git_bisect_code(comparison: Comparison) -> int:
    """Returns a gate's exit code. Git would take any ordinary failure for a bad commit."""
    verdict = comparison.verdict
    codes = {finding.code for finding in verdict.findings if finding.outcome}
    baselines = [p.baseline for p in comparison.pairs if isinstance(p.baseline, Measurement)]
    # Another revision, or a baseline without its device, is as broken for every commit.
    baseline_is_broken = any(
        not fault.benchmark or (side.stack and side.stack.revision)
        for side in baselines
        for fault in side.faults
    )
    lasting = (code for code in codes if not code.has(Trait.SKIPS_COMMIT))
    if baseline_is_broken or any(c.has(Trait.UNSOUND | Trait.HALTS_GIT_BISECT) for c in lasting):
        return ABORT
    slower = any(m.measured_worse for m in verdict.metrics)
    if any(code.has(Trait.SKIPS_COMMIT) for code in codes) and not slower:
        return SKIP
    return {Outcome.PASS: GOOD, Outcome.REGRESSION: BAD}.get(verdict.outcome, SKIP)
