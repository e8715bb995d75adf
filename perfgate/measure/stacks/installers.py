"""Fills a folder with a stack's packages, through uv or py-rattler."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from enum import StrEnum
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from perfgate.children import Child
from perfgate.measure.plugins import declared_apis
from perfgate.model.errors import InputError, StackError
from perfgate.model.plan import Stack
from perfgate.progress import Progress
from perfgate.scrubber.text import hide_output

# Packages that need another one of their own release, and do not declare it.
COMPANIONS = {"intel-opencl-rt": "intel-cmplr-lib-rt"}

_FEWEST_FREE_BLOCKS = 256
# Neither uv nor py-rattler has a status or an error type for these two causes. The phrases are
# those of the system and of their HTTP library, and none can be part of a package's name.
_NO_SPACE = re.compile(r"no space left|quota exceeded|file (too large|size limit)", re.IGNORECASE)
_NO_NETWORK = re.compile(
    r"error sending request|dns error|connect error|connection (refused|reset|closed)|timed out"
    r"|network (is|was|timeout|connectivity)|peer certificate|certificate verify",
    re.IGNORECASE,
)


class Cause(StrEnum):
    """The reason why a stack does not install."""

    FULL_DISK = "the disk is full"
    NETWORK = "the package index cannot be reached"
    PACKAGES = "its packages cannot be had"


_REMEDIES = {
    Cause.FULL_DISK: (
        "Free some space (`perfgate stacks prune`), or move the cache with PERFGATE_CACHE."
    ),
    Cause.NETWORK: (
        "Check the network and the proxy. For an offline node, fill the cache beforehand "
        "with `perfgate stacks install`."
    ),
    Cause.PACKAGES: "Check their names and versions, and that they exist for this architecture.",
}


def cause_in(output: str) -> Cause:
    """Reads the cause of a failure from what uv or py-rattler said."""
    if _NO_SPACE.search(output):
        return Cause.FULL_DISK
    if _NO_NETWORK.search(output):
        return Cause.NETWORK
    return Cause.PACKAGES


def install_failure(stack: Stack, detail: str, cause: Cause) -> InputError:
    """Returns a StackError if the stack itself is at fault, which lets a bisect skip it."""
    kind = StackError if cause is Cause.PACKAGES else InputError
    remedy = _REMEDIES[cause]
    said = hide_output(detail).strip()
    # A solver draws a tree of its reasons, and the one that counts is often the last.
    said = f"\n{textwrap.indent(said, '  ')}" if "\n" in said else f" ({said})"
    return kind(f"stack '{stack.name}' does not install: {cause}{said}", remedy, stack.place)


def _silent_end(status: int) -> str:
    return f"uv ended: {signal.strsignal(-status) if status < 0 else f'status {status}'}"


def package_of(requirement: str, conda: bool = False) -> str | None:
    """Returns the name in a pip requirement or a conda spec. A folder has none."""
    if requirement.endswith(".whl") and " @ " not in requirement:
        requirement = Path(requirement).name.partition("-")[0]
    name = re.match(r"(?:\S+::)?(\w[\w.-]*)(?:$|[\s\[=<>!~@;])", requirement)
    if not name:
        return None
    return name[1].lower() if conda else canonicalize_name(name[1])  # To conda, a dot is no dash.


def packages_of(stack: Stack) -> dict[str | None, str]:
    """Returns each of a stack's requirements by the name of its package."""
    return {
        package_of(requirement, bool(stack.conda)): requirement
        for requirement in stack.pip or stack.conda
    }


def conda_specs(stack: Stack) -> list[str]:
    """Returns the stack's own, and what its drivers and its workers need and do not declare."""
    named = packages_of(stack) if stack.conda else {}
    of_drivers = {k: v for api in declared_apis().values() for k, v in api.loader_packages.items()}
    loaders = {loader for package, loader in of_drivers.items() if package in named}
    needs = [spec for spec in conda_needs(stack) if package_of(spec, conda=True) not in named]
    return [*stack.conda, *sorted(loaders - named.keys()), *needs]


def conda_needs(stack: Stack) -> tuple[str, ...]:
    """Returns what a conda stack needs to run its own workers, if its backend is to run in it."""
    api = declared_apis().get(stack.backend) if stack.conda and not stack.python else None
    return api.conda_needs if api else ()


def install_pip(stack: Stack, prefix: Path, downloads: Path, progress: Progress) -> dict[str, str]:
    """Installs a stack's wheels into `prefix`, and returns the version of each package."""
    from uv import find_uv_bin

    def install(*requirements: str) -> dict[str, str]:
        argv = [find_uv_bin(), "pip", "install", "--no-progress", "--color=never"]
        argv += ["--python", stack.python or sys.executable, "--target", str(prefix)]
        # This cache is deleted afterwards, so that pruning a stack really frees its space.
        argv += ["--cache-dir", str(downloads)]
        if stack.exact:
            argv.append("--no-deps")
        argv += ["--", *requirements]
        # uv would apply the settings of whatever project the gate happens to run in.
        env = {**os.environ, "UV_NO_WRAP": "1"}  # A secret on two lines would not be recognised.
        with Child(argv, env, stderr=subprocess.PIPE, cwd=prefix.parent) as uv:
            assert uv.stderr
            said = []
            try:
                for raw in uv.stderr:
                    line = raw.decode(errors="replace")
                    if line.lstrip().startswith(("Download", "Resolved", "Prepared", "Using")):
                        progress.status(f"{stack.name}: {line.strip()}")
                    else:
                        said.append(line)
            except BaseException:
                uv.kill()
                raise
        if uv.returncode:
            detail = "".join(said) or _silent_end(uv.returncode)
            raise install_failure(stack, detail, cause_in(detail))
        found = distributions(path=[str(prefix)])
        return {str(canonicalize_name(package.name)): package.version for package in found}

    installed = install(*stack.pip)
    named = {package_of(requirement) for requirement in stack.pip}
    missing = [
        f"{companion}<={installed[package]}"
        for package, companion in COMPANIONS.items()
        if package in installed and companion not in named | installed.keys()
    ]
    return install(*missing) if missing and not stack.exact else installed


def install_conda(
    stack: Stack, prefix: Path, final: Path, downloads: Path, progress: Progress
) -> dict[str, str]:
    """Installs into `prefix` what will work once that folder is renamed to `final`."""
    import asyncio

    import rattler

    class Reporter(rattler.InstallerReporter):
        total = done = 0

        def on_transaction_start(self, total_operations: int) -> None:
            self.total = total_operations

        def on_transaction_operation_complete(self, operation: int) -> None:
            self.done += 1
            text = f"{stack.name}: {self.done} of {self.total} packages"
            progress.status(text, self.done / self.total)

    async def solve_and_install() -> dict[str, str]:
        records = await rattler.solve(
            stack.channels,
            # The strict form refuses conda's own `name=version=build`.
            [rattler.MatchSpec(spec, strict=False) for spec in conda_specs(stack)],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            target_prefix=prefix,
            alternative_target_prefix=final,
            cache_dir=downloads / "packages",
            show_progress=False,
            reporter=Reporter(),  # type: ignore[abstract]  # The other callbacks do nothing.
        )
        return {record.name.normalized: str(record.version) for record in records}

    progress.status(f"{stack.name}: resolving")
    try:
        return asyncio.run(solve_and_install())
    except Exception as error:  # The errors of rattler share no base class.
        is_full = os.statvfs(downloads).f_bavail < _FEWEST_FREE_BLOCKS
        cause = Cause.FULL_DISK if is_full else cause_in(str(error))
        raise install_failure(stack, str(error), cause) from None
