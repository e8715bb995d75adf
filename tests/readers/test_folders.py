"""Folders of results: what is pooled, what is told apart, and what must not pass."""

import gzip
import json
import random
import shutil
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import perfgate
from perfgate.gate.compare import compare_results
from perfgate.gate.sides import load_sides
from perfgate.history.history import history
from perfgate.model.errors import InputError
from tests.conftest import SHARED, with_samples
from tests.support.results import outcomes, said

MODELS = {"small": 1, "medium": 2, "large": 7}


def write_models(folders, name="{side}/rep{n}/{model}.jsonl", slower=None):
    for side in ("old", "new"):
        for n in range(5):
            for model, seconds in MODELS.items():
                factor = 1.3 if (side, model) == ("new", slower) else 1
                row = folders.llama(model, seconds * factor)
                folders.write(name.format(side=side, n=n, model=model), row)


@pytest.mark.parametrize(
    "name", ["{side}/{model}-{n}.jsonl", "{side}/rep{n}/{model}.jsonl", "{side}/{model}/a/b/{n}"]
)
def test_each_model_is_a_benchmark_at_any_depth(folders, name):
    write_models(folders, name, slower="medium")
    assert outcomes(folders.compare()) == {
        "pp512/model_filename=small.gguf": "pass",
        "pp512/model_filename=medium.gguf": "regression",
        "pp512/model_filename=large.gguf": "pass",
    }


def test_a_setting_joins_a_name_only_if_it_varies_within_a_side(folders):
    for side, layers in (("old", 10), ("new", 99)):
        for flash in (0, 1):
            row = folders.llama("one", 1 + flash, flash_attn=flash, n_gpu_layers=layers)
            folders.write(f"{side}/{flash}.jsonl", row)
    verdict = folders.compare()
    assert set(outcomes(verdict)) == {"pp512/flash_attn=0", "pp512/flash_attn=1"}
    assert "n_gpu_layers differs: 10, then 99" in said(verdict, "confounder")


def test_programs_that_use_one_name_are_not_pooled(folders):
    folders.five(lambda *_: folders.google(("BM", 10), program="./add"), "a{n}.json")
    folders.five(
        lambda side, _: folders.google(("BM", 13 if side == "new" else 10), program="./mul"),
        "b{n}.json",
    )
    assert outcomes(folders.compare()) == {"BM/program=add": "pass", "BM/program=mul": "regression"}


def test_files_that_only_their_names_and_levels_tell_apart_are_refused(folders):
    for side in ("old", "new"):
        folders.write(f"{side}/add.json", folders.google(("BM", 10)))
        folders.write(f"{side}/sort.json", folders.google(("BM", 900)))
    with pytest.raises(InputError, match=r"add\.json.*sort\.json: these may be different"):
        folders.compare()


@pytest.mark.parametrize("name", ["{side}/{program}.json", "{side}/{program}/{side}-1.json"])
def test_a_slowdown_under_one_file_name_is_not_pooled_away(folders, name):
    for side in ("old", "new"):
        for program in "abcdefghijkl":
            folders.write(name.format(side=side, program=program), folders.google(("BM", 10)))
    assert folders.compare().outcome == "pass"
    folders.write(name.format(side="new", program="c"), folders.google(("BM", 11.5)))
    with pytest.raises(InputError, match=r"old/c.* to .*new/c.*these may be different"):
        folders.compare()
    for program in "abdefghijkl":
        folders.write(name.format(side="new", program=program), folders.google(("BM", 11)))
    assert folders.compare().outcome == "regression"


def test_a_file_with_a_level_of_its_own_may_not_vanish(folders):
    for side, programs in (("old", "abc"), ("new", "ac")):
        for program in programs:
            time = {"a": 10, "b": 12, "c": 15}[program]
            folders.write(f"{side}/{program}.json", folders.google(("BM", time)))
    with pytest.raises(InputError, match=r"nothing to match .*old/b\.json"):
        folders.compare()


@pytest.mark.parametrize(("name", "outcome"), [("gpu{n}.json", "broken"), ("run{n}.json", "pass")])
def test_files_that_are_named_after_their_hosts_are_nodes(folders, name, outcome):
    for side, hosts in (("old", 4), ("new", 1)):
        for n in range(hosts):
            document = folders.google(("BM", 10), host_name=f"gpu{n}.example")
            folders.write(f"{side}/{name.format(n=n)}", document)
    verdict = folders.compare()
    assert verdict.outcome == outcome
    assert ("gpu3" in said(verdict, "result-missing")) == (outcome == "broken")


