"""Real reboots: the shipped Ansible hook changes a guest's kernel and its driver's package.

The packages hold a stand-in driver, since a real one is too slow under emulation.
"""

import json
import os
import shutil
import time
from itertools import groupby

import pytest

import perfgate
from tests.conftest import HASTY, ROOT, installed, on_x86
from tests.support import guest
from tests.support.debian import on_request, run
from tests.support.nodes import ROCM_6
from tests.support.shim import build_opencl

pytestmark = [on_request, on_x86]
BENCHMARK = ["-k", "alloc.create-64k"]
# Each stack has the version of its package, and the microseconds that an allocation takes.
DRIVERS = {"old": ("1.0", 5_000), "new": ("2.0", 250_000)}


def build_package(folder, version, microseconds):
    tree, library = folder / version, "usr/lib/libgpu-driver.so"
    control = f"Package: gpu-driver\nVersion: {version}\nArchitecture: amd64\n"
    guest.put(tree, "DEBIAN/control", f"{control}Maintainer: nobody\nDescription: a stand-in\n")
    guest.put(tree, "etc/OpenCL/vendors/gpu.icd", f"/{library}\n")
    guest.put(tree, library, "")
    settings = {"VENDOR": ROCM_6.vendor, "VERSION": version, "ALLOC_US": microseconds}
    build_opencl(tree / library, ROCM_6.settings | settings)
    run("dpkg-deb", "--build", tree, folder / f"{version}.deb")


@pytest.fixture
def on_guest(project, cluster, tmp_path_factory):
    """Starts the guest on the old stack. Gives a function that runs a shell line there."""
    hosts, files = cluster(None, []), tmp_path_factory.mktemp("guest")
    stacks, commands = {}, {}
    for (name, (version, microseconds)), kernel in zip(
        DRIVERS.items(), guest.kernels(), strict=True
    ):
        build_package(files / "root", version, microseconds)
        stacks[name] = {"expect": {"kernel": kernel, "packages": {"gpu-driver": version}}}
        install = [f"dpkg --install /root/{version}.deb", f"ln -sf boot/vmlinuz-{kernel} /vmlinuz"]
        commands[name] = {"install": install, "reboot": True}
    variables = {"perfgate_stacks": commands, "ansible_python_interpreter": "/usr/bin/python3"}
    project.write("hosts.json", json.dumps({"all": {"hosts": {guest.NAME: variables}}}))
    shutil.copytree(ROOT / "deploy/hooks", project.folder / "hooks")
    hook = "hooks/ansible.sh hooks/driver.yaml -i hosts.json"
    sku = {"device": {"type": "gpu"}, "nodes": [guest.NAME], "baseline": "old", "candidate": "new"}
    policy = {"tolerance": "100%", "drift": "1%", "benchmarks": {"*": {"metrics": ["median"]}}}
    matrix = {
        "version": 1,
        "stacks": stacks,
        "skus": {"gpu": sku},
        "policy": HASTY | policy,
        "fleet": {"transport": "ssh", "command": "python -m perfgate"},
        "canary": {"runs": 2, "rounds": 2, "controls": 0, "soak": "0s"}
        | {"hooks": {"apply": hook, "rollback": hook}},
    }
    project.write("matrix.yaml", json.dumps(matrix))

    guest.add_perfgate(files)
    here = {"version": 1, "stacks": {"old": {}}, "skus": {"gpu": {"device": {"type": "gpu"}}}}
    guest.put(files, "root/matrix.yaml", json.dumps(here))
    # This compiles the modules that the agent and its workers import.
    warm_up = f"python -m perfgate run --stack old --rounds 2 {' '.join(BENCHMARK)} -o run"
    prepare = f"cd /root; dpkg --install 1.0.deb; python -c 'import perfgate.agent'; {warm_up}"
    guest.boot(hosts, files, prepare=prepare)
    with installed("ansible-core") as tools:
        hosts.env |= {"ANSIBLE_HOME": str(project.folder / "ansible"), "ANSIBLE_PIPELINING": "1"}
        hosts.env["PATH"] += f"{os.pathsep}{tools.prefix}/bin"
        yield lambda line: hosts.head.run("ssh", guest.NAME, line)


def history(on_guest):
    """Returns the stack of each boot by its kernel, and that of the installed driver."""
    by_kernel = dict(zip(guest.kernels(), DRIVERS, strict=True))
    by_version = {version: name for name, (version, _) in DRIVERS.items()}
    boots = [by_kernel[kernel] for kernel in on_guest("cat /var/log/boots").split()]
    return boots, by_version[on_guest("dpkg-query --show --showformat='${Version}' gpu-driver")]


def test_a_canary_rolls_back_though_its_controller_is_killed_in_the_reboot(project, on_guest):
    head, command = project.node, ["canary", "--apply", *BENCHMARK]
    with project.start(*command) as first:
        while (
            "Restarting system" not in (head.hosts.folder / guest.NAME / "console.log").read_text()
        ):
            assert first.poll() is None, first.communicate()
            time.sleep(0.5)
        (controller,) = [p for p in head.processes("canary") if p.name().startswith("python")]
        controller.kill()
        first.communicate()
    done = project(*command)
    assert (done.code, "harmed" in done.out) == (3, True), done.out + done.err
    assert history(on_guest) == (["old", "new", "old"], "old")


def test_a_switchback_finds_the_slow_driver_and_hands_the_node_back(project, on_guest):
    process = project.start("gate", "--apply", "--json", "--changes", "8", *BENCHMARK)
    out, err = process.communicate(timeout=3600)
    assert (process.returncode, json.loads(out)["method"]) == (1, "switchback"), out + err
    boots, driver = history(on_guest)
    boots = [stack for stack, _ in groupby(boots)]  # The order may begin with the old stack.
    assert (boots[:5], boots[-1], driver) == (["old", "new"] * 2 + ["old"], "old", "old")
    for side, kernel in zip(("baseline", "candidate"), guest.kernels(), strict=True):
        (card,) = perfgate.load(project.folder / f"reports/latest/{side}.json.gz").measurements
        assert card.fingerprint.os_kernel == kernel
