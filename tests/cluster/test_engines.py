"""Real Docker and Podman in a guest, which pull images with a stand-in driver from a registry."""

import json

import pytest

from tests.conftest import HASTY, on_x86
from tests.support import guest
from tests.support.debian import on_request, unpacked, variables
from tests.support.hosts import network
from tests.support.images import make_image
from tests.support.nodes import ROCM_6
from tests.support.shim import build_opencl

pytestmark = [on_request, on_x86]
both_engines = pytest.mark.parametrize("engine", ["docker", "podman"])
REGISTRY = "head:5000"
ALLOCATION = {"old": 5_000, "slow": 250_000}  # Microseconds, in the image with that tag.
PUSH = f"""
echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >policy.json
buildah="buildah --root $PWD/store --runroot $PWD/run --storage-driver overlay"
trust="--signature-policy policy.json"
base=$($buildah from $trust scratch)
cp -a base/. $($buildah mount $base)
$buildah config --env PATH=/usr/local/bin:/bin --entrypoint '["/bin/absent"]' $base
$buildah commit $trust --rm $base base
for tag in {" ".join(ALLOCATION)}; do
    image=$($buildah from $trust --pull-never base)
    cp $tag.so $($buildah mount $image)/libgpu.so
    $buildah commit $trust --tls-verify=false --rm $image docker://{REGISTRY}/app:$tag
done
"""
SETTINGS = {
    "etc/docker/daemon.json": json.dumps(
        {"bridge": "none", "iptables": False, "insecure-registries": [REGISTRY]}
    ),
    "etc/containers/registries.conf": f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n',
}


def start_registry(head, folder):
    """Serves an image for each tag. They differ only in their driver."""
    store = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    settings = {"version": "0.1", "storage": store, "http": {"addr": REGISTRY}}
    guest.put(folder, "registry.yaml", json.dumps(settings))
    program = unpacked("docker-registry") / "usr/bin/docker-registry"
    head.start("registry", program, "serve", folder / "registry.yaml")
    guest.put(make_image(folder / "base"), "etc/OpenCL/vendors/gpu.icd", "/libgpu.so\n")
    for tag, microseconds in ALLOCATION.items():
        own = {"VENDOR": ROCM_6.vendor, "VERSION": tag, "ALLOC_US": microseconds}
        build_opencl(folder / f"{tag}.so", ROCM_6.settings | own)
    tools = (f"{key}={value}" for key, value in variables(unpacked("buildah")).items())
    head.run("env", *tools, "sh", "-ec", PUSH, cwd=folder)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder, files, images = map(tmp_path_factory.mktemp, ("hosts", "guest", "images"))
    with network(folder, []) as hosts:
        start_registry(hosts.head, images)
        guest.add_perfgate(files)
        for path, text in SETTINGS.items():
            guest.put(files, path, text)
        engines = guest.layer_with("docker.io", "podman")
        guest.boot(hosts, files, engines, prepare="python -m compileall -q /usr/local/lib")
        hosts.head.start("dockerd", "ssh", guest.NAME, "modprobe overlay; dockerd")
        hosts.head.wait_for(f"ssh {guest.NAME} docker info")
        yield hosts.head


def gate(project, head, engine, candidate):
    project.node = head
    stacks = {
        tag: {"image": f"{REGISTRY}/app:{tag}", "runtime": engine} for tag in ("old", candidate)
    }
    sku = {"device": {"type": "gpu"}, "nodes": [guest.NAME]}
    matrix = {
        "version": 1,
        "stacks": stacks,
        "skus": {"gpu": sku | {"baseline": "old", "candidate": candidate}},
        "policy": HASTY | {"tolerance": "100%", "benchmarks": {"*": {"metrics": ["median"]}}},
        "fleet": {"transport": "ssh", "command": "python -m perfgate"},
    }
    project.write("matrix.yaml", json.dumps(matrix))
    return project.gate("alloc.create-64k")


@both_engines
def test_a_slower_image_is_a_regression_and_a_failed_pull_an_error(project, head, engine):
    done = gate(project, head, engine, "slow")
    assert (done.code, done.faults) == (1, []), done.err
    held = head.run("ssh", guest.NAME, f"{engine} image inspect {REGISTRY}/app:slow")
    digest = json.loads(held)[0]["Id"].removeprefix("sha256:")
    assert digest[:12] in (project.folder / "reports/latest/report.html").read_text()
    assert not head.run("ssh", guest.NAME, f"{engine} ps --all --quiet")

    refuse = ("ssh", guest.NAME, "ip", "rule")
    to_registry = ("ipproto", "tcp", "dport", REGISTRY.partition(":")[2], "prohibit")
    head.run(*refuse, "add", *to_registry)
    done = gate(project, head, engine, "slow")
    head.run(*refuse, "delete", *to_registry)
    assert (done.code, f"{engine} cannot pull" in done.err) == (4, True), done.err
