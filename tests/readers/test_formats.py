"""Other tools' results."""

import gzip
import json
import lzma
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perfgate
from perfgate.doctor.saved import saved_cards
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.errors import InputError
from perfgate.readers.results import result_in
from perfgate.report.next_steps import Invocation
from perfgate.store.files import decode_text, read_bytes
from tests.conftest import ROOT, SHARED, with_samples
from tests.support.runs import codes


def google(factor=1, **more):
    rows = [
        {"name": "copy", "run_type": "iteration", "real_time": t * factor, "time_unit": "us"}
        for t in (2, 4)
    ]
    mean = {"name": "copy_mean", "run_type": "aggregate", "real_time": 99, "time_unit": "us"}
    return {"context": {"host_name": "one"}, "benchmarks": [rows[0] | more, rows[1], mean]}


def pytest_benchmark(factor=1):
    stats = {"rounds": 2, "median": 3e-6 * factor, "data": [2e-6 * factor, 4e-6 * factor]}
    return {"machine_info": {}, "benchmarks": [{"name": "t", "fullname": "copy", "stats": stats}]}


def pyperf(factor=1):
    runs = [{"warmups": [[1, 9]]}, {"values": [2e-6 * factor]}, {"values": [4e-6 * factor]}]
    return {"metadata": {"name": "copy"}, "benchmarks": [{"runs": runs}]}


def hyperfine(factor=1, codes=(0, 0)):
    return {
        "results": [
            {"command": "copy", "times": [2e-6 * factor, 4e-6 * factor], "exit_codes": list(codes)}
        ]
    }


def nvbench(factor=1, **more):
    mean = {
        "tag": "nv/cold/time/gpu/mean",
        "data": [{"name": "value", "value": str(3e-6 * factor)}],
    }
    skipped = {"name": "N=0", "is_skipped": True, "skip_reason": "Nothing to copy."} | more
    return {
        "benchmarks": [{"name": "copy", "states": [{"name": "N=1", "summaries": [mean]}, skipped]}]
    }


def llama(factor=1):
    row = {"build_commit": "abcdef12", "flash_attn": False, "n_prompt": 0, "n_gen": 6}
    return [row | {"avg_ns": 3000 * factor, "samples_ns": [2000 * factor, 4000 * factor]}]


FORMATS = [google, pytest_benchmark, pyperf, hyperfine, nvbench, llama]


def read(content):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    return result_in(decode_text(text.encode()), Path("file"))


def shape(run):
    (result,) = run.measurements[0].results
    series = result.series["latency"]
    return result.benchmark.name, len(series.round_starts), pytest.approx(series.values.tolist())


@pytest.mark.parametrize(
    ("make", "name", "processes", "values"),
    [
        (google, "copy", 1, [2e-6, 4e-6]),
        (pytest_benchmark, "copy", 1, [2e-6, 4e-6]),
        (pyperf, "copy", 2, [2e-6, 4e-6]),
        (hyperfine, "copy", 2, [2e-6, 4e-6]),
        (nvbench, "copy/N=1", 1, [3e-6]),
        (llama, "tg6", 1, [2e-6, 4e-6]),
    ],
)
def test_each_format_however_it_is_saved(tmp_path, make, name, processes, values):
    text = json.dumps(make(), indent=1)
    logged = f"[INFO] found 1 device {{gfx}}\n{text}\ndone\n"
    for content in (
        *(gzip.compress(text.encode()), lzma.compress(text.encode()), logged.encode()),
        *(text.replace("\n", "\r\n").encode("utf-16"), text.encode("utf-8-sig")),
    ):
        (tmp_path / "file").write_bytes(content)
        assert shape(perfgate.load(tmp_path / "file")) == (name, processes, values)


@pytest.mark.parametrize("make", FORMATS)
def test_one_file_a_side_never_passes_and_shows_the_gross(make):
    same, slower = (perfgate.compare(read(make()), read(make(factor))) for factor in (1.01, 20))
    assert (same.outcome, slower.outcome) == ("inconclusive", "regression")
    assert slower.metrics[0].change == pytest.approx(19)
    assert (("thin-evidence", None) in codes(same)) == (make not in (pyperf, hyperfine))


