"""This module writes the scripts that show a fault without perfgate."""

import shlex
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from perfgate.model.fingerprint import StackRecord
from perfgate.model.run import Measurement, Result
from perfgate.scrubber.digests import without_digest
from perfgate.scrubber.text import HIDDEN

# The part of reproduce.py.j2 that stands for each workload.
_MODES = {
    "cold-build": "build",
    "first-launch": "build",
    "binary-load": "build",
    "transfer": "transfer",
    "copy": "copy",
    "allocation": "allocation",
    "largest": "largest",
    "python": "python",
    "mirror": "memory",
    "footprint": "memory",
    "allocation-leak": "leak",
    "build-leak": "leak",
    "context-leak": "leak",
}
_STOPWATCH = (
    "import resource, subprocess, sys, time; start = time.time(); "
    "status = subprocess.call(sys.argv[1:]); "
    "kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss; "
    'print(f"{time.time() - start:.3f} s, {kib >> 10} MiB at the peak"); sys.exit(status)'
)


def _quoted(word: str) -> str:
    """Quotes a word, but lets the shell fill in the home folder and the stack's folder."""
    quoted = "'" + word.replace("'", "'\\''") + "'"
    if "~/" not in word and "{prefix}" not in word:
        return shlex.quote(word)
    filled = quoted.replace("~/", "'\"$HOME\"'/").replace("{prefix}", "'\"$PWD/$1\"'")
    return filled.removeprefix("''")


def _variables(stack: StackRecord) -> list[str]:
    settings = {key: without_digest(value) for key, value in stack.settings.items()}
    own = {k[4:]: v for k, v in settings.items() if k.startswith("env.") and v != HIDDEN}
    folders: tuple[str, ...] = ("lib",) if stack.installer else ()
    if stack.unpacking:
        folders = stack.unpacking.library_folders
    if folders:
        path = [f"{{prefix}}/{folder}" for folder in folders]
        own["LD_LIBRARY_PATH"] = ":".join(filter(None, [*path, own.get("LD_LIBRARY_PATH")]))
    return [f"{name}={_quoted(value)}" for name, value in own.items()]


def reproducer(sides: Mapping[str, Measurement], result: Result | None) -> dict[str, str]:
    """Returns the scripts by file name, for the sides `good` and `bad`.

    Without a result, the script only lists the devices.
    """
    environment = Environment(
        loader=PackageLoader("perfgate.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"sh": _quoted, "py": repr}
    benchmark, mode = result and result.benchmark, "devices"
    if benchmark:
        mode = _MODES.get(benchmark.workload, "kernel" if benchmark.source else "theirs")
    command = None
    if benchmark and benchmark.is_program:
        first = []
        if benchmark.workload == "pytest":
            first = ["{python}", "-m", "pytest", "--benchmark-only"]
        values = {"{python}": "python3", "{results}": "results.json", "{device}": "0"}
        command = [values.get(word, word) for word in (*first, *benchmark.params["argv"])]
        if benchmark.params["read"] == {}:
            command = ["python3", "-c", _STOPWATCH, *command]
    loaded = next((side.fingerprint for side in sides.values() if side.fingerprint), None)
    stacks = {role: side.stack for role, side in sides.items() if side.stack}
    if "bad" in stacks and not stacks["bad"].driver:
        # A stored baseline was measured with the node's own driver too.
        stacks = {"good": stacks["bad"]} | stacks
    values_of_both = {
        "mode": mode,
        "benchmark": benchmark,
        "params": benchmark.params if benchmark else {},
        "arguments": result.setup.arguments if result and result.setup else None,
        "kind": loaded.device.type.upper() if loaded else "ALL",
        "stacks": stacks,
        "variables": {role: _variables(stack) for role, stack in stacks.items()},
        "command": command,
        "build": benchmark.own.build if benchmark and benchmark.own else (),
    }
    files = {"run.sh": environment.get_template("run.sh.j2").render(values_of_both)}
    if mode != "theirs":
        files["reproduce.py"] = environment.get_template("reproduce.py.j2").render(values_of_both)
    if benchmark and benchmark.source:
        files["kernel.cl"] = benchmark.source
    return files
