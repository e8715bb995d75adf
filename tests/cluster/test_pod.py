"""The image of deploy/Dockerfile in real pods. Each kubelet is in a guest, with a stand-in GPU."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import perfgate
from tests.conftest import LENIENT, ROOT, Project, installed, on_x86
from tests.support import guest
from tests.support.debian import cached, on_request, run, unpacked, variables
from tests.support.hosts import network
from tests.support.nodes import GKE, R580
from tests.support.servers import api_server
from tests.support.shim import build_opencl, kernel_cache

pytestmark = [on_request, on_x86]
IMAGE, PAUSE = "localhost/perfgate:test", "localhost/python:3.12-slim"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# The Dockerfile's base is made here, and also holds each pod's namespaces.
BUILD = f"""
libraries=/usr/lib/x86_64-linux-gnu  # buildah starts itself again, without LD_LIBRARY_PATH.
mount -t overlay -o lowerdir=$3$libraries:$libraries overlay $libraries
buildah="buildah --root $1/store --runroot $1/run --storage-driver overlay"
trust="--signature-policy $1/policy.json"
echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >$1/policy.json
base=$($buildah from $trust scratch)
cp -a $2/. $($buildah mount $base)
$buildah config --cmd 'sleep infinity' --env PIP_CERT={CERTIFICATES} \\
    --env PATH=/usr/local/bin:/usr/sbin:/usr/bin $base
$buildah commit $trust --rm $base {PAUSE}
$buildah bud $trust --isolation chroot --pull-never --volume {CERTIFICATES}:{CERTIFICATES}:ro \\
    --file deploy/Dockerfile --tag {IMAGE} .
