import json
import re
import shutil

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from perfgate.matrix.hosts import Host, expand_nodes, why_left_out
from perfgate.matrix.schema import json_schema
from perfgate.matrix.starter import starter_matrix, starter_skus
from perfgate.measure.selection import read_plan
from perfgate.model.errors import InputError
from perfgate.model.plan import Stack
from perfgate.model.policy import Limit
from tests.conftest import ROOT
from tests.node.test_node import CPU, H100, MI300

MATRIX = """\
version: 1
stacks:
  old: &pocl {conda: [pocl-cpu=7.1]}
  new: {<<: *pocl, env: {POCL_MAX_WORK_GROUP_SIZE: 064}}
  installed: {expect: {driver: "26.10"}}
skus:
  cpu:
    device: {type: cpu}
    baseline: old
    candidate: new
    policy: {tolerance: 8%, benchmarks: {launch.*: {p99_tolerance: 50%}}}
benchmarks:
  my-scale:
    source: scale.cl
    kernel: scale
    global: [1024]
    args: [{buffer: float32, count: 1024}, {int32: 7}]
policy:
  tolerance: 5%
  budget: 90s
  benchmarks:
    launch.empty: {tolerance: 10%, limits: [p99 under 200us]}
waivers:
  - {benchmark: my-scale, ceiling: 15%, reason: known, expires: 2027-01-31}
"""
EXAMPLE = (ROOT / "examples/project/matrix.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    shutil.copytree(ROOT / "examples/project", tmp_path, dirs_exist_ok=True)
    (tmp_path / "scale.cl").write_text("kernel void scale(global float *a, int n) {}")

    def plan(text, encoding="utf-8"):
        (tmp_path / "matrix.yaml").write_bytes(text.encode(encoding))
        return read_plan(tmp_path / "matrix.yaml")

    return plan


def test_a_matrix_becomes_a_plan(load):
    plan = load(MATRIX)
    assert plan.stacks["new"].conda == ("pocl-cpu=7.1",)
    assert plan.stacks["new"].env == {"POCL_MAX_WORK_GROUP_SIZE": "064"}
    assert plan.benchmarks[0].params["args"] == [
        {"type": "float32", "count": 1024},
        {"type": "int32", "value": 7},
    ]
    rules = plan.policy.of("cpu").rules_for("launch.empty")
    assert (rules.tolerance, rules.p99_tolerance) == (0.1, 0.5)
    assert rules.limits == (Limit("p99", pytest.approx(200e-6)),)
    assert plan.policy.of("cpu").rules_for("my-scale").tolerance == 0.08
    assert plan.policy.of("other").rules_for("my-scale").tolerance == 0.05


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "\r\n", "utf-16"),
        ("type: cpu", "type: CPU", "utf-8"),
        (" 5%", " 5 %", "utf-8"),
        (" 5%", " 0.05", "utf-8"),
        ("90s", "1.5 min", "utf-8"),
        ("[pocl-cpu=7.1]", "pocl-cpu=7.1", "utf-8"),
        ("p99 under 200us", "P99 < 200 µs", "cp1252"),
    ],
)
def test_other_spellings_mean_the_same(load, old, new, encoding):
    assert load(MATRIX.replace(old, new), encoding) == load(MATRIX)


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        (
            "  tolerance: 5%",
            "  tolerence: 5%",
            19,
            "unknown key 'tolerence' in policy\nDid you mean 'tolerance'?",
        ),
        ("    device:", "    devise:", 8, "Did you mean 'device'?"),
        ("{type: cpu}", "{kind: cpu}", 8, "Choose from: type, vendor, name, platform, pci_id."),
        ("reason: known", "reasons: known", 24, "Did you mean 'reason'?"),
        ("  budget: 90s", "  tolerance: 9%", 20, "'tolerance' is repeated; it is on line 19 too"),
        (
            '"26.10"',
            "26.10",
            5,
            'reads 26.10 as the number 26.1, not as text\nPut it in quotes: "26.10".',
        ),
        ("candidate: new", "candidate: neww", 10, "no stack has that name\nDid you mean 'new'?"),
        ("version: 1", "version: 2", 1, "needs a later perfgate"),
        ("version: 1", "", 2, "Add `version: 1`."),
        ("{type: cpu}", "{}", 8, "does not say which device"),
        ("{type: cpu}", "{type: fpga}", 8, "Choose from: cpu, gpu, accelerator."),
        ("{type: cpu}", "", 8, "'device' has no value"),
        ('"26.10"', "", 5, "'driver' has no value"),
        ("{type: cpu}", "{type: cpu", 9, "from line 8"),
        ("    baseline", "\tbaseline", 9, "does not allow tabs"),
        ("  tolerance: 5%", "  tolerance: 5", 19, "add the % sign"),
        ("  tolerance: 5%", "  false_alarm: 0%", 19, "nothing is ever decided"),
        ("90s", "90", 20, "a time with its unit"),
        ("p99 under", "p99 over", 22, "says 'under'"),
        ("p99 under 200us", "bandwidth over 9Gb/s", 22, "such as 20GB/s"),
        ("launch.empty:", "launch.emty:", 22, "Did you mean 'launch.empty'?"),
        ("scale.cl", "gone.cl", 14, "relative to the matrix"),
        ("{int32: 7}", "{int8: 700}", 17, "does not fit in int8"),
        ("{int32: 7}", "{int: 7}", 17, "unknown type 'int'"),
        ("    kernel: scale", "    kernel: scale\n    local: [100]", 16, "does not divide"),
        ("2027-01-31", "next year", 24, "YYYY-MM-DD"),
        ("ceiling: 15%, ", "", 24, "does not say what it accepts"),
        ("  cpu:", "  ../cpu:", 7, "is not a name"),
        ("    baseline", '    nodes: ["gpu[9-1]"]\n    baseline', 9, "is not a range"),
        ("{conda: [pocl-cpu=7.1]}", "{conda: [a], pip: [b]}", 3, "both `pip` and `conda`"),
        ("[1024]", "&loop [*loop]", 16, "contains itself"),
    ],
)
def test_a_mistake_gets_its_line_and_a_remedy(load, old, new, line, said):
    assert old in MATRIX
    with pytest.raises(InputError) as caught:
        load(MATRIX.replace(old, new))
    assert said in str(caught.value)
    assert str(caught.value.place).endswith(f"matrix.yaml:{line}")