def test_llama_bench_is_the_same_as_lines_and_as_csv_and_a_repeat_is_a_process():
    line = json.dumps(llama()[0])
    assert shape(read(f"ggml: 1 device\n{line}\nloading, please wait\n{line}\n"))[:2] == ("tg6", 2)
    table = read(
        'log\nbuild_commit,flash_attn,n_prompt,n_gen,avg_ns\n"abcdef12","0","0","6","3000"\n'
    )
    assert shape(table) == ("tg6", 1, [3e-6])
    verdict = perfgate.compare(read(llama()), table, drift=0.01)
    rate = next(metric for metric in verdict.metrics if metric.metric == "throughput")
    assert (rate.unit, rate.candidate) == ("tokens/s", pytest.approx(2e6))
    assert "confounder" not in [finding.code for finding in verdict.findings]


@pytest.mark.parametrize(
    "written",
    [
        "avg_ns,n_gen,n_prompt\n3000,6,0\n",
        "build_commit;n_prompt;n_gen;avg_ns\rabcdef12;0,0;6.0;3000\r",
        "build_commit,n_prompt,n_gen,avg_ns\nabcdef12,0,6,3000\nTotal,0,6,3000\n",
        '{"n_prompt": 0, "n_gen": 6, "avg_ns": 3000}\r',
    ],
)
def test_llama_bench_after_a_spreadsheet(written):
    assert shape(read(written)) == ("tg6", 1, [3e-6])


def test_an_exit_code_of_zero_as_text_is_no_failure():
    assert shape(read(hyperfine(codes=("0", "0")))) == ("copy", 2, [2e-6, 4e-6])


def test_files_of_a_folder_are_processes_and_another_build_is_pointed_out(tmp_path):
    random = np.random.default_rng(0)
    for side, factor in (("old", 1), ("same", 1), ("new", 1.3)):
        (tmp_path / side).mkdir()
        for number in range(12):
            build = {"meta": {"version": {"nvbench": {"string": side}}}}
            document = nvbench(factor * random.normal(1, 0.005)) | build
            (tmp_path / side / f"{number}.json").write_text(json.dumps(document))
    assert shape(perfgate.load(tmp_path / "old/1*.json"))[1] == 3
    for paired in (False, True):
        same, new = (
            perfgate.compare(tmp_path / "old", tmp_path / s, paired) for s in ("same", "new")
        )
        assert (same.outcome, new.outcome) == ("pass", "regression")
        assert [f.message for f in new.findings] == ["the build of nvbench differs: old, then new"]


@pytest.mark.parametrize(
    ("sound", "failed"),
    [
        (google(), google(0, error_occurred=True, error_message="no memory")),
        (hyperfine(), hyperfine(0.001, codes=(0, 139))),
        (llama(), llama(0)),
    ],
)
def test_an_error_row_is_a_fault_and_no_time(sound, failed):
    verdict = perfgate.compare(read(sound), read(failed))
    assert (verdict.outcome, codes(verdict)[0]) == (
        "regression",
        ("benchmark-failed", "regression"),
    )
    assert perfgate.compare(read(failed), read(sound)).outcome == "broken"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (json.dumps(google(), indent=1)[:150], "cut off"),
        (json.dumps(llama()[0]) + "\n" + json.dumps(llama()[0])[:50], "cut off"),
        (json.dumps(google(), indent=1)[60:], "the start is lost"),
        (
            "warming up..." + json.dumps(llama()[0]) + "\n" + json.dumps(llama()[0]),
            "a log line runs into",
        ),
        (json.dumps(google(), indent=1).replace("},\n", "},\nWARNING: hot\n", 1), "'WARNING: hot'"),
        (google(float("nan")), "copy has the value nan"),
        (hyperfine(-1), "copy has the value -2e-06"),
        (google(time_unit="weeks"), "time unit"),
        ({"benchmarks": [{"stats": {}, "name": "x"}]}, "pytest-benchmark, but it lacks 'median'"),
        ("[1.5, 2.5]", "a bare list"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("build_commit,n_prompt,n_gen,avg_ns\nabcdef12,0,6,30\nabcdef12,0", "cut off"),
    ],
    ids=range(12),
)
def test_bad_input_names_its_cause(content, said):
    with pytest.raises(InputError, match=said) as caught:
        read(content)
    assert str(caught.value).startswith("file")


def test_a_bomb_and_an_endless_file_are_refused(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(2**20)) * 1000)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)
    for path, said in (
        ("bomb", "once it is decompressed"),
        ("huge", "larger than 2 GiB"),
        ("/dev/zero", "device"),
    ):
        with pytest.raises(InputError, match=said):
            read_bytes(tmp_path / path)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)