def test_a_build_hash_in_a_name_does_not_make_another_program(folders):
    folders.five(lambda side, n: folders.google(("BM", 10), program=f"./bm-{n}{ord(side[0])}abc1"))
    assert outcomes(folders.compare()) == {"BM": "pass"}
    for size in (1048576, 2097152):
        for side in ("old", "new"):
            document = folders.google(("BM", 10), program=f"./bm-{size}")
            folders.write(f"sizes-{side}/{size}.json", document)
    assert len(outcomes(folders.compare(old="sizes-old", new="sizes-new"))) == 2


def test_a_smaller_model_is_no_improvement(folders):
    sizes = {"old": 7, "new": 1}
    folders.five(
        lambda side, _: folders.llama(side, sizes[side], model_n_params=sizes[side] * 1000)
    )
    assert "handles 1,000 model parameters" in said(folders.compare(), "less-work")


def test_namesakes_are_matched_by_order_unless_one_is_gone(folders):
    folders.five(
        lambda side, _: folders.google(("copy", 10), ("copy", 60 if side == "new" else 50))
    )
    expected = {"copy/occurrence=1": "pass", "copy/occurrence=2": "regression"}
    assert outcomes(folders.compare()) == expected
    folders.write("new/run0.json", folders.google(("copy", 50)))
    with pytest.raises(InputError, match="only their order tells them apart"):
        folders.compare()


def test_nvbench_gates_the_batch_time_whatever_the_index_of_its_one_card(folders):
    sides = {"old": {"device": 4}, "new": {"batch": 6e-6}}
    folders.five(lambda side, _: folders.nvbench(**sides[side]))
    assert [(m.benchmark, m.metric, m.outcome) for m in folders.compare().metrics] == [
        ("axpy/N=8", "throughput", "regression"),
        ("axpy/N=8", "median", "pass"),
    ]


def test_logs_and_dumps_are_passed_over_with_a_note(folders):
    folders.five(lambda *_: folders.google(("copy", 10)))
    beside = {
        "run0.stderr.log": b"[INFO] 1 device\n",
        "empty.err": b"",
        "samples.bin": np.random.default_rng(0).bytes(4000),
        "config.json": b'{"threads": 4}',
        "clocks.csv": b"time,sm_clock\n0,1410\n",
    }
    for name, content in beside.items():
        (folders.root / "new" / name).write_bytes(content)
    verdict = folders.compare()
    assert verdict.outcome == "pass"
    assert all(name in said(verdict, "passed-over") for name in beside)


@pytest.mark.slow
def test_a_huge_dump_is_passed_over_unread_and_a_large_result_is_read_whole(folders):
    folders.five(lambda *_: folders.google(("copy", 10)))
    folders.write("new/run0.json", {"padding": "x" * 9_000_000} | folders.google(("copy", 10)))
    with (folders.root / "new/trace.nsys-rep").open("wb") as file:
        file.truncate(2**30)
    tracemalloc.start()
    try:
        _, candidate = load_sides([folders.root / "old"], [folders.root / "new"])
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    (only,) = candidate.measurements
    assert len(only.results[0].series["latency"].values) == 5
    assert "trace.nsys-rep" in only.notes[0].message


@pytest.mark.parametrize(
    ("name", "content"),
    [("run5.json", ""), ("run5.json", "Segmentation fault"), ("log", '{"benchmarks": [{"na')],
)
def test_a_damaged_result_is_never_taken_for_a_log(folders, name, content):
    folders.five(lambda *_: folders.google(("copy", 10)))
    (folders.root / "new" / name).write_text(content)
    with pytest.raises(InputError, match=f"new/{name}"):
        folders.compare()


def test_a_benchmark_that_fails_on_both_sides_can_be_left_out(folders):
    failed = {"name": "peer", "error_occurred": True, "error_message": "one GPU only"}

    def make(*_):
        document = folders.google(("copy", 10))
        return document | {"benchmarks": [*document["benchmarks"], failed]}

    folders.five(make)
    with pytest.raises(InputError, match="peer: one GPU only"):
        folders.compare()
    assert folders.compare("copy").outcome == "pass"


def test_bytes_are_not_compared_with_seconds(folders):
    def make(side, _):
        about = {"name": "load", "unit": "byte" if side == "old" else "second"}
        return {"metadata": about, "benchmarks": [{"runs": [{"values": [folders.near(9)]}]}]}

    folders.five(make)
    with pytest.raises(InputError, match=r"load is in bytes in .* and in seconds in"):
        folders.compare()


@pytest.mark.parametrize(("size", "outcome"), [(500, "broken"), (1000, "pass")])
def test_less_time_is_no_improvement_for_less_work(folders, size, outcome):
    def make(side, _):
        document = folders.google(("copy", 8 if side == "new" else 10))
        (row,) = document["benchmarks"]
        row["bytes_per_second"] = (size if side == "new" else 1000) / (row["real_time"] * 1e-6)
        return document

    folders.five(make)
    verdict = folders.compare()
    assert verdict.outcome == outcome
    assert ("handles 500 bytes" in said(verdict, "less-work")) == (outcome == "broken")


