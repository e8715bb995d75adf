"""What the scrubber takes for a secret, and what it leaves alone."""

import shlex
import uuid
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.commands import execute
from perfgate.model.benchmark import Benchmark, matches
from perfgate.scrubber.digests import hide_in_name
from perfgate.scrubber.text import (
    hide,
    hide_output,
    hide_variable,
    hide_words,
    remember,
    remember_variables,
)

# Each % stands for the secret.
COMMANDS = [
    "bench --password % --size 3",
    "bench --token=% --pwd % --size 3",
    "bench -token % --hf-token % --api_key % --apiKey=% --client-secret %",
    "curl -H 'Authorization: Bearer %' https://h.example",
    "curl -H 'authorization: Basic %' -H 'X-Api-Key: %' -H 'PRIVATE-TOKEN: %'",
    "curl '--header=Authorization: token %' -H 'X-JFrog-Art-Api: %'",
    "curl -u me:% --user=me:% https://h.example",
    """curl -d '{"user": "me", "password": "%"}'""",
    "env HF_TOKEN=% PGPASSWORD=% MYSQL_PWD=% DB_PASS=% AWS_SECRET_ACCESS_KEY=% bench",
    "docker run --env=API_KEY=% -e githubToken=% image",
    "srun --export=ALL,HF_TOKEN=% bench",
    "sh -c 'TOKEN=% ./bench --password %; echo done'",
    """sh -c 'bench --password "%" --size 3'""",
    "sshpass -p % ssh node",
    "docker login -u me -p % registry.example",
    "redis-benchmark -h db -a %",
    "mysql -uroot -p% db",
    "cc -DAPI_TOKEN=% -DN=4",
    "bench 'Server=db;Uid=me;Pwd=%;Port=1' 'Server=db;Password=%;Port=1'",
    "get https://%@h.example/a.whl git+https://%@h.example/repo@v1",
    "get 'https://h.example/a.whl?sig=%&token=%&size=3#sha256=00'",
    "get 'https://b.example/a.whl?X-Amz-Credential=%&X-Amz-Security-Token=%&X-Amz-Signature=%'",
    "get 'https://b.example/a.whl?AWSAccessKeyId=%&Expires=1700000000&Signature=%'",
    "get 'https://b.example/a.whl?X-Goog-Algorithm=GOOG4-RSA-SHA256&X-Goog-Signature=%'",
    "get 'https://b.example/a.whl?sv=2022-11-02&sp=r&sig=%'",
    "get https://conda.example/t/%/channel https://chat.example/services/T01/B02/%",
    "get --proxy me:%@proxy.example:3128",
]
SETTINGS = [
    "bench --max-tokens 128 --tokens many --tokenizer llama-3 --key 256 --pass backward",
    "bench --token-file /run/token --password-stdin --no-auth model.gguf --auth none",
    "bench --eos-token '</s>' --sort-key name --token-healing strict --key-cache-dtype q8_0",
    "env NEOReadDebugKeys=1 L3_BYPASS=always TOKENIZERS_PARALLELISM=false COMPASS=north bench",
    "env MAX_TOKENS=1000000 NUM_PASSES=3 LLVM_PASS=licm SSH_AUTH_SOCK=/run/a PWD=/src bench",
    "cc -DKEY=5 -DKEY_T=ulong -DPASS=2 -DMONKEY=yes_please",
    """sh -c 'bench --token "$HF_TOKEN" -H "Authorization: Bearer $HF_TOKEN"'""",
    "docker run -u 1000:1000 -p 8080:80 image:1.0@sha256:00 docker://ubuntu@sha256:00",
    "pip install keyring==25.0 tokenizers==0.21 git+https://h.example:8443/repo@v1",
    "get 'https://h.example/a.whl?version=3#sha256=00' me@node /data/t/a_long_folder_name/x",
    "time per token: 12.5 ms, error: unexpected token: foo",
    "first-token: the baseline measured something else",
]


@pytest.mark.parametrize("written", COMMANDS)
def test_a_secret_is_hidden_however_its_command_is_written(written):
    line, expected = (written.replace("%", one) for one in ("Zq7-made_up-81x", "[hidden]"))
    words = shlex.split(line)
    assert hide(line) == expected
    assert hide_words(words) == shlex.split(expected)
    assert hide(str(words)) == str(shlex.split(expected))
    assert hide(expected) == expected