OURS = [json.loads(path.read_text()) for path in sorted(ROOT.glob("tests/fixtures/run-*.json"))]


def damaged(data, value):
    if not value or not isinstance(value, dict | list) or not data.draw(st.integers(0, 9)):
        return data.draw(JUNK)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, 9)):
        copy[key] = damaged(data, value[key])
    else:
        del copy[key]
    return copy


@settings(max_examples=400)
@given(st.sampled_from([*(make() for make in FORMATS), *OURS]), st.data())
@pytest.mark.slow
def test_a_damaged_document_is_judged_or_refused(document, data):
    try:
        comparison = compare_results([read(document)], read(damaged(data, document)))
    except InputError:
        return
    assert "perfgate" in GateReport(comparison, Invocation()).render_html()


TEXTS = [
    *(json.dumps(make(), indent=1) for make in FORMATS),
    "benchmark;round;ms\na;0;1,5\na;1;2,5\n",
    "build_commit,n_prompt,n_gen,avg_ns\nabcdef12,0,6,30\n",
    "<nvidia_smi_log><gpu><clocks><sm_clock>9 MHz</sm_clock></clocks></gpu></nvidia_smi_log>",
    '{"card0": {"sclk clock speed:": "(5Mhz)"}}',
]


@settings(max_examples=400)
@given(st.sampled_from(TEXTS), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4))
@pytest.mark.slow
def test_damaged_bytes_are_read_or_refused(text, where, cut, added):
    at = int(where * len(text))
    with tempfile.NamedTemporaryFile() as file:
        file.write(text[:at].encode() + added + text[at + cut :].encode())
        file.flush()
        try:
            assert (saved_cards if "gpu" in text[:30] or "card0" in text else perfgate.load)(
                Path(file.name)
            )
        except InputError as error:
            assert (error.place.file, bool(error.remedy)) == (file.name, True)


@with_samples
@pytest.mark.parametrize(
    ("name", "benchmarks", "processes", "unit", "first"),
    [
        ("google-benchmark/gab_fib.json", 2, 1, "s", 214.99e-9),
        ("google-benchmark/gbench_test1_run1.json", 14, 1, "s", 10e-9),
        ("google-benchmark/gbench_test3_run0.json", 4, 1, "s", 10e-9),
        ("google-benchmark/scope_um_coherence.json", 26, 1, "s", 102.417e-6),
        ("hyperfine/bencher_two.json", 2, 27, "s", 0.105869),
        ("hyperfine/hyperfiner_mdfind.json", 1, 3, "s", 0.039962),
        ("llama-bench/readme_array.json", 2, 1, "s", 0.074602),
        ("llama-bench/strix_quick-test.jsonl", 6, 1, "s", 0.102244),
        ("llama-bench/strix_qwen3-32b_raw_runs.jsonl", 104, 4, "s", 0.157905),
        ("nvbench/2021-06_ref.json.xz", 136, 1, "s", None),
        ("nvbench/v1_ref.json.xz", 88, 1, "s", None),
        ("pyperf/mult_list_py37.json", 3, 20, "s", 2.08022e-6),
        ("pyperf/outliers.json.gz", 1, 20, "s", 4.13382e-6),
        ("pyperf/track_memory.json", 1, 3, "B", 7360512),
        ("pytest-benchmark/cachew_0003.json", 32, 1, "s", 0.060888),
        ("pytest-benchmark/gab_fib.json", 2, 1, "s", 22.3e-6),
        ("pytest-benchmark/upstream2015_0001.json", 1, 1, "s", 220.166e-9),
    ],
)
def test_real_files(name, benchmarks, processes, unit, first):
    results = perfgate.load(SHARED / "samples" / name).measurements[0].results
    series = results[0].series["latency"]
    assert (len(results), len(series.round_starts)) == (benchmarks, processes)
    assert results[0].benchmark.unit == unit
    assert first is None or series.values[0] == pytest.approx(first, rel=1e-4)


@with_samples
def test_the_real_llama_pair_is_slower_at_depth():
    sides = (SHARED / f"samples/llama-bench/strix_llama32-1b_{n}.jsonl" for n in ("hip", "rocwmma"))
    worst = perfgate.compare(*sides).metrics[0]
    assert (worst.benchmark, worst.outcome) == ("tg128@d65536", "regression")
