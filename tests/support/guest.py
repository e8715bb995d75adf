"""A Debian guest under QEMU's software emulation, for what must not touch this machine's kernel.

It runs on the head of a network of hosts.py, and reaches only those. GRUB starts the kernel that
/vmlinuz names on its disk, so a reboot may change that.
"""

import os
import re

import uv

from tests.conftest import ROOT
from tests.support.debian import cached, run, unpacked, variables
from tests.support.hosts import SUBNET

PRIVATE = ["unshare", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
KERNELS = ("linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64")
PACKAGES = "openssh-server sysvinit-core kmod iproute2 linux-base containerd runc"
PACKAGES += " containernetworking-plugins"
ADDRESSES = {"guest1": f"{SUBNET}.101", "guest2": f"{SUBNET}.102"}
NAME = "guest1"
INSTALL = """
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends {}
apt-get clean
"""
GRUB = """\
linux (hd0)/vmlinuz root=/dev/nvme0n1 rw console=ttyS0 quiet mitigations=off no_timer_check
boot
"""
INITTAB = """\
id:2:initdefault:
si::sysinit:/bin/sh /etc/boot
sh:2:respawn:/usr/sbin/sshd -D -e
rb:6:wait:/bin/sh -c 'killall5 -15; sleep 1; sync; echo u >/proc/sysrq-trigger; reboot -f'
"""
BOOT = """\
mount -t proc proc /proc
mountpoint -q /sys || mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mkdir /run/sshd
hostname {name}
modprobe --all virtio_pci virtio_net
ip link set lo up
ip address add {address}/24 dev eth0
ip link set eth0 up
uname -r >>/var/log/boots
"""


def debian_with_python():
    """Returns a root folder of Debian 12, where `python` and `pip` are as in Python's own image."""

    def bootstrap(root):
        tool = unpacked("debootstrap")
        env = os.environ | variables(tool) | {"DEBOOTSTRAP_DIR": f"{tool}/usr/share/debootstrap"}
        options = ["--variant=minbase", "--include=python3-venv"]
        run(*PRIVATE, "debootstrap", *options, "bookworm", root, env=env)
        run("chroot", root, "sh", "-c", "python3 -m venv /usr/local && apt-get clean")

    return cached("debian", bootstrap)


def system():
    """Returns a root folder with two kernels, sshd and containerd."""

    def install(root):
        run("cp", "-a", f"{debian_with_python()}/.", root)
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # No daemon starts.
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        run(*PRIVATE, "chroot", root, "sh", "-ec", INSTALL.format(PACKAGES))
        for meta in KERNELS:
            release = re.search(r"Depends: linux-image-(\S+)", run("apt-cache", "depends", meta))[1]
            run("apt-get", "download", f"linux-image-{release}", cwd=root / "tmp")
            (package,) = root.glob("tmp/*.deb")
            unpack = 'dpkg --fsys-tarfile "$0" | tar --extract --keep-directory-symlink'
            run("sh", "-c", unpack, package, cwd=root)
            run("chroot", root, "depmod", release)
            package.unlink()

    return cached("guest", install)


def layer_with(*packages):
    """Returns a layer for a guest's disk that adds these packages."""

    def install(folder):
        for name in ("files", "work", "root"):
            (folder / name).mkdir()
        overlay = f"lowerdir={system()},upperdir=files,workdir=work"
        script = f'mount -t overlay -o {overlay} overlay root; chroot root sh -ec "$0"'
        run(*PRIVATE, "sh", "-ec", script, INSTALL.format(" ".join(packages)), cwd=folder)

    return cached("+".join(["guest", *packages]), install) / "files"


def add_perfgate(files):
    """Installs this checkout for the guest's Python."""
    packages = ["--python-version=3.11", f"--target={files}/usr/local/lib/python3.11/site-packages"]
    run(uv.find_uv_bin(), "pip", "install", "--refresh-package=perfgate", *packages, ROOT)


def kernels():
    """Returns the releases of the older kernel, which the guest starts with, and the newer one."""
    releases = [folder.name for folder in system().glob("usr/lib/modules/*")]
    return sorted(releases, key=lambda release: int(release.split(".")[1]))


def put(files, path, text):
    (files / path).parent.mkdir(parents=True, exist_ok=True)
    (files / path).write_text(text)


def boot(hosts, files, *layers, name=NAME, prepare="true"):
    """Starts a guest, so that `ssh NAME` works on the head. Its console is in NAME/console.log.

    Its disk holds the folder `files` over the `layers` over Debian. The script `prepare` runs in
    that disk beforehand, at this machine's full speed.
    """
    folder, head = hosts.folder / name, hosts.head
    folder.mkdir()
    tools = unpacked("qemu-system-x86", "grub-pc-bin", "grub-common")
    with_tools = ["env", *(f"{key}={value}" for key, value in variables(tools).items())]
    with (hosts.folder / "hosts").open("a") as names:
        names.write(f"{ADDRESSES[name]} {name}\n")
    for path, text in {
        "etc/inittab": INITTAB,
        "etc/boot": BOOT.format(name=name, address=ADDRESSES[name]),
        "etc/hosts": (hosts.folder / "hosts").read_text(),
        "etc/resolv.conf": "",
        "etc/ssh/key": (hosts.folder / "host").read_text(),
        "etc/ssh/sshd_config.d/test.conf": "HostKey /etc/ssh/key\nUsePAM no\n",
        "root/.ssh/authorized_keys": (hosts.folder / "user.pub").read_text(),
    }.items():
        put(files, path, text)
    (files / "etc/ssh/key").chmod(0o600)
    (files / "vmlinuz").symlink_to(f"boot/vmlinuz-{kernels()[0]}")

    root, work, disk = folder / "root", folder / "work", folder / "disk"
    root.mkdir()
    work.mkdir()
    lower = ":".join(map(str, [*layers, system()]))
    overlay = f"lowerdir={lower},upperdir={files},workdir={work}"
    head.run("mount", "-t", "overlay", "-o", overlay, "overlay", root)
    inside = ["unshare", "--mount", f"--root={root}", "--mount-proc", "env", "-i", "HOME=/root"]
    head.run(*inside, "PATH=/usr/local/bin:/usr/bin:/usr/sbin", "sh", "-ec", prepare)
    head.run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "8G")
    hosts.running.callback(disk.unlink)

    (folder / "grub.cfg").write_text(GRUB)
    grub = [f"--directory={tools}/usr/lib/grub/i386-pc", f"--config={folder}/grub.cfg"]
    grub += ["--format=i386-pc", "--prefix=(hd0)", f"--output={folder}/grub"]
    run(*with_tools, "grub-mkimage", *grub, "biosdisk", "ext2", "linux", "boot")
    head.run("ip", "tuntap", "add", "dev", name, "mode", "tap")
    head.run("ip", "link", "set", name, "up", "master", "eth0")
    head.start(
        *(name, *with_tools, f"QEMU_MODULE_DIR={tools}/usr/lib/x86_64-linux-gnu/qemu"),
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "3G", "-nodefaults"),
        *("-L", tools / "usr/share/qemu", "-L", tools / "usr/share/seabios", "-display", "none"),
        *("-kernel", folder / "grub", "-serial", f"file:{folder}/console.log"),
        *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=disk"),
        *("-netdev", f"tap,id=net,ifname={name},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:0{name[-1]}"),
    )
    head.wait_for(f"ssh -oBatchMode=yes {name} true")
