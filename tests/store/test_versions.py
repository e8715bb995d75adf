"""What a release stored stays valid when a stack or a policy gains, renames or moves a field."""

import json
from dataclasses import dataclass, field, fields, make_dataclass

import pytest

from perfgate.ledger.definitions import digest_of
from perfgate.model.plan import Stack
from perfgate.store import versions
from perfgate.store.versions import text_in_version_1

SETTINGS = {"name": "new", "pip": ("driver==2",), "env": {"A": "1"}}
RELEASED_TEXT = (
    "Stack(name='new', pip=('driver==2',), conda=(), channels=('conda-forge',), icd=None, "
    "env={'A': '1'}, pass_env=(), python=None, launcher=(), backend='opencl', "
    "allocation='device', fallback=None, spirv=False, expect=Expect(driver=None, platform=None, "
    "kernel=None, modules={}, libraries={}, firmware=None, packages={}), place=None, exact=False, "
    "may_be_twin=False)"
)


@dataclass(frozen=True)
class Guest:
    path: str


@pytest.fixture
def later_stack(monkeypatch):
    """A later release's Stack: renamed, reordered, with `pip` as `wheels`, and with a `guest`."""
    members = [
        (
            "wheels" if old.name == "pip" else old.name,
            old.type,
            field(default=old.default, default_factory=old.default_factory),
        )
        for old in reversed(fields(Stack))
    ]
    later = make_dataclass("Driver", [("guest", Guest, None), *members], kw_only=True)
    monkeypatch.setitem(versions._CLASSES_1, later, versions._CLASSES_1[Stack])
    monkeypatch.setitem(versions._FIRST_NAMES, (later, "wheels"), "pip")
    return lambda **more: later(name="new", wheels=SETTINGS["pip"], env=SETTINGS["env"], **more)


def test_a_later_stack_has_the_digests_of_the_released_one(later_stack):
    assert text_in_version_1(Stack(**SETTINGS)) == RELEASED_TEXT
    assert text_in_version_1(later_stack()) == RELEASED_TEXT
    assert digest_of(later_stack()) == digest_of(Stack(**SETTINGS)) == digest_of(SETTINGS)


@pytest.mark.parametrize("identity", [text_in_version_1, digest_of])
def test_a_later_field_counts_once_it_is_set(later_stack, identity):
    stacks = [later_stack(guest=guest) for guest in (None, Guest("a.sif"), Guest("b.sif"))]
    assert len(set(map(identity, stacks))) == 3


@pytest.mark.parametrize("kind", versions._CLASSES_1)
def test_each_field_of_version_1_is_still_there_or_has_its_first_name_listed(kind):
    _, shown, _ = versions._CLASSES_1[kind]
    names = {versions._FIRST_NAMES.get((kind, now.name), now.name) for now in fields(kind)}
    assert names >= set(shown.split())


@pytest.mark.parametrize("kind", versions._MIGRATIONS)
def test_a_migration_leaves_a_damaged_document_to_its_validation(kind):
    damaged = {"version": 1, "benchmarks": 3, "visits": [], "what": None, "columns": [{}]}
    before = json.dumps(damaged)
    versions.migrate(kind, damaged)
    assert json.dumps(damaged) == before
