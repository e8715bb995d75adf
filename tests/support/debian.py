"""Debian's programs for the tests that run on request. Nothing is installed on this machine."""

import os
import shutil
import subprocess
from pathlib import Path

import platformdirs
import pytest

from perfgate.store.locks import locked

CACHE = platformdirs.user_cache_path("perfgate-tests")
on_request = pytest.mark.skipif(
    not os.environ.get("PERFGATE_TEST_CLUSTER"), reason="on request: PERFGATE_TEST_CLUSTER=1"
)


def run(*argv, **options):
    """Runs a program that must succeed, and returns its output."""
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def cached(name, build, version=""):
    """Returns the folder of that name in CACHE, which `build(folder)` fills once a version."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with locked(CACHE / f"{name}.lock"):
        if not done.exists() or done.read_text() != version:
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.write_text(version)
    return folder


def unpacked(*packages):
    """Returns a folder that holds the packages, and those that they need and this machine lacks."""

    def unpack(folder):
        (folder / "debs/partial").mkdir(parents=True)
        options = [f"-oDir::Cache::archives={folder}/debs", "-oDebug::NoLocking=1"]
        options += ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
        run("apt-get", "install", *options, *packages)
        for package in folder.glob("debs/*.deb"):
            run("dpkg", "-x", package, folder)
        shutil.rmtree(folder / "debs")

    return cached("+".join(packages), unpack)


def variables(root: Path):
    """Returns the variables under which the programs in an unpacked folder run."""
    programs = [root / name for name in ("usr/bin", "usr/sbin", "bin", "sbin")]
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    return {
        "PATH": ":".join(map(str, [*programs, os.environ["PATH"]])),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }
