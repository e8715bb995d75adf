"""Stacks of .deb, .rpm and archive files: reading, unpacking, caching and finding the driver."""

import hashlib
import json
import os
import random
import socket
import stat
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from perfgate.bisect.mixes import Mixes
from perfgate.bisect.question import Flags, question
from perfgate.canary import rollout
from perfgate.matrix.load import load_plan
from perfgate.measure.pins import pin_faults
from perfgate.measure.selection import read_plan
from perfgate.measure.stacks import cache
from perfgate.measure.stacks.drivers import refuse_other_api
from perfgate.measure.stacks.environment import make_ready
from perfgate.measure.usage import unused_faults
from perfgate.model.errors import InputError, StackError
from perfgate.model.fingerprint import Library
from perfgate.model.plan import DeviceSelector, Sku, Stack
from perfgate.progress import Progress
from tests.support.folders import FIXTURES, snapshot
from tests.support.packages import (
    COMPRESSORS,
    Device,
    HardLink,
    Link,
    deb_of,
    package_server,
    rpm_of,
    tar_of,
    zip_of,
)
from tests.support.runs import fingerprint
from tests.support.secrets import FORMS, Secrets
from tests.support.shim import build_driver

FORMATS = {"deb": deb_of, "rpm": rpm_of, "tar": tar_of, "zip": zip_of}
each_format = pytest.mark.parametrize("form", FORMATS)
LIB = "usr/lib/x86_64-linux-gnu"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Site:
    """A folder with a matrix of one stack, `toy`, and a cache of its own."""

    def __init__(self, folder):
        self.folder = folder

    def put(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)
        return name

    def stack(self, **keys):
        self.put("matrix.yaml", json.dumps({"version": 1, "stacks": {"toy": keys}}).encode())
        return load_plan(self.folder / "matrix.yaml").stack("toy")

    def install(self, **keys):
        with cache.use(self.stack(**keys), Progress()) as installed:
            return installed

    def unpack(self, form, members):
        key = form if form in ("deb", "rpm") else "archive"
        return self.install(**{key: self.put(f"toy.{form}", FORMATS[form](members))})

    def ready(self, members, **keys):
        keys["archive"] = self.put("toy.tar", tar_of(members))
        return make_ready(self.stack(**keys), self.install(**keys), self.folder)

    def cached(self):
        return [path for path in self.folder.glob("cache/stacks/*") if path.is_dir()]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(os, "sync", lambda: None)  # It would wait for every other test's files.
    return Site(tmp_path)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Returns the bytes of a real shared library with this SONAME."""
    folder = tmp_path_factory.mktemp("libraries")

    def build(soname="libany.so"):
        if not (folder / soname).exists():
            build_driver(folder / soname, "int one;", "-nostdlib", f"-Wl,-soname,{soname}")
        return (folder / soname).read_bytes()

    return build


def content_of(installed):
    return {name: one for name, one in snapshot(installed.prefix).items() if name != cache.MANIFEST}


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize(("key", "pack"), [("deb", deb_of), ("rpm", rpm_of), ("archive", tar_of)])
def test_every_compression_unpacks_whatever_the_file_is_called(site, key, pack, compression):
    members = {"./a/large": random.Random(1).randbytes(70_001), "./b": b"b"}
    installed = site.install(**{key: site.put("download", pack(members, compression=compression))})
    assert content_of(installed) == {"a/large": members["./a/large"], "b": b"b"}


@pytest.mark.parametrize("compression", ["gz", "bz", "xz", "zst"])
def test_a_package_of_rpmbuild_keeps_its_links_and_runs_no_script(site, compression):
    installed = site.install(rpm=str(FIXTURES / f"rpm/toy-{compression}.rpm"))
    assert installed.packages == {"toy": "1.2-3"}
    assert content_of(installed) == {
        "opt/toy/data": b"content",
        "opt/toy/same": b"content",
        "opt/toy/absolute": Path("data"),
        "opt/toy/bin/run": b"#!/bin/sh\n",
        "opt/toy/empty": b"",
    }
    assert installed.program_folders == [installed.prefix / "opt/toy/bin"]


@each_format
def test_absolute_paths_and_links_stay_in_the_folder(site, form):
    outside = site.folder / "outside"
    outside.mkdir()
    members = {
        "lib": Link("/usr/lib"),
        "lib/real": b"1",
        "etc/alias": Link("/lib/real"),
        "door": Link(str(outside)),
        "door/through-link": b"2",
        f"{outside}/by-name": b"3",
    }
    installed = site.unpack(form, members)
    inside = installed.prefix / outside.relative_to("/")
    assert list(outside.iterdir()) == []
    assert snapshot(inside) == {"through-link": b"2", "by-name": b"3"}
    assert (installed.prefix / "etc/alias").resolve() == installed.prefix / "usr/lib/real"
    assert (installed.prefix / "door").resolve() == inside


@each_format
def test_files_are_readable_and_never_set_a_user_id(site, form):
    prefix = site.unpack(form, {"program": b"#!/bin/sh\n", "data": b"1"}).prefix
    modes = [stat.S_IMODE((prefix / name).stat().st_mode) for name in ("program", "data")]
    assert [mode & 0o7722 for mode in modes] == [0o700, 0o600]


@each_format
@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"../../../../escaped": b"1"}, "may lead out"),
        ({"a/../../escaped": b"1"}, "may lead out"),
        ({"up": Link("../../../.."), "up/escaped": b"1"}, "leads out"),
        ({"here": Link("."), "up": Link("here/..")}, "leads out"),
        ({"up": Link("later/.."), "later": Link(".")}, "leads out"),
        ({"a": Link("b"), "b": Link("a")}, "in a circle"),
        ({"null": Device()}, "a device"),
        ({"a": b"1", "a/b": b"2"}, "both a file and a folder"),
        ({"a/b": b"2", "a": b"1"}, "both a file and a folder"),
        ({".": b"1"}, "both a file and a folder"),
        ({"a/" * 1500 + "b": b"1"}, "deep"),
        ({"a" * 300: b"1"}, "damaged"),
    ],
)
def test_an_unsafe_member_refuses_the_stack_and_leaves_nothing(site, form, members, said):
    with pytest.raises(StackError, match=f"matrix.yaml:1: stack 'toy' does not install.*{said}"):
        site.unpack(form, members)
    assert site.cached() == []
    assert list(site.folder.rglob("escaped")) == []


def test_a_hard_link_reaches_only_the_stacks_own_files(site):
    members = {"a": b"1", "b": HardLink("./a"), "c": Link("a"), "d": HardLink("c")}
    assert content_of(site.unpack("tar", members)) == {
        "a": b"1",
        "b": b"1",
        "c": Path("a"),
        "d": Path("a"),
    }
    for target in (str(site.folder / "matrix.yaml"), "../../../../matrix.yaml"):
        with pytest.raises(StackError, match=r"hard link|may lead out"):
            site.unpack("tar", {"b": HardLink(target)})


@each_format
def test_a_bomb_is_refused(site, form):
    with pytest.raises(StackError, match="more than 200 times its size"):
        site.unpack(form, {"zeros": bytes(65 * 2**20)})
    assert site.cached() == []


def test_a_later_package_replaces_files_and_writes_through_earlier_links(site):
    first = deb_of({"lib": Link("usr/lib"), "a": b"1", "b": HardLink("a"), "c": Link("a")})
    second = tar_of({"lib/new": b"2", "a": b"3", "c": b"4"})
    installed = site.install(
        deb=site.put("a.deb", first), archive=site.put("my-mesa-25.1.tgz", second)
    )
    assert installed.packages == {"toy": "1.2-3", "my-mesa": "25.1"}
    expected = {"lib": Path("usr/lib"), "usr/lib/new": b"2", "a": b"3", "b": b"1", "c": b"4"}
    assert content_of(installed) == expected


@pytest.mark.parametrize(
    ("key", "pack"),
    [
        ("deb", deb_of),
        ("rpm", rpm_of),
        ("archive", zip_of),
        *(("archive", lambda members, how=how: tar_of(members, how)) for how in COMPRESSORS),
    ],
)
@pytest.mark.slow
def test_a_file_that_is_cut_off_or_damaged_never_gives_a_part_of_a_stack(site, key, pack):
    dice = random.Random(2)
    members = {name: dice.randbytes(1024) for name in "abc"}
    whole = pack(members)
    for end in [1536, 3072, *dice.sample(range(len(whole)), 25)]:
        with suppress(StackError):  # Only padding may be missing.
            assert content_of(site.install(**{key: site.put("toy", whole[:end])})) == members
    for at in [1540, *dice.sample(range(len(whole)), 40)]:
        damaged = whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]
        with suppress(StackError):  # Not every byte is under a checksum.
            assert (
                content_of(site.install(**{key: site.put("toy", damaged)})).keys() == members.keys()
            )


@pytest.mark.parametrize(
    ("key", "content", "said"),
    [
        ("deb", b"", "is empty"),
        ("deb", b"\n<!DOCTYPE html>", "is a web page"),
        ("rpm", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("deb", rpm_of({}), "under `rpm`"),
        ("archive", deb_of({}), "under `deb`"),
        ("rpm", tar_of({}), "under `archive`"),
        ("archive", b"#! /bin/sh\n", "installer script"),
        ("archive", b"7z", "not a tar or zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named_for_what_it_is(site, key, content, said):
    with pytest.raises(StackError, match=said):
        site.install(**{key: site.put("toy", content)})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"deb": "a.deb#sha256=abc"}, "64 hexadecimal"),
        ({"deb": f"a.deb#md5={'0' * 32}"}, "not a SHA-256"),
        ({"deb": f"http://127.0.0.1/a.deb#{'0' * 64}"}, "no checksum"),
        ({"deb": "ftp://127.0.0.1/a.deb"}, "cannot download by ftp"),
        ({"deb": "https://"}, "a host and a file"),
        ({"deb": f"*.deb#sha256={'0' * 64}"}, "one checksum for 2 files"),
        ({"deb": "a.deb", "conda": "pocl"}, "both `conda` and `deb`"),
        ({"deb": "*.deb"}, "second file of the package toy"),
        ({"deb": "."}, r"is a folder\n.*\*\.deb"),
        ({"deb": "none/*.deb"}, "is no file on this node"),
        ({"deb": f"a.deb#sha256={'0' * 64}"}, f"has the SHA-256 {sha256(deb_of({}))}, not 0"),
    ],
)
def test_a_wrong_entry_is_refused_at_its_line(site, keys, said):
    site.put("a.deb", deb_of({}))
    site.put("b.deb", deb_of({}, version="2"))
    with pytest.raises(InputError, match=f"matrix.yaml:1: .*{said}"):
        site.install(**keys)


def test_a_checksum_that_yaml_takes_for_a_comment_is_not_dropped(site):
    site.put("m.yaml", f"version: 1\nstacks:\n a:\n  deb:\n  - a.deb #sha256={'0' * 64}\n".encode())
    with pytest.raises(InputError, match=r"m.yaml:5: .* into a comment"):
        load_plan(site.folder / "m.yaml")


def test_paths_and_globs_are_relative_to_the_matrix(site):
    inner = Site(site.folder / "ci [1]")
    for name in ("b", "a"):
        inner.put(f"debs/{name}_1%3a2 (1).deb", deb_of({}, name))
    checksum = sha256(deb_of({}, "b")).upper()
    entries = ["debs/*.deb", f"debs/b_1%3a2 (1).deb#sha256={checksum}"]
    assert [one.package for one in inner.install(deb=entries).unpacked] == ["a", "b"]
    uri = (inner.folder / "debs/a_1%3a2 (1).deb").as_uri()
    assert list(inner.install(deb=uri).packages) == ["a"]


def test_a_changed_file_is_another_stack_and_a_cached_one_needs_no_file(site):
    names = [site.put(f"{n}.deb", deb_of({f"f{n}": b"old"}, f"p{n}")) for n in range(40)]
    old = site.install(deb=names)
    site.put("39.deb", deb_of({"f39": b"new"}, "p39"))
    new = site.install(deb=names)
    assert [(one.prefix / "f39").read_bytes() for one in (old, new)] == [b"old", b"new"]
    os.utime(old.prefix / cache.MANIFEST, (0, 0))
    (site.folder / "0.deb").unlink()
    with pytest.raises(InputError, match=r"0\.deb is no file"):
        site.install(deb=names)
    for name in names[1:]:
        (site.folder / name).unlink()
    assert site.install(deb=names) == new


def test_a_url_is_fetched_once_and_its_login_is_kept_nowhere(site, project):
    content, login = deb_of({"a": b"1"}), "robot:Tr0ub4dor-x"
    site.put("served/toy_1.deb", content)
    with package_server(site.folder / "served", login) as (host, asked):
        url = f"http://{login}@{host}/toy_1.deb?token=a1b2c3d4e5f6"
        site.stack(deb=url)
        runs = [project("stacks", command) for command in ("list", "prune")]
        runs += [project("stacks", "path", "toy") for _ in range(2)]
        assert "not installed" in runs[0].out
        assert f"append #sha256={sha256(content)}" in runs[2].err
        assert (Path(runs[3].out.strip()) / "a").read_bytes() == b"1"
        assert len(asked) == 1

        pinned = site.stack(deb=f"{url}#sha256={sha256(content)}")
        runs += [project("stacks", "install", "toy"), project("stacks", "prune"), project("stacks")]
        assert site.cached() == [cache.prefix_of(pinned)]
        assert "toy_1.deb" in runs[-1].out
        site.stack(deb=url.replace("toy_1", "gone"))
        runs.append(project("stacks", "install", "toy"))
        assert (runs[-1].code, "answers 404" in runs[-1].err) == (2, True)
    with cache.use(pinned, Progress()) as installed:
        record = make_ready(pinned, installed, site.folder).record
    assert record.unpacking.sources[0].file_name == "toy_1.deb"
    everything = repr([runs, record, snapshot(site.folder / "cache")])
    assert [secret for secret in ("Tr0ub4dor", "a1b2c3d4e5f6") if secret in everything] == []
    # The server is gone, so this needs no download.
    assert site.install(deb=f"http://{host}/mirror/toy_1.deb#sha256={sha256(content)}") == installed


def test_a_bisect_may_skip_a_missing_release_but_not_a_failed_download(site):
    with (
        package_server(site.folder) as (host, _),
        package_server(site.folder, "a:b") as (guarded, _),
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        for address, kind, said in [
            (f"{host}/gone.deb", StackError, "answers 404"),
            (f"{host}/cut-off.deb", InputError, "IncompleteRead"),
            (f"{guarded}/a.deb", InputError, "answers 401"),
            (f"127.0.0.1:{deaf.getsockname()[1]}/a.deb?token=f6e5d4c3b2", InputError, "refused"),
        ]:
            with pytest.raises(InputError, match=said) as raised:
                site.install(deb=f"http://{address}")
            assert raised.type is kind
            assert "f6e5d4c3b2" not in str(raised.value)
    assert site.cached() == []


def for_another_machine(library):
    return library[:18] + (21).to_bytes(2, "little") + library[20:]  # That is PowerPC.


ICD = "etc/OpenCL/vendors/a.icd"


@pytest.mark.parametrize(
    ("icds", "path", "keys"),
    [
        ({ICD: b"/opt/x/libmine.so\r\n"}, "opt/x/libmine.so", {}),
        ({ICD: b"libmine.so"}, f"{LIB}/libmine.so", {}),
        ({f"top-1.0/{ICD}": b"/opt/x/driver"}, "top-1.0/opt/x/driver", {}),
        ({ICD: b"/built/here/libmine.so"}, "lib64/libmine.so", {}),
        ({ICD: Link("/opt/a"), "opt/a": b"/lib/libmine.so"}, "lib/libmine.so", {}),
        ({}, "opt/rocm-6.2.0/lib/libamdocl64.so", {}),
        ({ICD: b"/lib/libmine.so"}, "lib/libmine.so", {"icd": f"{{prefix}}/{ICD}"}),
        ({}, "lib/libmine.so", {"icd": "libmine.so"}),
        ({}, f"{LIB}/libze_intel_gpu.so.1", {"backend": "level_zero"}),
        ({}, f"{LIB}/libze_intel_gpu.so.1", {"backend": "sycl"}),
    ],
)
def test_the_driver_is_found_in_the_stack(site, library, icds, path, keys):
    ready = site.ready(icds | {path: library()}, **keys)
    assert ready.record.driver == f"{{prefix}}/{path}"
    env = ready.command.env
    if "libze" in path:
        assert env["ZE_ENABLE_ALT_DRIVERS"] == ready.driver
    else:
        assert Path(env["OCL_ICD_VENDORS"]).read_text() == f"{ready.driver}\n"


def test_libraries_get_their_sonames_and_only_those_that_can_load_count(site, library):
    cuda = library("libcuda.so.1")
    members = {
        "n/lib/x/libcuda.so.580.1": cuda,
        "n/lib/libother.so": library(),
        "n/lib/stubs/libcuda.so": cuda,
        "n/lib32/libcuda.so.580.1": for_another_machine(cuda),
        "n/dev/libscript.so": b"INPUT(-lother)",
    }
    ready = site.ready(members, backend="cuda", env={"LD_LIBRARY_PATH": "/mine"})
    top = ready.installed.prefix / "n"
    assert ready.command.env["LD_LIBRARY_PATH"] == f"{top}/lib/x:{top}/lib:/mine"
    assert Path(ready.driver).resolve() == top / "lib/x/libcuda.so.580.1"


def test_a_stack_that_could_not_load_its_driver_says_why(site, library):
    two = {"lib/libMesaOpenCL.so.1": library(), "lib/libRusticlOpenCL.so.1": library()}
    node_own = site.folder / site.put("libnode.so", library())
    for members, said in [
        (two, r"several drivers.*\n.*icd: '\{prefix\}/lib/libRusticl"),
        ({ICD: bytes(node_own)}, "which none of its files holds"),
        ({ICD: b"/.." * 30 + bytes(node_own), "a": b""}, "which none of its files holds"),
        ({"lib/libcuda.so.1": library()}, "backend: cuda"),
        ({"lib/libpocl.so.2": for_another_machine(library())}, "another architecture"),
        ({"lib/libc.so.6": library("libc.so.6")}, "Leave out the package libc6"),
    ]:
        with pytest.raises(StackError, match=said):
            ready = site.ready(members)
            refuse_other_api(ready.stack, ready.drivers)


def test_the_proof_covers_every_library_folder(site, library):
    ready = site.ready({"opt/igc/libigc.so.2": library()})

    def problems(*paths):
        libraries = tuple(Library(str(path), role, "") for path, role in paths)
        loaded = replace(fingerprint(), libraries=libraries)
        return " ".join(fault.message for fault in pin_faults(ready, loaded, complete=True))

    node_driver = ("/usr/lib/libigdrcl.so", "driver")
    assert problems(node_driver, (ready.installed.prefix / "opt/igc/libigc.so.2", "compiler")) == ""
    assert "in place of the stack's own" in problems(node_driver, ("/lib/libigc.so.2", "compiler"))
    own_compiler = str(ready.installed.prefix / "opt/igc/libigc.so.2")
    assert unused_faults(ready, None, [], [node_driver[0], own_compiler]) == []
    assert [fault.code for fault in unused_faults(ready, None, [], node_driver[:1])] == [
        "stack-unused"
    ]


def test_a_mix_takes_single_files_from_the_bad_stack(site):
    sides = {
        "good": {
            "driver": ("1", b""),
            "same": ("1", b""),
            "rebuilt": ("1", b""),
            "llvm14": ("14", b""),
        },
        "bad": {
            "llvm15": ("15", b""),
            "rebuilt": ("1", b"!"),
            "same": ("1", b""),
            "driver": ("2", b""),
        },
    }
    stacks, installs = [], []
    for side, packages in sides.items():
        names = [
            site.put(f"{side}/{number}.deb", deb_of({name: content}, name, version))
            for number, (name, (version, content)) in enumerate(packages.items())
        ]
        stacks.append(site.stack(deb=names))
        installs.append(site.install(deb=names))
    mixes = Mixes(*stacks, [one.packages for one in installs], [one.unpacked for one in installs])
    assert mixes.described(mixes.factors) == (
        "driver (1 to 2)",
        "llvm14 (14 to none)",
        "llvm15 (none to 15)",
        "rebuilt (another build of 1)",
    )
    with cache.use(mixes.with_bad(["llvm14", "llvm15", "rebuilt"]), Progress()) as mix:
        assert mix.packages == {"driver": "1", "same": "1", "rebuilt": "1", "llvm15": "15"}
        assert (mix.prefix / "rebuilt").read_bytes() == b"!"
    assert mixes.with_bad(mixes.factors).files == stacks[1].files


def test_a_bisect_does_not_resume_over_a_changed_file(site, project):
    def definition(content):
        site.put("b.deb", deb_of({"a": content}))
        plan = read_plan(site.folder / "matrix.yaml")
        return question(plan, Flags(), site.folder / "no-gate", Progress())[1].definition

    project.matrix(stacks={"old": {"deb": site.put("a.deb", deb_of({}))}, "new": {"deb": "b.deb"}})
    assert definition(b"1") == definition(b"1") != definition(b"2")


@pytest.mark.parametrize("form", FORMS)
def test_no_failed_install_gives_a_secret_away(site, form):
    secrets = Secrets(seed=form)
    with package_server(site.folder) as (host, _), pytest.raises(InputError) as raised:
        site.install(deb=form.format(secret=secrets(form), host=host))
    assert (
        secrets.leaks({"error": str(raised.value), "cache": repr(snapshot(site.folder / "cache"))})
        == []
    )


def test_a_rollout_does_not_resume_over_a_changed_file(site):
    def definition(content):
        stack = site.stack(deb=site.put("a.deb", deb_of({"a": content})))
        return rollout._definition(Stack("old"), stack, Sku("gpu", DeviceSelector()))

    assert definition(b"1") == definition(b"1") != definition(b"2")