@pytest.mark.parametrize(
    "own",
    [
        {"command": "{python} x.py {leader}:{port} {n} -I{}", "nodes": 2, "sweep": {"n": [1]}},
        {"command": ["sh", "-c", "run ${HOME} | awk '{print}'", "${X}"], "nodes": 2},
        {"command": ["python3", "-c", "print(f'{rank}')"]},
        {"command": "awk {print} log"},
    ],
)
def test_braces_that_are_known_or_a_programs_own_are_accepted(load, own):
    plan = load(f"version: 1\nbenchmarks:\n  own: {own}\n")
    assert len(plan.benchmarks) == 1


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ("{options: -O2}", "has nothing to run"),
        ("{command: ls, pytest: tests}", "has command and pytest"),
        ("{command: ls, global: [1]}", "`global`, which does not go with `command`"),
        ("{command: ls | wc}", "no shell runs it"),
        ("{command: 'run --rank={node_rank}', nodes: 2}", "unknown placeholder {node_rank}"),
        ("{command: 'run {leader}:{prot}', nodes: 2}", "Did you mean 'port'?"),
        ("{command: 'run {rank}'}", "Add `nodes: 2`"),
        ("{command: run, build: 'make {rank}', nodes: 2}", "`build` has {rank}"),
        ("{command: ls, read: {n: {pattern: 'x', unit: s}}}", "has 0 groups"),
        (
            "{command: ls, read: {n: {pattern: '(x)', unit: frames}}}",
            "whether more frames is better",
        ),
        ("{command: ls, read: {n: {patern: x}}}", "Did you mean 'pattern'?"),
        ("{python: 'gone.py:f'}", "gone.py: cannot read it"),
        ("{source: scale.cl, global: [1]}", "has no 'kernel'"),
        ("{KERNEL, global: [m], sweep: {n: 1}}", "`sweep` has no 'm'"),
        ("{KERNEL, global: [n / 3], sweep: {n: 4}}", "'own/n=4': 'n / 3' is not a count"),
        ("{KERNEL, global: ['9**9**9']}", "is not a number"),
        ("{KERNEL, global: [\"__import__('os')\"]}", "is not a number"),
        ("{KERNEL, global: [1], args: [{file: scale.cl}]}", "not an array of numbers"),
        (
            "{KERNEL, global: [1], args: [{buffer: int8, count: 1, fill: normol}]}",
            "Did you mean 'normal'?",
        ),
        (
            "{KERNEL, global: [1], args: [{buffer: int8, count: 1, high: 999}]}",
            "does not fit in int8",
        ),
        ("{KERNEL, global: [1], check: {rtoll: 1}}", "Did you mean 'rtol'?"),
    ],
)
def test_a_mistake_in_an_own_benchmark_is_named(load, own, said):
    own = own.replace("KERNEL", "source: scale.cl, kernel: scale")
    with pytest.raises(InputError) as caught:
        load(f"version: 1\nbenchmarks:\n  own: {own}\n")
    assert said in str(caught.value)
    assert str(caught.value.place).endswith("matrix.yaml:3")