@pytest.mark.parametrize("line", SETTINGS)
def test_a_setting_that_only_looks_like_a_secret_stays(line):
    words = shlex.split(line)
    assert (hide(line), hide_words(words), hide(str(words))) == (line, words, str(words))


@pytest.mark.parametrize("password", ["p@ss@w0rd", "pa/ss", "p%40ss", "p#s?s:1", "it's", "p@s/s"])
def test_a_password_in_a_url_may_hold_anything(password):
    assert hide(f"get https://me:{password}@h.example/a.whl") == (
        "get https://[hidden]@h.example/a.whl"
    )


@given(st.text(st.characters(exclude_characters="\0"), max_size=20))
def test_a_whole_word_is_hidden_whatever_it_holds(middle):
    secret = f"a{middle}Z"
    words = ["run", "--password", secret, f"--secret={secret}", "--size", "3"]
    assert hide_words(words) == ["run", "--password", "[hidden]", "--secret=[hidden]", *words[4:]]


def test_variables_are_told_apart_by_the_words_of_their_names():
    secret = ["API_TOKEN", "HF_TOKEN_WRITE", "LICENSE_KEY", "GH_PAT", "SSHPASS", "NPM_AUTH", "KEY"]
    settings = ["NEOReadDebugKeys", "CACHE_BYPASS", "KEY_SIZE", "TOKEN_FILE", "IGC_DisablePass"]
    assert [name for name in secret + settings if hide_variable(name, "x1") != "x1"] == secret


def test_a_known_secret_is_hidden_where_it_is_echoed_alone():
    password, token = f"p@/{uuid.uuid4()}", f't"{uuid.uuid4()}'
    remember([f"https://me:{quote(password, safe='')}@h.example"])
    remember_variables({"API_TOKEN": token, "DB_PASSWORD": "plainword"})
    escaped = token.replace('"', '\\"')
    assert hide(f"refused {password} and {escaped}") == "refused [hidden] and [hidden]"
    assert (hide("plainword"), hide_output("plainword")) == ("plainword", "[hidden]")


def test_the_end_of_an_output_never_starts_within_a_secret():
    secret = uuid.uuid4().hex
    remember(["--password", secret])
    output = execute(["sh", "-c", f"printf '{secret}%01980d' 0 >&2; exit 1"], timeout=60)
    assert output.stderr == "[hidden]" + "0" * 1980


@pytest.mark.parametrize(
    "name",
    [
        *("tokens/s", "llama/tokens=128", "attention/pass=inference", "sort/key=name/n=4"),
        *("radix/KeyT=I32", "test_sort[key=size]", "BM_Lookup/key:3", "bench --max-tokens 128"),
    ],
)
def test_an_ordinary_name_stays(name):
    assert Benchmark(name).name == hide(name) == name


@pytest.mark.parametrize(
    "written", ["get/password=%/n=4/wall-time", "curl -H 'Authorization: Bearer %' x", "get/pw=%"]
)
def test_names_that_differ_only_in_a_secret_stay_two(written):
    def named(secret):
        return Benchmark(written.replace("%", secret), params={"argv": ["--password", secret]}).name

    first, second = named("made-up-1"), named("made-up-2")
    assert first != second
    assert first.startswith(written.partition("%")[0] + "[hidden]~")
    assert first.endswith(written.partition("%")[2])
    assert Benchmark(first).name == hide(first) == first


def test_a_glob_may_spell_out_the_secret_in_a_name():
    name = Benchmark("get/password=made-up-1/wall-time").name
    assert matches(name, "get/password=made-up-1") and matches(name, "get/password=*")
    assert not matches(name, "get/password=made-up-2")
    assert hide_in_name("get/password=*/wall-time") == "get/password=*/wall-time"


def test_printed_settings_are_hidden_and_sentences_are_not():
    dump = 'HF_TOKEN: %\n  client_secret: "%"\npassword = %\n'
    assert hide(dump.replace("%", "Zq8xLm42pw")) == dump.replace("%", "[hidden]")
    log = "unexpected token: float16x4_t\ntoken_file: run/token1\nsecret: unavailable\n"
    assert hide(log) == log
