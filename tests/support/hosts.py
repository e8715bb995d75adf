"""Several real hosts on this machine, with sshd and Slurm. It takes root.

Each host has network, mount, PID and host name namespaces of its own, and a private /run. All
share the other files. They hang on one bridge in the host `head`, where the controller runs, and
reach nothing else. A host ends, with all that runs on it, when the process that made it does.

    with network(folder, ["n1", "n2"]) as hosts:
        hosts.start_ssh()
        hosts.start_slurm()
        project.node = hosts.head
        with hosts["n2"].slowed("20mbit"):
            project("gate")
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.debian import run, unpacked, variables
from tests.support.servers import SSHD

SUBNET = "10.77.0"
SLURM = ("slurmctld", "slurmd", "slurm-client")
_DELAY = Path(__file__).with_name("delay.py")
# The first process reaps orphans, and ends when its stdin closes.
BOOT = """
set -e
hostname "$1"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount -t sysfs sysfs /sys
mount --bind "$2/hosts" /etc/hosts
mkdir /run/sshd /run/slurm-spool
ip link set lo up
echo up
exec env --ignore-signal=CHLD cat
"""
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
SlurmdParameters=config_overrides
PluginDir={plugins}
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
NodeName={nodes} CPUs={cores} RealMemory=2000 {gres}
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""


class Host:
    """One host. As a Project's `node`, it is where that project's commands run."""

    def __init__(self, hosts, name, address):
        self.hosts, self.name, self.address = hosts, name, address
        spaces = ["--net", "--uts", "--mount", "--pid", "--kill-child", "--mount-proc"]
        argv = ["unshare", *spaces, "sh", "-c", BOOT, "sh", name, hosts.folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        parent = hosts.running.enter_context(subprocess.Popen(argv, **pipes))
        said = parent.stdout.readline()
        assert said == b"up\n", said
        (self.init,) = psutil.Process(parent.pid).children()
        hosts.running.callback(self.init.kill)

    @property
    def launcher(self):
        """The words that run a command here. A signal to that launcher does not reach it."""
        enter = f'exec nsenter --target={self.init.pid} -n -u -m -p --wdns="$PWD" "$@"'
        return ["sh", "-c", enter, "sh", "env", *(f"{k}={v}" for k, v in self.hosts.env.items())]

    def run(self, *argv, **options):
        return run(*self.launcher, *argv, **options)

    def start(self, name, *argv):
        """Starts a daemon, which writes to HOST-NAME.log in the network's folder."""
        with (self.hosts.folder / f"{self.name}-{name}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            daemon = subprocess.Popen([*self.launcher, *map(str, argv)], **streams)
        self.hosts.daemons.append(daemon)

    def wait_for(self, script, seconds=300):
        """Waits until the shell script succeeds here."""
        deadline = time.monotonic() + seconds
        argv = [*self.launcher, "sh", "-c", script]
        while subprocess.run(argv, capture_output=True).returncode:
            is_running = all(daemon.poll() is None for daemon in self.hosts.daemons)
            assert is_running and time.monotonic() < deadline, f"see {self.hosts.folder}/*.log"
            time.sleep(1)

    def processes(self, word):
        """Returns the processes on this host whose command line holds the word."""
        namespace, found = Path(f"/proc/{self.init.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_here = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_here and word in process.cmdline():
                    found.append(process)
        return found

    @contextmanager
    def slowed(self, rate):
        """Limits the host's link in both directions, to a rate such as `20mbit`."""
        ends = [(self, "eth0"), (self.hosts.head, self.name)]
        limit = ["tbf", "rate", rate, "burst", "16kb", "latency", "200ms"]
        for host, device in ends:
            host.run("tc", "qdisc", "add", "dev", device, "root", *limit)
        try:
            yield
        finally:
            for host, device in ends:
                host.run("tc", "qdisc", "del", "dev", device, "root")

    @contextmanager
    def delayed(self, seconds):
        """Delays each frame to and from the host, through delay.py between two bridges."""
        head, far = self.hosts.head, f"{self.name}-far"
        taps = {f"{self.name}-tap0": "eth0", f"{self.name}-tap1": far}
        head.run("ip", "link", "add", "name", far, "up", "type", "bridge")
        for tap, bridge in taps.items():
            head.run("ip", "tuntap", "add", "dev", tap, "mode", "tap")
            head.run("ip", "link", "set", tap, "up", "master", bridge)
        argv = [*head.launcher, sys.executable, "-IS", _DELAY, str(seconds), *taps]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
            assert relay.stdout.readline() == b"up\n"
            head.run("ip", "link", "set", self.name, "master", far)
            try:
                yield
            finally:
                head.run("ip", "link", "set", self.name, "master", "eth0")
                for link in (*taps, far):
                    head.run("ip", "link", "delete", link)

    @contextmanager
    def cut(self):
        """Drops all that the host sends or is sent. No end of a connection is told."""
        self.hosts.head.run("ip", "link", "set", self.name, "nomaster")
        try:
            yield
        finally:
            self.hosts.head.run("ip", "link", "set", self.name, "master", "eth0")
            for host in (self.hosts.head, *self.hosts.nodes):
                host.run("ip", "neighbour", "flush", "all")


class Hosts:
    """The head and the nodes. Every command and daemon on them gets the variables in `env`."""

    def __init__(self, folder, names, running):
        self.folder, self.running, self.daemons = folder, running, []
        running.callback(lambda: [daemon.wait() for daemon in self.daemons])
        programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = {"PATH": programs, "PERFGATE_LOCKS": "/run/perfgate-locks"}
        addresses = {name: f"{SUBNET}.{n}" for n, name in enumerate(["head", *names], 1)}
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        self.head, *self.nodes = (Host(self, *entry) for entry in addresses.items())
        self.head.run("ip", "link", "add", "name", "eth0", "type", "bridge")
        # A bridge would take the least address of its ports, which come and go.
        self.head.run("ip", "link", "set", "eth0", "address", "02:00:00:00:00:01")
        for node in self.nodes:
            far_end = ["peer", "name", "eth0", "netns", node.init.pid]
            link = ["ip", "link", "add", "name", node.name, "up", "master", "eth0", "type", "veth"]
            run("nsenter", f"--target={self.head.init.pid}", "--net", *link, *far_end)
        for host in (self.head, *self.nodes):
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        self._trust()

    def __getitem__(self, name):
        return next(host for host in (self.head, *self.nodes) if host.name == name)

    def _trust(self):
        """Makes the keys `host` and `user`, with which a plain `ssh NODE` works on the head."""
        folder = self.folder
        for key in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known_hosts").write_text(f"* {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nKexAlgorithms curve25519-sha256\n"
            f"UserKnownHostsFile {folder}/known_hosts\n"
        )
        self.head.run("mount", "--bind", folder / "ssh_config", "/etc/ssh/ssh_config")

    def start_ssh(self):
        """Starts sshd on each node. A login gets `env`, and perfgate's and XDG's variables."""
        env = {k: v for k, v in os.environ.items() if k.startswith(("PERFGATE_", "XDG_"))}
        (self.folder / "sshd_config").write_text(
            f"HostKey {self.folder}/host\nAuthorizedKeysFile {self.folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\n"
            "SetEnv " + " ".join(f'"{k}={v}"' for k, v in (env | self.env).items()) + "\n"
        )
        for node in self.nodes:
            node.run("mount", "--bind", "/dev/null", Path.home() / ".bashrc")  # It may be slow.
            node.start("sshd", SSHD, "-D", "-e", "-f", self.folder / "sshd_config")
        for node in self.nodes:
            self.head.wait_for(f"ssh -oBatchMode=yes {node.name} true")

    def install_slurm(self):
        """Puts the way to Slurm into `env`. Returns the folders of its daemons and its plugins."""
        root = unpacked(*SLURM)
        (plugins,) = root.glob("usr/lib/*/slurm-wlm")
        self.env |= {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": f"{root}/usr/bin:{self.env['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{variables(root)['LD_LIBRARY_PATH']}",
        }
        for daemon in root.glob("usr/sbin/*-wlm"):  # Each tells by its own name what it is.
            with suppress(FileExistsError):
                os.link(daemon, str(daemon).removesuffix("-wlm"))
        return root / "usr/sbin", plugins

    def start_slurm(self, *settings, gpus=0):
        """Starts Slurm with the partition `gpu`, further lines of slurm.conf and up to two GPUs."""
        (daemons, plugins), folder = self.install_slurm(), self.folder
        nodes = ",".join(node.name for node in self.nodes)
        gres = f"Gres=gpu:h100:{gpus}" if gpus else ""
        text = SLURM_CONF.format(plugins=plugins, nodes=nodes, cores=os.cpu_count(), gres=gres)
        (folder / "slurm.conf").write_text(text + "".join(f"{line}\n" for line in settings))
        # The hosts have no cgroups, and this plugin alone starts without them.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm sets CUDA_VISIBLE_DEVICES only for files that are devices.
        for number, device in enumerate(("/dev/null", "/dev/zero")[:gpus]):
            (folder / f"nvidia{number}").symlink_to(device)
            with (folder / "gres.conf").open("a") as file:
                file.write(
                    f"Name=gpu Type=h100 File={folder}/nvidia{number} Flags=nvidia_gpu_env\n"
                )
        self.head.start("slurmctld", daemons / "slurmctld", "-D")
        for node in self.nodes:
            node.start("slurmd", daemons / "slurmd", "-D", "-d", daemons / "slurmstepd")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.head.wait_for('[ "$(sinfo --noheader --format=%T)" = idle ]')


@contextmanager
def network(folder, names):
    """Gives the Hosts with these nodes. Their configuration and their logs go into the folder."""
    with ExitStack() as running:
        yield Hosts(folder, names, running)
