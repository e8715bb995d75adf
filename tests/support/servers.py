"""Real servers on this machine's loopback, which end with their test."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

SSHD = "/usr/sbin/sshd"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(argv, log, is_ready):
    with log.open("wb") as file, subprocess.Popen(argv, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[
                    -2000:
                ]
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def ssh_nodes(folder, names, env, dead=()):
    """One sshd for each node. Gives the client's configuration file."""
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    hosts = ""
    with ExitStack() as running:
        for name in dead:
            bound = running.enter_context(socket.socket())
            bound.bind(("127.0.0.1", 0))  # ours, and never listening
            hosts += f"Host {name}\n Port {bound.getsockname()[1]}\n"
        for name in names:
            port, own = free_port(), env | {"PERFGATE_NODE": name}
            (folder / f"{name}.conf").write_text(
                f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\n"
                f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
                "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
                "SetEnv " + " ".join(f'"{key}={value}"' for key, value in own.items()) + "\n"
            )
            argv = [SSHD, "-D", "-e", "-f", folder / f"{name}.conf"]
            running.enter_context(
                serving(argv, folder / f"{name}.log", lambda p=port: is_listening(p))
            )
            hosts += f"Host {name}\n Port {port}\n"
        (folder / "known_hosts").write_text(f"nodes {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"{hosts}Host *\n HostName 127.0.0.1\n HostKeyAlias nodes\n User {getpass.getuser()}\n"
            f" IdentityFile {folder}/user\n UserKnownHostsFile {folder}/known_hosts\n"
        )
        yield folder / "ssh_config"


@contextmanager
def slurm_cluster(folder, root, names):
    """slurmctld, and one slurmd for each node, from packages unpacked in `root`. Gives variables.

    Call it only within a network namespace of its own.
    """
    (plugins,) = root.glob("usr/lib/*/slurm-wlm")
    nodes = "".join(
        f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={7000 + number} CPUs=1\n"
        for number, name in enumerate(names)
    )
    (folder / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost=localhost\nPluginDir={plugins}\nSlurmUser=root\n"
        "AuthType=auth/none\nCredType=cred/none\nProctrackType=proctrack/linuxproc\n"
        "TaskPlugin=task/none\nSelectType=select/cons_tres\nMpiDefault=none\nReturnToService=2\n"
        f"StateSaveLocation={folder}\nSlurmdSpoolDir={folder}/%n\nMailProg=/bin/true\n"
        f"SlurmctldPidFile={folder}/ctld.pid\nSlurmdPidFile={folder}/%n.pid\n"
        f"{nodes}PartitionName=gpu Nodes=ALL Default=YES\n"
    )
    env = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{root}/usr/bin:{root}/usr/sbin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
    }
    prefix = ["env", *(f"{key}={value}" for key, value in env.items())]

    def is_idle(name):
        ask = [*prefix, "sinfo", "--noheader", f"--nodes={name}", "--format=%T"]
        return subprocess.run(ask, capture_output=True, check=False).stdout == b"idle\n"

    with ExitStack() as running:
        controller = [*prefix, "slurmctld-wlm", "-D"]
        running.enter_context(serving(controller, folder / "ctld.log", lambda: is_listening(6817)))
        for name in names:
            argv = [*prefix, "slurmd-wlm", "-D", "-N", name, "-d", root / "usr/sbin/slurmstepd-wlm"]
            running.enter_context(serving(argv, folder / f"{name}.log", partial(is_idle, name)))
        yield env


@contextmanager
def api_server(folder, programs):
    """etcd and kube-apiserver, with no kubelet: no pod ever runs. Gives kubectl's options."""
    store, peers, port = (free_port() for _ in range(3))
    key, etcd = folder / "accounts.key", f"http://127.0.0.1:{store}"
    subprocess.run(["ssh-keygen", "-q", "-t", "rsa", "-m", "PEM", "-N", "", "-f", key], check=True)
    (folder / "tokens.csv").write_text("test-token,admin,admin,system:masters\n")
    (folder / "kubeconfig").write_text("")
    options = [
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={folder}/apiserver.crt",
        "--token=test-token",
    ]
    store_argv = [
        *(programs / "etcd", f"--data-dir={folder}/etcd", f"--listen-client-urls={etcd}"),
        *(f"--advertise-client-urls={etcd}", f"--listen-peer-urls=http://127.0.0.1:{peers}"),
    ]
    server_argv = [
        *(programs / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        "--endpoint-reconciler-type=none",
    ]

    def is_ready():
        ask = [programs / "kubectl", *options, "get", "--raw=/readyz"]
        return subprocess.run(ask, capture_output=True, check=False).returncode == 0

    with (
        serving(store_argv, folder / "etcd.log", lambda: is_listening(store)),
        serving(server_argv, folder / "api.log", is_ready),
    ):
        yield options