def test_stored_may_be_capitalised(load):
    (sku,) = load(MATRIX.replace("baseline: old", "baseline: Stored")).skus.values()
    assert sku.baseline == "stored"


@pytest.mark.slow
def test_a_matrix_past_the_limits_is_refused(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
    for text, said in (
        (bomb, "200,000 values"),
        ("#" * 2**22, "larger than 2 MiB"),
        ("[" * 600, "nested"),
    ):
        with pytest.raises(InputError, match=said):
            load(text)


@settings(max_examples=300)
@given(st.data())
@pytest.mark.slow
def test_a_mistyped_matrix_loads_or_gets_a_message(load, data):
    text = data.draw(st.sampled_from([MATRIX, EXAMPLE]))
    words = list(re.finditer(r"[\w.%*]+|\[[^][]*\]|\{[^{}]*\}", text))
    word = data.draw(st.sampled_from(words))
    junk = st.sampled_from(
        ["[]", "{}", "-1", "0", "1e999", ".nan", "true", "[[1]]", "{a: 1}", "''", "9" * 5000]
    )
    try:
        assert load(
            text[: word.start()] + data.draw(junk | st.text(max_size=3)) + text[word.end() :]
        ).path
    except InputError as error:
        assert error.place


def test_the_committed_schema_is_current_and_agrees_with_the_loader():
    assert (ROOT / "matrix.schema.json").read_text() == json_schema(), "run `perfgate schema`"
    schema = json.loads(json_schema())
    for text in (MATRIX, EXAMPLE, (ROOT / "matrix.yaml").read_text()):
        jsonschema.validate(
            json.loads(json.dumps(YAML(typ="safe").load(text), default=str)), schema
        )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "policy": {"tolerence": "5%"}}, schema)


@pytest.mark.parametrize(("arch", "sku"), [("x86_64", "cpu"), ("aarch64", "cpu-elsewhere")])
def test_the_repositorys_matrix_has_one_sku_for_each_host(arch, sku):
    skus = read_plan(ROOT / "matrix.yaml").skus.values()
    assert [one.name for one in skus if not why_left_out(one, Host("n", "linux", arch))] == [sku]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (f"```yaml\n{MATRIX}```\n", "Remove the lines with ```"),
        (MATRIX.replace("version: ", "version:\xa0"), "Line 1 has a no-break space"),
        (MATRIX.replace("baseline: ", "baseline:\xa0"), "Line 9 has a no-break space"),
        (MATRIX + 'canary: {controls: "3"}', "Write 3 without quotes"),
    ],
    ids=range(4),
)
def test_what_pasting_or_a_template_did_to_a_matrix_is_named(load, text, remedy):
    with pytest.raises(InputError, match=remedy):
        load(text)


def test_nodes_expand_and_match_short_host_names(load):
    assert expand_nodes("r[1-2]n[09-10,3]") == ["r1n09", "r1n10", "r1n3", "r2n09", "r2n10", "r2n3"]
    sku = load(MATRIX.replace("    baseline", '    nodes: "gpu[01-40]"\n    baseline')).skus["cpu"]
    assert why_left_out(sku, Host("GPU07.example.com", "linux", "x86_64")) is None
    assert "not among" in why_left_out(sku, Host("gpu41", "linux", "x86_64"))
    with pytest.raises(ValueError, match="more than 100,000"):
        expand_nodes("n[1-999][1-999]")


def test_the_starter_has_one_sku_for_each_kind_of_device(load):
    skus = starter_skus([(Stack("installed"), [H100, H100, MI300, CPU])])
    plan = load(starter_matrix(skus, Host("n", "linux", "x86_64")))
    assert list(plan.skus) == ["nvidia-h100-80gb-hbm3", "gfx942"]
    assert plan.stacks[plan.skus["gfx942"].candidates[0]].expect.driver is None
