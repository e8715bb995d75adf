"""A secret in any field of a matrix reaches the program that needs it, and no output."""

import copy
import json
import sys

import pytest

from perfgate.matrix.load import load_plan
from perfgate.matrix.schema import HooksSection, Matrix
from perfgate.model.errors import InputError
from tests.conftest import HASTY, empty_cache
from tests.support.images import stand_in_runtimes
from tests.support.secrets import FORMS, Secrets, file_server, texts_under
from tests.support.wheels import write_wheel

SCHEMA = Matrix.model_json_schema()
KEY, ANY = "<key>", "*"  # A name that the user gives, and whatever stands under it.
POLICY = HASTY | {"tolerance": "100%", "benchmarks": {"*": {"metrics": ["median"]}}}


def fields_of(schema, path=(), within=()):
    """The path of every value and of every user-given name, with 0 for the items of a list."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if within.count(name) < 2:
            yield from fields_of(SCHEMA["$defs"][name], path, (*within, name))
    elif "anyOf" in schema:
        options = [one for one in schema["anyOf"] if one.get("type") != "null"]
        yield from fields_of(options[0], path, within)
    elif "properties" in schema:
        for key, part in schema["properties"].items():
            yield from fields_of(part, (*path, key), within)
    elif values := schema.get("additionalProperties"):
        yield (*path, KEY)
        yield from fields_of({} if values is True else values, (*path, ANY), within)
    elif "items" in schema:
        if "string" in schema["type"]:
            yield path  # A command may also be one string.
        yield from fields_of(schema["items"], (*path, 0), within)
    else:
        yield path


FIELDS = list(fields_of(SCHEMA))
KERNEL = {"source": "k.cl", "kernel": "k", "global": [4], "args": [{"buffer": "int32", "count": 4}]}
COMMAND = {"command": ["sh", "echo.sh"], "read": {"t": {"pattern": r"took (\d+)", "unit": "ms"}}}


def matrix_for(path, icd, host):
    """A sound matrix, with what the field needs around it."""
    stack = {"icd": icd, "channels": [f"http://{host}/channel"]}
    sku = {"device": {"type": "cpu"}, "baseline": "new", "candidate": "new", "suites": []}
    benchmark, key = COMMAND, path[2] if len(path) > 2 else None
    stack["expect"] = {"libraries": {"*": "*"}} if "libraries" in path else {}
    sku["resources"] = {"gpu": 1} if key == "resources" else {}
    if path[0] == "benchmarks" and key in ("python", "pytest"):
        benchmark = {}
    elif "variants" in path or key in (*KERNEL, "local", "options", "check", "bytes", "flops"):
        benchmark = KERNEL | {"variants": [{"requires": ["cl_khr_fp64"]}]}
    matrix = {"version": 1, "stacks": {"new": stack}, "skus": {"cpu": sku}}
    matrix |= {"benchmarks": {"b": benchmark}, "policy": POLICY}
    matrix["waivers"] = [
        {"reason": "r", "expires": "2999-01-01", "benchmark": "b", "ceiling": "101%"}
    ]
    if path[0] in ("fleet", "canary"):
        matrix["fleet"], sku["nodes"] = {"transport": "local"}, ["n1"]
    if path[0] == "canary":
        matrix["stacks"]["old"], sku["baseline"] = {}, "old"
    if path[-1] == "capability":
        matrix["waivers"] = [{"reason": "r", "expires": "2999-01-01"}]
    return copy.deepcopy(matrix)


def plant(parent, path, text):
    step, *rest = path
    if step == KEY:
        parent[text] = copy.deepcopy(next(iter(parent.values()), {}))
        return
    if step == ANY:
        step = next(iter(parent), "b")
    if step == 0 and not (rest and parent):
        parent.append({} if rest else text)
    elif step != 0 and not rest:
        parent[step] = text
    elif step != 0:
        parent.setdefault(step, [] if rest[0] == 0 else {})
    if rest:
        plant(parent[step], rest, text)


def write_planted(project, path, text, icd, host):
    matrix = matrix_for(path, icd, host)
    plant(matrix, path, text)
    project.write("matrix.yaml", json.dumps(matrix, indent=1))
    project.write("k.cl", "kernel void k(global int *out) { out[get_global_id(0)] = 1; }")
    project.write("echo.sh", 'echo "took 5"; echo "$@"; env')


def refusal(project):
    try:
        load_plan(project.folder / "matrix.yaml")
    except InputError as error:
        return str(error)
    return None


@pytest.mark.slow
def test_no_message_about_a_field_quotes_its_secret(project):
    assert {("stacks", ANY, "env", ANY), ("canary", "hooks", "notify", 0)} < set(FIELDS)
    secrets, said = Secrets(seed=1), {}
    for path in FIELDS:
        for form in secrets.random.sample(FORMS, 2):
            text = form.format(secret=secrets(path), host="127.0.0.1")
            write_planted(project, path, text, "driver.so", "127.0.0.1")
            said[path, form] = refusal(project) or ""
    loaded = {path for (path, _), message in said.items() if not message}
    assert {
        ("stacks", ANY, "pip", 0),
        ("benchmarks", ANY, "options"),
        ("fleet", "command"),
    } < loaded
    assert sum("[hidden]" in message for message in said.values()) > len(FIELDS) / 2
    assert secrets.leaks({"an error": "\n".join(said.values())}) == []


@pytest.mark.driver
@pytest.mark.parametrize("section", sorted({path[0] for path in FIELDS}))
def test_no_output_holds_the_secret_of_a_field_that_takes_one(project, pocl, section):
    secrets, outputs = Secrets(seed=section), {}
    project.env["PERFGATE_CACHE"] = empty_cache(project.folder / "cache")
    project.env["PATH"] = f"{stand_in_runtimes(project.folder, 'apptainer')}:{project.env['PATH']}"
    with file_server({}) as host:
        for path in (path for path in FIELDS if path[0] == section):
            text = secrets.random.choice(FORMS).format(secret=secrets(path), host=host)
            write_planted(project, path, text, str(pocl / "lib/libpocl.so.2"), host)
            if message := refusal(project):
                outputs[f"the error of {path}"] = message
                continue
            # No hook runs in a gate. The next test runs them all.
            command = ["canary"] if section == "canary" else ["gate", "--budget", "0.01s"]
            done = project(*command)
            outputs[f"the terminal of {path}"] = done.out + done.err
            outputs |= {
                f"{k} of {path}": v for k, v in texts_under(project.folder, "reports").items()
            }
    outputs["the cache"] = " ".join(path.name for path in project.folder.glob("cache/stacks/*"))
    assert secrets.leaks(outputs) == []


def site_full_of_secrets(project, pocl, secrets, files, host):
    """The `bad` stack is slow, and each program fails unless it is given the real secret."""
    password, token, passed, signature = map(secrets, ["argv", "env", "pass_env", "wheel"])
    project.env |= {"JOB": passed, "PERFGATE_CACHE": empty_cache(project.folder / "cache")}
    write_wheel(project.folder, "toy", "1.0", {"toy.py": ""})
    wheel = f"/toy-1.0-py3-none-any.whl?sv=1&sig={signature}"
    files[wheel] = (project.folder / "toy-1.0-py3-none-any.whl").read_bytes()
    project.write(
        "bench.sh",
        f"{sys.executable} -c 'import toy'\n"
        f'echo "$2 $API_TOKEN $JOB"; [ "$2 $API_TOKEN $JOB" = "{password} {token} {passed}" ] &&\n'
        '[ -z "$CRASH" ] && echo "took $TOOK.0$(($$ % 10))"\n',
    )
    project.write("hook.sh", 'echo "refused $3" >&2; echo "$1 $3" >>hooks.log; [ $1 != release ]\n')

    def stack(**env):
        return {
            "icd": str(pocl / "lib/libpocl.so.2"),
            "pip": [f"toy @ http://me:p@{secrets('url')}@{host}{wheel}"],
            "launcher": ["env", f"REGISTRY_PASSWORD={secrets('launcher')}"],
            "env": {"API_TOKEN": token, "NEOReadDebugKeys": "1", "L3_BYPASS": "always"} | env,
            "pass_env": ["JOB"],
        }

    good = stack(TOOK="10", PROXY=f"http://me:{secrets('proxy')}@{host}")
    bad, crashing = ({**good, "env": good["env"] | env} for env in ({"TOOK": "90"}, {"CRASH": "1"}))
    bad["env"]["OTHER_KEY"] = secrets("a variable of one side")
    header = f"Authorization: Bearer {secrets('header')}"
    benchmark = {
        "command": f"sh bench.sh --password {password} -H '{header}' --max-tokens 128 {{pw}}",
        "build": ["true", f"--token={secrets('build')}"],
        "read": {"t": {"pattern": r"took ([\d.]+)", "unit": "ms"}},
        "sweep": {"pw": [f"https://h.example/?token={secrets('sweep')}"]},
    }
    hooks = {name: secrets(f"the {name} hook") for name in HooksSection.model_fields}
    reason = f"see https://me:{secrets('waiver')}@h.example/1"
    project.matrix(
        stacks={"good": good, "bad": bad, "crashing": crashing},
        sku={"baseline": "good", "candidate": "bad", "suites": [], "nodes": ["n1"]},
        benchmarks={"b": benchmark},
        policy=POLICY,
        waivers=[{"reason": reason, "expires": "2999-01-01", "benchmark": "*", "ceiling": "101%"}],
        fleet={"transport": "local", "options": ["--token", secrets("fleet")]},
        canary={"runs": 2, "rounds": 2, "controls": 0, "soak": "0s", "reboot_wait": "0s"}
        | {"hooks": {k: f"sh hook.sh {k} --password {v}" for k, v in hooks.items()}},
    )
    return hooks


@pytest.mark.driver
def test_no_command_gives_a_secret_away_and_each_program_gets_its_own(project, pocl):
    secrets, files, outputs = Secrets(seed=2), {}, {}

    def perfgate(line, code):
        summary = project.folder / "reports/github.md"
        summary.parent.mkdir(exist_ok=True)
        project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
        done = project(*line.split())
        assert code in (None, done.code), f"{line}\n{done.out}{done.err}"
        outputs[line] = done.out + done.err

    with file_server(files) as host:
        hooks = site_full_of_secrets(project, pocl, secrets, files, host)
        perfgate("stacks list", 0)
        perfgate("gate", 1)
        perfgate("gate --candidate crashing --out reports/crash --json", 1)
        perfgate("bundle -o reports/bundle", 0)
        perfgate("bundle reports/crash --keep-private -o reports/crash.zip", 0)
        perfgate("bisect --json", None)
        perfgate("baseline accept --stack good --runs 2 --rounds 2", 0)
        perfgate("gate --baseline stored --out reports/stored --budget 1s", None)
        perfgate("export reports/latest", 0)
        perfgate("doctor --json", None)
        perfgate("canary --apply", None)
        perfgate("canary status --json", None)
        perfgate("stacks", 0)
    outputs |= texts_under(project.folder, "reports", "baselines", "rollout")
    manifests = project.folder.glob("cache/stacks/*/perfgate-stack.json")
    outputs["the cache"] = " ".join(f"{path} {path.read_text()}" for path in manifests)
    assert secrets.leaks(outputs) == []

    assert "baseline-mismatch" not in outputs["reports/stored/verdict.json"]
    assert "[hidden] [hidden] [hidden]" in outputs["reports/crash/verdict.json"]
    assert "env TOOK (10 to 90)" in outputs["reports/bisect/bisect.json"]
    assert any("refused [hidden]" in text for name, text in outputs.items() if "journal" in name)
    assert f"apply {hooks['apply']}\n" in (project.folder / "hooks.log").read_text()
    for setting in ("NEOReadDebugKeys=1", "L3_BYPASS=always", "--max-tokens 128"):
        assert setting in outputs["reports/bundle/reproducer/run.sh"]
