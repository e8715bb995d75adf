"""A change to the code must not move a verdict by accident."""

import json

import pytest

from tests.conftest import with_samples
from tests.support.recorded import FIXTURES, OWN, SHARED_DATA, answers, digests


@pytest.mark.parametrize(
    "cases", [*OWN, *(pytest.param(cases, marks=with_samples) for cases in SHARED_DATA)]
)
def test_verdicts_are_as_recorded(cases):
    recorded = json.loads((FIXTURES / "verdicts.json").read_text())
    assert digests(answers(cases)) == recorded[cases.__name__]
