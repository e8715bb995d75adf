import compileall
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.progress import Progress
from perfgate.store.locks import locked
from tests.support.fork_server import end_servers
from tests.support.forked import WITH_FORKS, can_fork, fork_children, run_forked
from tests.support.nodes import Node, can_enter
from tests.support.results import Folders
from tests.support.shim import (
    LEVEL_ZERO_HEADERS,
    OPENCL_HEADERS,
    build_cuda,
    build_level_zero,
    build_shim,
    kernel_cache,
)

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
POCL = "pocl-cpu=7.1"
# Nothing that a noisy machine does to a clean benchmark may decide a test.
# Loose error rates halve the rounds.
HASTY = {"false_alarm": "25%", "false_pass": "25%"}
LENIENT = HASTY | {"tolerance": "300%", "p99_tolerance": "3000%"}
# A test that uses one of these needs a browser, a stand-in node or a download.
SLOW_FIXTURES = {"browser", "on_node", "pocl", "mesa", "sdk"}
_TURN = []  # It holds this process's lock on the machine, while it has one.
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="Intel's runtime is for x86-64")
with_samples = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared samples are not here")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    """Also under PYTHONDONTWRITEBYTECODE, which would slow each of hundreds of commands down."""
    compileall.compile_dir(ROOT / "perfgate", quiet=1)
    os.fsync = lambda file: None  # No test cuts the power.
    kernel_cache()  # Before xdist starts its workers, so that they share it.
    # Commands must not talk to the CI that runs these tests.
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "PERFGATE_RESULTS"):
        os.environ.pop(name, None)


def pytest_xdist_auto_num_workers(config):
    """With --all there is one worker more than cores, since many tests sleep through hangs."""
    return len(os.sched_getaffinity(0)) + config.getoption("all")


def pytest_sessionfinish():
    while _TURN:  # The run has stopped early.
        _TURN.pop().close()
    if "PYTEST_XDIST_WORKER" not in os.environ:
        end_servers(kernel_cache())


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test, not only the quick ones")


def runs_quick_tests_only(config):
    """Whoever picks tests by a path, a keyword, a marker or --lf gets all that match."""
    return not any(map(config.getoption, ("all", "file_or_dir", "keyword", "markexpr", "lf")))


def is_quick(item):
    markers = {marker.name for marker in item.iter_markers()}
    is_slow = markers & {"driver", "slow"} or SLOW_FIXTURES & set(item.fixturenames)
    return "smoke" in markers or not is_slow


def pytest_terminal_summary(terminalreporter, config):
    if runs_quick_tests_only(config):
        terminalreporter.write_line("These were the quick tests. `pytest --all` runs every test.")


def pytest_collection_modifyitems(config, items):
    if runs_quick_tests_only(config):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
    # Later, a test that is marked `alone` would idle a core until some long test ends.
    items.sort(key=lambda item: not item.get_closest_marker("alone"))


@pytest.fixture(scope="session", autouse=True)
def data_home(tmp_path_factory):
    """The drivers that tests keep stay out of the user's home, where nothing would evict them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    """Tests run side by side, but one that is marked `alone` has the machine to itself.

    Several of those in a row keep it, or each would wait for some long test to end.
    """
    folder, is_alone = Path(kernel_cache()), bool(item.get_closest_marker("alone"))
    if not _TURN:
        with locked(folder / "next.lock"):
            _TURN.append(turn := ExitStack())
            turn.enter_context(locked(folder / "machine.lock", shared=not is_alone))
    try:
        return (yield)
    finally:
        if not (is_alone and nextitem and nextitem.get_closest_marker("alone")):
            _TURN.pop().close()


def require(present, what):
    """In CI, a missing tool fails the test."""
    if not present and not os.environ.get("CI"):
        pytest.skip(f"not installed: {what}")


def installed(*packages):
    """The folder of these conda packages, for as long as the context lasts."""
    return cache.use(Stack("tools", conda=packages), Progress())


def empty_cache(folder):
    """Makes a cache without stacks. It has the bytecode and the digests, which take seconds."""
    cache.bytecode_folder().mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True)
    (folder / "bytecode").symlink_to(cache.bytecode_folder())
    for digests in cache.cache_root().glob("digests-*.json"):
        shutil.copy(digests, folder)
    return str(folder)


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def verdict(self):
        return json.loads(self.out)

    @property
    def faults(self):
        """The findings that bear on the outcome."""
        return [finding for finding in self.verdict["findings"] if finding["outcome"]]

    @property
    def notes(self):
        return {f["code"]: f["message"] for f in self.verdict["findings"] if not f["outcome"]}

    def metric(self, benchmark, name):
        metrics = self.verdict["metrics"]
        return next(m for m in metrics if (m["benchmark"], m["metric"]) == (benchmark, name))

    def outcomes(self, benchmark):
        metrics = self.verdict["metrics"]
        return {m["metric"]: m["outcome"] for m in metrics if m["benchmark"] == benchmark}


class Project:
    """A user's folder, and the perfgate command in it."""

    def __init__(self, folder):
        self.folder = folder
        self.node = None  # Commands run on this stand-in node, if there is one.
        self.must_fork = False  # So many tests share its Python variables that a server pays.
        self.env = os.environ | {"PERFGATE_LOCKS": str(folder / "locks")}

    def matrix(self, baseline=None, candidate=None, sku=None, **top):
        """Stacks `old` and `new`, which are PoCL with whatever is given."""
        stacks = {
            "old": {"conda": [POCL]} | (baseline or {}),
            "new": {"conda": [POCL]} | (candidate or {}),
        }
        cpu = {"device": {"type": "cpu"}, "baseline": "old", "candidate": "new"} | (sku or {})
        matrix = {"version": 1, "stacks": stacks, "skus": {"cpu": cpu}} | top
        (self.folder / "matrix.yaml").write_text(json.dumps(matrix, indent=1, default=str))

    def start_afresh(self):
        """From now on each worker and each agent starts as it does for users, and is no fork."""
        self.env["PERFGATE_TEST_FRESH"] = "1"

    def start(self, *args, forks=False, **options):
        """Starts the command in a new interpreter. Its workers are new too, unless it `forks`."""
        argv = [*(WITH_FORKS if forks else [sys.executable, "-m", "perfgate"]), *map(str, args)]
        argv = [*self.node.launcher, *argv] if self.node else argv
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, cwd=self.folder, env=self.env, **pipes, **options)

    def __call__(self, *args, **options):
        mounts = self.node.mounts if isinstance(self.node, Node) else None
        if options or (self.node and not mounts) or not (self.must_fork or can_fork(self.env)):
            process = self.start(*args, **options)
            out, err = process.communicate(timeout=900)
            code = process.returncode
        else:
            words = list(map(str, args))
            code, out, err = run_forked(words, self.folder, self.env, timeout=900, mounts=mounts)
        assert "Traceback" not in err, err
        assert "by a bug in perfgate" not in err, err
        return Done(code, out, err)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def git(self, *args, check=True):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        argv = ["git", *who, *args]
        done = subprocess.run(argv, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout.strip()

    def commit(self, message):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD")

    def gate(self, *benchmarks, args=()):
        return self(
            "gate", "--json", *(word for name in benchmarks for word in ("-k", name)), *args
        )


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def browser():
    """A real Chromium, for tests/support/browser.py."""
    from playwright.sync_api import sync_playwright

    found = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    require(any(found), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, found)))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def measures_here(project, monkeypatch):
    """Lets a test measure in its own process, with its project's locks and with forked workers."""
    monkeypatch.setenv("PERFGATE_LOCKS", project.env["PERFGATE_LOCKS"])
    fork_children(kernel_cache(), monkeypatch.setattr)