@pytest.mark.parametrize("lacking", [[0], [4], [0, 1, 2, 3]])
def test_a_benchmark_that_some_repeats_lack_is_no_pass(folders, lacking):
    def make(side, n):
        is_absent = side == "new" and n in lacking
        return folders.google(("copy", 10), *([] if is_absent else [("sort", 20)]))

    folders.five(make)
    verdict = folders.compare()
    assert outcomes(verdict) == {"copy": "pass", "sort": "broken"}
    assert f"run{lacking[0]}.json does not" in said(verdict, "repeat-missing")
    assert f"in {len(lacking)} of 5 runs" in said(verdict, "repeat-missing")
    assert folders.compare("copy").outcome == "pass"
    assert (
        perfgate.compare(folders.root / "old", perfgate.load(folders.root / "new")).exit_code == 4
    )
    with pytest.raises(InputError, match="the baseline's runs differ: sort"):
        folders.compare(old="new", new="old")


def test_a_benchmark_that_was_added_to_the_baseline_later_needs_only_a_note(folders):
    def make(side, n):
        added = [("sort", 20)] if n or side == "new" else []
        return folders.google(("copy", 10), *added, date=f"2026-06-0{n + 1}T00:00:00")

    folders.five(make)
    verdict = folders.compare()
    assert (verdict.outcome, said(verdict, "repeat-missing")) == (
        "pass",
        "not all runs of the baseline have sort",
    )


@pytest.mark.parametrize("lacking", [0, 4])
def test_a_metric_that_one_repeat_lacks_is_no_pass(folders, lacking):
    folders.five(
        lambda side, n: folders.nvbench(batch=0 if (side, n) == ("new", lacking) else 2e-6)
    )
    verdict = folders.compare()
    assert verdict.outcome == "broken"
    assert "throughput: another repeat has it" in said(verdict, "repeat-missing")


def test_a_models_file_that_is_missing_is_no_pass(folders):
    write_models(folders)
    assert folders.compare().outcome == "pass"
    (folders.root / "new/rep2/large.jsonl").unlink()
    assert "large.gguf: it has 4 runs" in said(folders.compare(), "repeat-missing")
    assert folders.compare().outcome == "broken"
    (folders.root / "old/rep2/large.jsonl").unlink()
    assert folders.compare().outcome == "pass"
    for file in folders.root.glob("new/*/large.jsonl"):
        file.unlink()
    assert "large.gguf: the baseline has it" in said(folders.compare(), "result-missing")


def test_appended_output_that_stops_short_is_no_pass(folders):
    for n in range(4):
        folders.write(f"old/{n}.jsonl", *(folders.llama(*model) for model in MODELS.items()))
    rows = [folders.llama(*model) for _ in range(4) for model in MODELS.items()]
    folders.write("new", *rows)
    assert folders.compare().outcome == "pass"
    folders.write("new", *rows[:-1])
    assert folders.compare().outcome == "broken"


NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]


@pytest.fixture
def fleet(folders):
    for day in range(6):
        folders.own(f"old/{day}.json", NODES, day)
    for day in range(3):
        folders.own(f"new/{day}.json", NODES, 10 + day)
    assert folders.compare().outcome == "pass"
    return folders


def test_nodes_that_the_candidate_lacks_are_named(fleet):
    fleet.own("one.json", NODES[:1])
    verdict = fleet.compare(new="one.json")
    assert verdict.outcome == "broken"
    assert {f.node for f in verdict.findings if f.code == "result-missing"} == set(NODES[1:])


@pytest.mark.parametrize(
    ("lack", "message"),
    [({"nodes": NODES[:3]}, "no results of h100 / gpu04"), ({"has_rate": False}, "throughput")],
)
def test_a_node_or_a_series_that_one_of_our_own_repeats_lacks_is_no_pass(fleet, lack, message):
    fleet.own("new/1.json", **{"nodes": NODES} | lack)
    verdict = fleet.compare()
    assert verdict.outcome == "broken"
    assert message in said(verdict, "repeat-missing")


def test_a_device_that_one_repeat_holds_twice_is_no_pass(fleet):
    fleet.own("new/1.json", [*NODES, NODES[0]])
    assert "2 sets of results" in said(fleet.compare(), "result-doubled")


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_doubled_file_is_refused_however_it_is_saved(folders, side):
    folders.five(lambda *_: folders.google(("copy", 10)))
    content = json.dumps(json.loads((folders.root / side / "run1.json").read_text()), indent=2)
    (folders.root / side / "backup.gz").write_bytes(gzip.compress(content.encode("utf-16")))
    with pytest.raises(InputError, match=r"same run twice: .*backup\.gz and .*run1\.json"):
        folders.compare()


