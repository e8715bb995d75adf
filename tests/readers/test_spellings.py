"""Names, numbers and dates as terminals and spreadsheets spell them."""

import json
from datetime import UTC, datetime

import pytest

import perfgate
from perfgate.history.history import history
from perfgate.model.errors import InputError
from perfgate.readers.dates import time_of


@pytest.fixture
def read(tmp_path):
    def samples(text):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        results = perfgate.load(tmp_path / "file").measurements[0].results
        return {one.benchmark.name: one.series["latency"].values.tolist() for one in results}

    return samples


def table(delimiter, *rows):
    return "".join(delimiter.join(row) + "\n" for row in [("benchmark", "round", "s"), *rows])


@pytest.mark.parametrize("name", ["to\xa0host", "\x1b[32mto host\x1b[0m", "to host\u200b "])
def test_what_cannot_be_seen_makes_no_other_benchmark(read, name):
    assert read(table(",", ("to host", "0", "1"), (name, "1", "2"))) == {"to host": [1, 2]}
    assert read(json.dumps({"results": [{"command": name, "times": [1]}]})) == {"to host": [1]}


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (",", ["950.5", '"1,250"', '"12,500.25"']),
        ("\t", ["950.5", "1,250", "12,500.25"]),
        (";", ["950,5", "1.250", "12.500,25"]),
        (";", ["950,5", "1\xa0250", "12\xa0500,25"]),
        (";", ["950.5", "1'250", "12'500.25"]),
    ],
)
def test_one_number_that_proves_the_mark_of_thousands_decides_the_column(read, delimiter, cells):
    assert read(table(delimiter, *(("a", "0", cell) for cell in cells))) == {
        "a": [950.5, 1250, 12500.25]
    }


@pytest.mark.parametrize(
    "cells", [["1,5", "1,250.5"], ["0,250", "1,250.5"], ["1.250,5", "1,250.5"]]
)
def test_a_column_that_contradicts_itself_is_refused(read, cells):
    with pytest.raises(InputError, match=r"file:\d: "):
        read(table("\t", *(("a", "0", cell) for cell in cells)))


def test_llama_bench_with_thousands_and_a_table_in_a_fence(read):
    assert read("avg_ns;n_gen;n_prompt\n2.000.000.000;6;0\n") == {"tg6": [2]}
    assert read(f"```csv\n{table(',', ('a', '0', '1'))}```\n") == {"a": [1]}


@pytest.mark.parametrize(
    "written",
    ["2026-03-14T10:00:00+01:00", "2026/03/14 09:00", "14.03.2026 09:00", "3/14/2026 9:00 AM"],
)
def test_a_date_that_has_one_meaning_is_read(written):
    assert time_of(written) == datetime(2026, 3, 14, 9, tzinfo=UTC)


@pytest.mark.parametrize("written", ["02/03/2026", "12/09/16 09:41:51", "now", "build 2026 rc"])
def test_any_other_date_is_named_in_a_history(tmp_path, written):
    document = {"context": {"date": written}, "benchmarks": [{"name": "a", "real_time": 1}]}
    (tmp_path / "run.json").write_text(json.dumps(document))
    found = history([tmp_path], (), None)
    assert found.runs[0].started is None
    assert f"run.json: its date, {written}, is ambiguous" in found.left_out[0]