@pytest.fixture
def folders(tmp_path):
    return Folders(tmp_path)


@pytest.fixture
def passing(folders):
    """Two folders of results whose comparison passes."""
    folders.five(lambda *_: folders.google(("copy", 10)))
    return folders


@pytest.fixture
def on_node(project, tmp_path_factory):
    """Puts the project on a new stand-in node, which is described as in nodes.py."""
    require(can_enter(), "cc, and unshare with overlay mounts")
    require(OPENCL_HEADERS.is_dir(), "OpenCL's headers (opencl-c-headers)")
    require(LEVEL_ZERO_HEADERS.is_dir(), "Level Zero's loader and headers (libze-dev)")

    def enter(*args, **settings):
        project.node = Node(tmp_path_factory.mktemp("node"), *args, **settings)
        project.env["XDG_DATA_HOME"] = str(project.folder / "data")
        return project.node

    return enter


@pytest.fixture(scope="session")
def fault(tmp_path_factory):
    """A stack's settings that plant the named fault in its driver."""
    shim = build_shim(tmp_path_factory.mktemp("shim"))

    def settings(name, kernel=None, amount=0, **env):
        env |= {"LD_PRELOAD": str(shim), "FAULT": name, "FAULT_AMOUNT": str(amount)}
        return {"env": env | ({"FAULT_KERNEL": kernel} if kernel else {})}

    return settings


@pytest.fixture(scope="session")
def pocl():
    """Where PoCL is installed."""
    with installed(POCL) as stack:
        yield stack.prefix


@pytest.fixture(scope="session")
def level_zero(tmp_path_factory):
    """A stack on the real loader and a stand-in driver, whose devices are as in stand_in.h."""
    require(LEVEL_ZERO_HEADERS.is_dir(), "Level Zero's loader and headers (libze-dev)")
    driver = build_level_zero(tmp_path_factory.mktemp("level-zero"))

    def stack(devices="g", **env):
        env = {f"STAND_IN_{key.upper()}": value for key, value in env.items()}
        own = {"backend": "level_zero", "icd": str(driver), "env": env | {"STAND_IN": devices}}
        return {"conda": []} | own

    return stack


@pytest.fixture(scope="session")
def cuda(tmp_path_factory):
    """A stack on the real bindings and NVRTC, and a stand-in driver."""
    folder = build_cuda(tmp_path_factory.mktemp("cuda"))

    def stack(devices="g", **env):
        env = {f"STAND_IN_{key.upper()}": value for key, value in env.items()}
        env |= {"STAND_IN": devices, "LD_LIBRARY_PATH": str(folder)}
        return {"conda": [], "backend": "cuda", "env": env}

    return stack
