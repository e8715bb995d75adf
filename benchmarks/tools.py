"""`asv continuous`, pytest-benchmark and perfgate, each run whole on one kernel and its slowdowns.

uv run --group study python benchmarks/tools.py [--turns 3]

All time the same function on Intel's runtime. Each has its default settings. pytest-benchmark has
no default threshold, and gets `min:5%` from its manual.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from common import COMMAND, STACKS, table

from perfgate.measure.survey import ready_stacks
from perfgate.progress import Progress

STEPS = 200
CHANGES = {"unchanged": 1, "10% slower": 1.1, "twice as slow": 2}
WORK = """
import numpy as np, pyopencl as cl
SOURCE = '''kernel void chain(global float *a) {
    float x = a[get_global_id(0)];
    for (int n = 0; n < %d; n++) x = x * 0.5f + 1;
    a[get_global_id(0)] = x;
}'''

def prepare(device=None):
    context = cl.Context(cl.get_platforms()[0].get_devices())
    queue, kernel = cl.CommandQueue(context), cl.Program(context, SOURCE).build().chain
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    data = cl.Buffer(context, flags, hostbuf=np.ones(2**15, np.float32))
    return lambda: kernel(queue, (2**15,), None, data).wait()
"""
FILES = {
    "setup.py": "from setuptools import setup\nsetup(name='work', py_modules=['work'])\n",
    "test_work.py": "import work\ndef test_chain(benchmark):\n    benchmark(work.prepare())\n",
    "suite/__init__.py": "",
    "suite/chain.py": (
        "import work\nclass Chain:\n    def setup(self):\n        self.call = work.prepare()\n"
        "    def time_chain(self):\n        self.call()\n"
    ),
    ".gitignore": "__pycache__\n.*\nenv\nresults\nreports\n",
}


def write_project(folder):
    asv = {"version": 1, "project": "work", "repo": ".", "branches": ["HEAD"]}
    asv |= {"benchmark_dir": "suite", "environment_type": "virtualenv"}
    # asv's own environments get the one file, and this interpreter's packages through the path.
    copy = "import shutil, site; shutil.copy('work.py', site.getsitepackages()[0])"
    asv |= {"build_command": [], "uninstall_command": []}
    asv["install_command"] = [f'in-dir={{build_dir}} python -c "{copy}"']
    asv["matrix"] = {"req": {"pyopencl": ""}}
    matrix = {"version": 1, "stacks": {"intel": {"pip": list(STACKS["intel"].pip)}}}
    matrix["skus"] = {"cpu": {"device": {"type": "cpu"}, "candidate": "intel", "suites": []}}
    matrix["benchmarks"] = {"chain": {"python": "work.py:prepare"}}
    files = FILES | {"asv.conf.json": json.dumps(asv), "matrix.yaml": json.dumps(matrix)}
    (folder / "suite").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turns = parser.parse_args().turns
    results = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as name,
        ready_stacks([STACKS["intel"]], Progress()) as (ready,),
    ):
        folder, driver = Path(name), os.environ | ready.command.env | {"HOME": name}

        def call(*argv, env=driver, answers=(0,)):
            done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
            if done.returncode not in answers:
                raise SystemExit(done.stdout + done.stderr)
            return done

        def commit(factor):
            (folder / "work.py").write_text(WORK % round(STEPS * factor))
            call("git", "add", "--all")
            who = ["-c", "user.name=study", "-c", "user.email=study@example.invalid"]
            call("git", *who, "commit", "--allow-empty", "--message", "Set the steps")

        def asv():
            done = call(sys.executable, "-m", "asv", "continuous", "HEAD~", "HEAD", answers=(0, 1))
            if "SIGNIFICANTLY" not in done.stdout or "failed" in done.stdout:
                raise SystemExit(done.stdout + done.stderr)
            return "regression" if done.returncode else "pass"

        def pytest_benchmark():
            pytest = sys.executable, "-m", "pytest", "-p", "no:perfgate", "test_work.py"
            call("git", "checkout", "HEAD~")
            call(*pytest, "--benchmark-autosave")
            call("git", "checkout", "-")
            flags = "--benchmark-compare", "--benchmark-compare-fail=min:5%"
            done = call(*pytest, *flags, answers=(0, 1))
            if done.returncode and "has regressed" not in done.stdout + done.stderr:
                raise SystemExit(done.stdout + done.stderr)
            return "regression" if done.returncode else "pass"

        def perfgate():
            gate = COMMAND, "gate", "--against", "HEAD~", "--json"
            return json.loads(call(*gate, env=None, answers=(0, 1, 3)).stdout)["outcome"]

        write_project(folder)
        call("git", "init")
        commit(1), commit(1)
        call(sys.executable, "-m", "asv", "machine", "--yes")
        # Installing is not timed. This command exits with 1 even when it works.
        call(sys.executable, "-m", "asv", "setup", answers=(0, 1))
        tools = {"`asv continuous`": asv, "pytest-benchmark": pytest_benchmark}
        tools["`perfgate gate --against`"] = perfgate
        for change in [*CHANGES] * turns:
            commit(1), commit(CHANGES[change])
            for title, tool in tools.items():
                start = time.perf_counter()
                results[title, change].append((tool(), time.perf_counter() - start))
                print(title, change, *results[title, change][-1], file=sys.stderr)

    def cell(own):
        outcomes = Counter(outcome for outcome, _ in own)
        said = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common())
        return f"{said}; {median(seconds for _, seconds in own):.0f} s"

    rows = [[title, *(cell(results[title, change]) for change in CHANGES)] for title in tools]
    table(["tool", *CHANGES], rows)


if __name__ == "__main__":
    main()
