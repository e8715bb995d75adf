"""Defines `stacks list`, `stacks install`, `stacks path` and `stacks prune`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from perfgate.cli.options import DEFAULT_MATRIX, Matrix

app = Typer(help="List, install and prune cached stacks.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _default(context: Context, matrix: Matrix = DEFAULT_MATRIX) -> None:
    names = ("list", "install", "path", "prune")
    context.default_map = {name: {"matrix": matrix} for name in names}
    if context.invoked_subcommand is None:
        list_stacks(matrix)


@app.command("list")
def list_stacks(matrix: Matrix = DEFAULT_MATRIX) -> None:
    """Show the matrix's stacks and all that is cached."""
    from perfgate.cli import common
    from perfgate.measure.selection import read_plan
    from perfgate.measure.stacks import cache
    from perfgate.model.units import format_size
    from perfgate.report.document import Document, Table
    from perfgate.scrubber.text import hide

    stacks = read_plan(matrix).stacks if matrix.exists() or matrix != DEFAULT_MATRIX else {}
    prefixes = {name: cache.prefix_of(stack) for name, stack in stacks.items()}
    cached, rows = cache.cached(), []
    for entry in cached:
        names = ", ".join(name for name, prefix in prefixes.items() if prefix == entry.prefix)
        used = f"{entry.last_used:%Y-%m-%d}"
        rows.append(
            (
                names or "(not in the matrix)",
                " ".join(entry.requested),
                format_size(entry.size),
                used,
            )
        )
    for name, stack in stacks.items():
        if prefixes[name] not in [entry.prefix for entry in cached]:
            packages = " ".join(stack.requested)
            state = "not installed" if packages else "needs no install"
            rows.append(
                (name, hide(stack.image or packages), "an image" if stack.image else state, "")
            )
    if rows:
        common.show(Document([Table(("stack", "packages", "size", "last used"), rows, ["size"])]))
    used = (
        f"{format_size(sum(entry.size for entry in cached))} of {format_size(cache.cache_limit())}"
    )
    common.say(f"used: {used}\ncache: {cache.cache_root()}")


@app.command()
def install(
    names: Annotated[
        list[str] | None, Argument(metavar="[STACK]...", help="Else those of this node's SKUs.")
    ] = None,
    matrix: Matrix = DEFAULT_MATRIX,
) -> None:
    """Install stacks now, so that gates need no network."""
    from perfgate.cli import common
    from perfgate.measure import selection

    plan = selection.read_plan(matrix)
    used = {
        name
        for sku in selection.selection_of(plan, here=True).skus
        for name in (sku.baseline, *sku.candidates)
    }
    stacks = [plan.stack(name) for name in names or [n for n in plan.stacks if n in used]]
    with common.progress() as progress:
        selection.install(stacks, progress)
    common.say(f"Ready: {', '.join(stack.name for stack in stacks) or 'nothing; name a stack'}.")


@app.command()
def path(name: Annotated[str, Argument(metavar="STACK")], matrix: Matrix = DEFAULT_MATRIX) -> None:
    """Print a stack's folder, and install it if need be."""
    from perfgate.cli import common
    from perfgate.measure.selection import read_plan
    from perfgate.measure.stacks import cache
    from perfgate.model.errors import InputError

    stack = read_plan(matrix).stack(name)
    with common.progress() as progress, cache.use(stack, progress) as installed:
        if installed is None:
            problem = f"stack '{name}' installs nothing, so it has no folder"
            raise InputError(
                problem, "Name one that has `pip`, `conda`, `deb`, `rpm` or `archive`.", stack.place
            )
    common.say(str(installed.prefix))


@app.command()
def prune(
    matrix: Matrix = DEFAULT_MATRIX,
    everything: Annotated[bool, Option("--all", help="The matrix's own stacks too.")] = False,
) -> None:
    """Remove the cached stacks that the matrix does not name."""
    from perfgate.cli import common
    from perfgate.measure.selection import read_plan
    from perfgate.measure.stacks import cache
    from perfgate.model.units import count

    stacks = [] if everything else read_plan(matrix).stacks.values()
    removed, busy = cache.prune({prefix for stack in stacks if (prefix := cache.prefix_of(stack))})
    for prefix in busy:
        common.say(f"Kept {prefix.name}: a running perfgate uses it.")
    names = f": {', '.join(prefix.name for prefix in removed)}" if removed else ""
    common.say(f"Removed {count(len(removed), 'stack')}{names}.")
