"""Real servers on this machine's loopback, which end with their test."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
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
def api_server(folder, programs, launcher=(), address="127.0.0.1"):
    """etcd and kube-apiserver, here or on the launcher's host. Gives kubectl's options."""
    store, peers, port = (free_port() for _ in range(3))
    key, etcd = folder / "accounts.key", f"http://127.0.0.1:{store}"
    subprocess.run(["ssh-keygen", "-q", "-t", "rsa", "-m", "PEM", "-N", "", "-f", key], check=True)
    (folder / "tokens.csv").write_text("test-token,admin,admin,system:masters\n")
    (folder / "kubeconfig").write_text("")
    options = [
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        f"--server=https://{address}:{port}",
        f"--certificate-authority={folder}/apiserver.crt",
        "--token=test-token",
    ]
    store_argv = [
        *(programs / "etcd", f"--data-dir={folder}/etcd", f"--listen-client-urls={etcd}"),
        *(f"--advertise-client-urls={etcd}", f"--listen-peer-urls=http://127.0.0.1:{peers}"),
    ]
    server_argv = [
        *(programs / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}"),
        *(f"--bind-address={address}", f"--advertise-address={address}", f"--secure-port={port}"),
        *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        "--endpoint-reconciler-type=none",
    ]

    def is_ready():
        ask = [*launcher, programs / "kubectl", *options, "get", "--raw=/readyz"]
        return subprocess.run(ask, capture_output=True, check=False).returncode == 0

    log = folder / "etcd.log"
    with (
        serving([*launcher, *store_argv], log, lambda: "ready to serve" in log.read_text()),
        serving([*launcher, *server_argv], folder / "api.log", is_ready),
    ):
        yield options