def test_a_candidate_inside_its_own_baseline_is_refused(folders):
    folders.five(lambda *_: folders.google(("copy", 10)))
    (folders.root / "link.json").symlink_to("old/run1.json")
    shutil.copy(folders.root / "old/run1.json", folders.root / "copy.json")
    for old, new in (
        ("old", "old/run4.json"),
        (".", "new"),
        ("old/*.json", "link.json"),
        ("old", "copy.json"),
        ("copy.json", "copy.json"),
    ):
        with pytest.raises(InputError, match="on both sides"):
            folders.compare(old=old, new=new)


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(
    "change", ["remove file", "double file", "remove row", "double row", "rename row", "empty"]
)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_one_change_to_a_passing_folder_is_silent(folders, side, change, seed):
    for program in ("add", "mul"):
        make = partial(folders.google, ("copy", 10), (program, 20), program=program)
        folders.five(lambda *_, make=make: make(), f"rep{{n}}/{program}.json")
    clean = folders.compare()
    assert (clean.outcome, clean.findings) == ("pass", ())
    choose = random.Random(f"{side}{change}{seed}").choice
    file = choose(sorted(folders.root.glob(f"{side}/*/*")))
    document = json.loads(file.read_text())
    rows = document["benchmarks"]
    row = choose(rows)
    match change:
        case "remove row":
            rows.remove(row)
        case "double row":
            rows.append(row | {"family_index": 9})
        case "rename row":
            row["name"] = "other"
        case "double file":
            shutil.copy(file, file.with_name("again.json"))
    file.write_text("" if change == "empty" else json.dumps(document))
    if change == "remove file":
        file.unlink()
    if (side, change) == ("old", "remove file"):
        assert "not all runs of the baseline have" in said(folders.compare(), "repeat-missing")
        return
    with suppress(InputError):
        assert folders.compare().outcome == "broken"


def test_a_glob_that_matches_nothing_is_refused(folders, project):
    folders.five(lambda *_: folders.google(("copy", 10), ("sort", 20)))
    for command in (["compare", "old", "new"], ["history", "old"]):
        done = project(*command, "-k", "copy", "-k", "srot")
        assert (done.code, "'srot'" in done.err, "Did you mean 'sort'?" in done.err) == (
            2,
            True,
            True,
        )


def test_a_history_keeps_models_apart_and_names_a_log(folders):
    for night in range(12):
        for model, seconds in MODELS.items():
            factor = 2 if model == "small" and night >= 6 else 1
            row = folders.llama(model, seconds * factor)
            folders.write(f"nights/{night}/{model}.jsonl", row)
    (folders.root / "nights/0/stderr.log").write_text("loading\n")
    found = history([folders.root / "nights"], (), None)
    steps = {t.benchmark: len(t.changes) for t in found.trends if t.metric == "median"}
    assert steps == {
        f"pp512/model_filename={model}.gguf": int(model == "small") for model in MODELS
    }
    assert "stderr.log" in found.left_out[0]


@with_samples
@pytest.mark.parametrize(
    ("case", "globs", "outcome", "benchmarks"),
    [
        ("llama-file-per-model", (), "regression", 3),
        ("llama-model-vanished", (), "broken", 4),
        ("llama-second-model-crashed", (), "broken", 1),
        ("llama-log-beside", (), "regression", 1),
        ("nvbench-batch-time", (), "regression", 1),
        ("nvbench-device-index", (), "inconclusive", 1),
        ("nvbench-jsonbin", (), "inconclusive", 1),
        ("gbench-same-name", (), "regression", 3),
        ("gbench-error-in-every-run", ("to_device",), "regression", 1),
        ("gbench-work-changed", (), "broken", 1),
    ],
)
def test_the_shared_cases(case, globs, outcome, benchmarks):
    new, old = sorted((SHARED / "cases/results" / case).iterdir())
    verdict = compare_results(*load_sides([old], [new], globs)).verdict
    assert (verdict.outcome, len(outcomes(verdict))) == (outcome, benchmarks)


@with_samples
def test_real_results_split_into_files_read_as_they_do_in_one_file(folders):
    whole = SHARED / "samples/llama-bench/strix_qwen3-32b_raw_runs.jsonl"
    rows = [json.loads(line) for line in whole.read_text().splitlines() if line.startswith("{")]
    for number, row in enumerate(rows):
        folders.write(f"split/{number}.jsonl", row)
    for path in (whole, folders.root / "split"):
        assert len(perfgate.load(path).measurements[0].results) == 104