$buildah push $trust {PAUSE} docker-archive:$1/base.tar:{PAUSE}
$buildah push $trust {IMAGE} docker-archive:$1/image.tar:{IMAGE}
"""
# Under emulation the import would take many minutes, so a containerd does it here.
IMPORT = """
mount -t tmpfs tmpfs /run
echo 'disabled_plugins = ["cri", "opt"]' >/run/containerd.toml
$2/usr/bin/containerd --config /run/containerd.toml --root $1/var/lib/containerd &
for archive in $1/*.tar; do
    $2/usr/bin/ctr --connect-timeout 5m --namespace k8s.io images import $archive
done
kill $! && wait
"""
CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
cni.bin_dir = "/usr/lib/cni"
"""
PODS = {name: f"10.78.{number}.0/24" for number, name in enumerate(guest.ADDRESSES)}
DNS = "cluster.local {{\n  bind {}\n  kubernetes {{\n    kubeconfig {} test\n  }}\n}}\n"
# The second rank tells the first the size of its /dev/shm, which must hold NCCL's buffers.
MEET = """
import shutil, socket, sys, time
_, rank, leader, port = sys.argv
if rank == "0":
    size = int(socket.create_server(("", int(port))).accept()[0].recv(99))
    assert size > 2**30
    print("met with", size, "bytes")
else:
    while (link := socket.socket()).connect_ex((leader, int(port))):
        time.sleep(0.2)
    link.sendall(b"%d" % shutil.disk_usage("/dev/shm").total)
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDomain": "cluster.local",
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
}


def built_image():
    """Returns a layer for the guest's disk, in which containerd has the image."""

    def build(folder):
        tools = unpacked("buildah")
        env = os.environ | variables(tools)
        base = guest.debian_with_python()
        run(*guest.PRIVATE, "sh", "-ec", BUILD, "sh", folder, base, tools, env=env, cwd=ROOT)
        run(*guest.PRIVATE, "--net", "sh", "-ec", IMPORT, "sh", folder, guest.system())
        run("rm", "-rf", *(path for path in folder.iterdir() if path.name != "var"))

    sources = ["perfgate", "kernels", "pyproject.toml", "deploy/Dockerfile", ".dockerignore"]
    files = run("git", "ls-files", "-co", "--exclude-standard", *sources, cwd=ROOT).splitlines()
    digest = hashlib.sha256(b"".join((ROOT / file).read_bytes() for file in files))
    return cached("image", build, digest.hexdigest())


def add_driver(files):
    """Puts a stand-in driver where GKE has it. Its test kernel is compiled here."""
    folder = files / GKE.relative_to("/")
    folder.mkdir(parents=True)
    settings = R580.settings | {"VENDOR": R580.vendor, "VERSION": R580.version, "ALLOC_US": 5000}
    library = build_opencl(folder / "libnvidia-opencl.so.1", settings)
    (folder / "nvidia.icd").write_text(f"{library}\n")
    here = Project(folder)
    here.env["OCL_ICD_VENDORS"] = str(folder / "nvidia.icd")
    assert here("doctor", "--probe", "--timeout", "60s").code == 0
    for compiled in Path(kernel_cache()).glob("*.host"):
        shutil.copy(compiled, folder)


def write_kubeconfig(path, options):
    given = dict(option.removeprefix("--").split("=", 1) for option in options)
    cluster = {"server": given["server"], "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": given["token"]}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    guest.put(path.parent, path.name, json.dumps(config))


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The head of a cluster, where `kubectl` works. It has a scheduler, DNS and one node."""
    folder = tmp_path_factory.mktemp("hosts")
    with (
        installed("kubernetes-server", "kubernetes-client", "etcd") as control,
        installed("coredns") as dns,
        network(folder, []) as hosts,
        api_server(folder, control.prefix / "bin", hosts.head.launcher, hosts.head.address) as how,
    ):
        head = hosts.head
        write_kubeconfig(config := folder / "admin.json", how)
        hosts.env["PATH"] += f"{os.pathsep}{control.prefix}/bin"
        hosts.env |= {"KUBECONFIG": str(config), "KUBECACHEDIR": str(folder / "cache")}
        flags = (f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0")
        controllers = "--controllers=job,garbagecollector,serviceaccount,endpointslice"
        head.start("controllers", "kube-controller-manager", *flags, controllers)
        head.start("scheduler", "kube-scheduler", *flags)
        guest.put(folder, "Corefile", DNS.format(head.address, config))
        head.start("dns", dns.prefix / "bin/coredns", "-conf", folder / "Corefile")
        head.run("kubectl", "create", "namespace", "perfgate")
        head.run("kubectl", "apply", "--filename", ROOT / "deploy/cronjob.yaml")
        add_node(head, guest.NAME, tmp_path_factory.mktemp("guest"))
        yield head


def add_node(head, name, files):
    """Starts a guest as a cordoned node that offers one GPU."""
    with installed("kubernetes-node") as node:
        shutil.copy(node.prefix / "bin/kubelet", files)
    addresses = {"type": "host-local", "subnet": PODS[name], "routes": [{"dst": "0.0.0.0/0"}]}
    for path, text in {
        "etc/kubeconfig": Path(head.hosts.env["KUBECONFIG"]).read_text(),
        "etc/kubelet.json": json.dumps(KUBELET | {"clusterDNS": [head.address]}),
        "etc/containerd/config.toml": CONTAINERD,
        "etc/cni/net.d/pods.conf": json.dumps(
            {"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": addresses}
        ),
    }.items():
        guest.put(files, path, text)
    add_driver(files)
    guest.boot(head.hosts, files, built_image(), name=name)
    head.run("ip", "route", "add", PODS[name], "via", guest.ADDRESSES[name])
    for other in PODS.keys() - {name}:
        head.run("ssh", name, "ip", "route", "add", PODS[other], "via", guest.ADDRESSES[other])
    head.start(f"containerd-{name}", "ssh", name, "modprobe overlay; containerd")
    kubelet = "/kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig"
    wait = "until ctr version; do sleep 1; done"
    head.start(f"kubelet-{name}", "ssh", name, f"{wait}; {kubelet} --node-labels card=h100")
    head.wait_for(f"kubectl wait --for=condition=Ready node/{name}", seconds=900)
    offer = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "1"}}})
    head.run("kubectl", "patch", "node", name, "--subresource=status", "--patch", offer)
    head.wait_for(f"kubectl get node {name} --output=jsonpath={{..allocatable}} | grep nvidia")
    head.run("kubectl", "cordon", name)


def with_driver():
    """Returns the volumes and the mounts that stand in for a device plugin's."""
    mounts = [{"name": "driver", "mountPath": path} for path in (str(GKE), kernel_cache())]
    return [{"name": "driver", "hostPath": {"path": str(GKE)}}], mounts


def write_matrix(project, head, gpus):
    volumes, mounts = with_driver()
    account = ["--namespace=perfgate", "--as=system:serviceaccount:perfgate:perfgate"]
    fleet = {"transport": "kubernetes", "image": IMAGE, "options": account, "wait": "10min"}
    fleet["pod"] = {
        "volumes": volumes,
        "containers": [{"name": "perfgate", "volumeMounts": mounts}],
    }
    sku = {"device": {"type": "gpu"}, "label": "card=h100", "resources": {"nvidia.com/gpu": gpus}}
    policy = LENIENT | {"benchmarks": {"*": {"metrics": ["median"]}}}
    project.matrix({"conda": []}, {"conda": []}, sku, fleet=fleet, policy=policy)
    project.node = head


def test_a_gate_runs_in_a_pod_under_the_shipped_role(project, head):
    write_matrix(project, head, gpus=1)
    done = project.gate("alloc.create-64k")
    assert (done.code, done.faults) == (0, []), done.out + done.err
    assert done.metric("alloc.create-64k", "median")["node"] == guest.NAME
    head.wait_for('[ -z "$(kubectl -n perfgate get jobs,pods,secrets --output=name)" ]')


def test_a_gate_says_that_the_node_has_too_few_gpus_for_its_pod(project, head):
    write_matrix(project, head, gpus=2)
    done = project.gate("alloc.create-64k")
    ((code, message),) = [(fault["code"], fault["message"]) for fault in done.faults]
    assert (done.code, code) == (4, "node-silent")
    assert "Failed OutOf" in message


@pytest.mark.parametrize(
    ("cards", "end", "line"),
    [(1, "Complete", "a kernel ran right on 1"), (8, "Failed", "has 1 card, and should have 8")],
)
def test_the_validation_job_probes_the_node_once(head, cards, end, line):
    job = YAML(typ="safe").load(ROOT / "deploy/validation-job.yaml")
    name = job["metadata"]["name"] = f"validate-{cards}"
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    pod["nodeName"], container["image"] = guest.NAME, IMAGE
    pod["volumes"], container["volumeMounts"] = with_driver()
    container["command"][-1:] = [str(cards), "--timeout", "2min"]  # Emulation is slow.
    container["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    head.run("kubectl", "apply", "--filename=-", input=json.dumps(job))
    ends = f"kubectl -n perfgate get job {name} --output=jsonpath={{.status.conditions[*].type}}"
    head.wait_for(f"{ends} | grep -E 'Complete|Failed'", seconds=900)
    log = head.run("kubectl", "-n", "perfgate", "logs", f"job/{name}")
    assert (head.run(*ends.split()).split()[-1], line in log) == (end, True), log
    pods = head.run("kubectl", "-n", "perfgate", "get", "pods", f"-ljob-name={name}", "-oname")
    assert len(pods.split()) == 1
    head.run("kubectl", "-n", "perfgate", "delete", "job", name, "--cascade=foreground")


def test_a_job_over_two_nodes_runs_as_one_indexed_job(project, head, tmp_path_factory):
    add_node(head, "guest2", tmp_path_factory.mktemp("guest"))
    write_matrix(project, head, gpus=1)
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    command = ["python", "-IS", "-c", MEET, "{rank}", "{leader}", "{port}"]
    read = {"shm": {"pattern": r"met with (\d+) bytes", "unit": "B"}}
    matrix["benchmarks"] = {"meet": {"command": command, "nodes": 2, "read": read}}
    matrix["fleet"]["pod"]["containers"][0]["workingDir"] = str(project.folder)
    project.write("matrix.yaml", json.dumps(matrix | {"policy": {}}))
    done = project("run", "--stack", "new", "-k", "meet", "--rounds", "2", "-o", "run.json")
    assert done.code == 0, done.out + done.err
    run = perfgate.load(project.folder / "run.json")
    results = {measured.target.node: measured.results for measured in run.measurements}
    partners = {node: result.partners for node, (result,) in results.items()}
    assert partners == {"guest1": ("guest2",), "guest2": ("guest1",)}
    head.wait_for('[ -z "$(kubectl -n perfgate get jobs,pods,secrets,services --output=name)" ]')
