from dataclasses import dataclass

from perfgate.store import documents
from perfgate.store.journal import JOURNAL, entries


@dataclass(frozen=True)
class Step:
    number: int


def test_empty_lines_that_an_editor_left_are_passed_over(tmp_path):
    first, second = (documents.encode("step", Step(number)) for number in (1, 2))
    (tmp_path / JOURNAL).write_bytes(first + b" \n" + second + b"\n\n")
    found = [(step.number, place.line) for step, place in entries(tmp_path, Step)]
    assert found == [(1, 1), (2, 3)]
