"""The plain table of samples, however it was saved."""

import gzip
import lzma

import pytest

import perfgate
from perfgate import InputError

TABLE = (
    "benchmark,round,block,seconds\nNA,0,0,0.25\nNA,0,0,0.5\nNA,0,1,0.75\nNA,1,0,1.5\n7,0,0,2.5\n"
)
CONTENT = {
    "NA": ([0, 0, 1], [0, 1, 0], [2, 1, 1], [0.25, 0.5, 0.75, 1.5]),
    "7": ([0], [0], [1], [2.5]),
}


@pytest.fixture
def read(tmp_path):
    def content(written):
        path = tmp_path / "samples"
        path.write_bytes(written.encode() if isinstance(written, str) else written)
        series = {
            r.benchmark.name: r.series["latency"]
            for r in perfgate.load(path).measurements[0].results
        }
        return {
            name: tuple(part.tolist() for part in (s.rounds, s.blocks, s.counts, s.values))
            for name, s in series.items()
        }

    return content


@pytest.mark.parametrize(
    "written",
    [
        TABLE,
        TABLE.rstrip(),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        TABLE.replace(",", "\t").replace(".", ","),
        "".join(f"| {row.replace(',', ' | ')} |\n" for row in TABLE.split()).replace(
            "\n", "\n|--|:-|--|-:|\n", 1
        ),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", ",\n"),
        TABLE.encode("utf-16"),
        TABLE.upper(),
        "Results of Monday\n\n" + TABLE.replace("\nNA,1", "\n,,,\n\n  \nNA,1"),
        "Time (ms),note,Block,Round,Benchmark\n"
        "1500,x,0,1,NA\n250,,0,0,NA\n2500,,0,0,7\n750,,1,0,NA\n500,,0,0,NA\n",
        gzip.compress(TABLE.encode(), mtime=0),
        lzma.compress(TABLE.encode()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, written):
    assert read(written) == CONTENT


def test_block_is_optional(read):
    assert read("benchmark,round,seconds\na,3,1\na,3,2\n") == {"a": ([3], [0], [2], [1, 2])}


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (TABLE.replace("0.75", "NaN"), "samples:4: the time 'NaN'"),
        (TABLE.replace("0.75", "-0.75"), "samples:4: the time '-0.75'"),
        (TABLE.replace("0.75", "inf"), "samples:4: the time 'inf'"),
        (TABLE.replace("0.75", "750ms"), "the unit belongs in the header"),
        (TABLE.replace("0.75", "0,75"), "samples:4: this row has more cells"),
        (TABLE.replace("0.75", "0,7,5,1"), "samples:4: this row has too many cells"),
        (TABLE.replace("NA,1,", "NA,1.5,"), "samples:5: the round '1.5' is not a whole number"),
        (TABLE.replace("NA,1,", ",1,"), "samples:5: this row has no benchmark"),
        (TABLE[:-6], "samples:6: this row has no time: the file may be cut off"),
        (TABLE.replace("seconds", "time"), "samples:1: the table has no time column with a unit"),
        (TABLE.replace("round", "run"), "no `round` column"),
        (TABLE.replace("block", "ms"), "two of times"),
        ("benchmark\tround\tms\na\t0\t999\na\t1\t1,999\n", "samples:3: the comma in 1,999 may"),
        ("benchmark,round,seconds\n", "no samples"),
        ("", "the file is empty"),
        ("hello\n", "neither JSON nor a table"),
        (gzip.compress(TABLE.encode(), mtime=0)[:-9], "cut off or damaged"),
    ],
)
def test_a_bad_table_gets_its_line_and_its_cause(read, written, said):
    with pytest.raises(InputError) as caught:
        read(written)
    assert said in str(caught.value)


def test_a_bad_cell_deep_in_a_large_table_is_found(read):
    with pytest.raises(InputError, match="samples:400002: the time 'x'"):
        read("benchmark,round,seconds\n" + "a,0,0.5\n" * 400_000 + "a,0,x\n")


@pytest.mark.parametrize(
    ("delimiter", "usual", "late"),
    [
        ("\t", "900", "1,250"),
        ("\t", "900.5", "1,250"),
        (";", "900.5", "1,250"),
        (";", "900,5", "1.250"),
        (";", "900", "1.250"),
    ],
)
def test_a_mark_of_thousands_is_found_anywhere_in_the_column(read, delimiter, usual, late):
    rows = ["benchmark round us", *[f"a 0 {usual}"] * 20_000, f"a 1 {late}"]
    with pytest.raises(InputError, match=rf"samples:20002: the \w+ in {late} may mark thousands"):
        read("\n".join(rows).replace(" ", delimiter))


def test_one_clear_decimal_comma_decides_the_whole_column(read):
    written = "benchmark\tround\ts\n" + "a\t0\t1,250\n" * 20_000 + "a\t1\t0,5\n"
    assert read(written)["a"][3] == [1.25] * 20_000 + [0.5]


@pytest.mark.parametrize(
    "total",
    ["Total,,,5.5", "Sum,1,1,5.5", "Average,0.2,0.2,1.1", "NA Total,,,3\nGrand Total,,,5.5"],
)
def test_a_spreadsheets_total_is_no_benchmark(read, tmp_path, total):
    assert read(TABLE + total) == CONTENT
    (note,) = perfgate.load(tmp_path / "samples").measurements[0].notes
    assert (note.code, "line 7" in note.message) == ("passed-over", True)


def test_a_total_may_be_labelled_in_another_column(read):
    assert list(read("round,benchmark,s\n0,a,1\n1,a,2\nTotal,,3\n")) == ["a"]


def test_a_real_benchmark_may_be_named_sum(read):
    assert set(read("benchmark,round,s\na,0,1\na,1,2\nsum,0,3\nsum,1,3\n")) == {"a", "sum"}
    assert set(read("benchmark,round,s\na,0,1\nb,0,2\nsum,0,7\n")) == {"a", "b", "sum"}
