"""Folders that perfgate shares with a user."""

import os
import shutil

from tests.conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"


def copy_fixture(name, to):
    shutil.copytree(FIXTURES / name, to, dirs_exist_ok=True)


def snapshot(folder):
    """Returns the content of every file and the target of every link."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for name in [*folders, *files]:
            path = folder / parent / name
            if path.is_symlink():
                found[str(path.relative_to(folder))] = path.readlink()
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_bytes()
    return found


def is_intact(folder, before):
    return before.items() <= snapshot(folder).items()


def visible(folder):
    return {name for name in snapshot(folder) if not name.startswith(".")}
