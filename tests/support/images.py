"""Small images that are folders, made of this machine's own Python, and runtimes for them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

# Apptainer is for ordinary users. Root becomes one in a user namespace, and keeps its files.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
_BINDING = ("numpy", "pyopencl", "pytools", "platformdirs", "siphash24", "typing_extensions")
_UNUSED = shutil.ignore_patterns("site-packages", "test", "tests", "config-*", "__pycache__", "*.a")


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if Path(source).is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=_UNUSED, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)


def make_image(root, driver=None):
    """Writes an image with a shell, Python, numpy and pyopencl, and a conda prefix's driver."""
    library = root / "usr/local/lib/python{}.{}".format(*sys.version_info)
    _copy(os.path.realpath(sys.executable), root / "usr/local/bin/python3")
    _copy(sysconfig.get_path("stdlib"), library)
    packages = Path(find_spec("numpy").origin).parents[1]
    for path in (path for name in _BINDING for path in packages.glob(f"{name}*")):
        _copy(path, library / "site-packages" / path.name)
    for name in ("sh", "env", "sleep", "ld"):  # PoCL links its kernels.
        _copy(shutil.which(name, path=os.defpath), root / "bin" / name)
    programs = [*root.glob("**/bin/*"), *library.rglob("*.so")]
    if driver:  # Its files have their folder written into them.
        _copy(driver, root / driver.relative_to("/"))
        _copy(driver / "etc/OpenCL", root / "etc/OpenCL")
        programs += driver.glob("lib/libpocl.so*")
    needed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for path in set(re.findall(r"(/\S+) \(0x", needed)):
        if not Path(path).is_relative_to(root) and not (root / path[1:]).exists():
            _copy(path, root / path[1:])
    for folder in ("etc", "tmp", "var/tmp", "dev", "proc", "sys"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    return root


def stand_in_runtimes(folder, *names):
    """Returns a PATH with these stand-ins, on which no real runtime is found."""
    (folder / "bin").mkdir(exist_ok=True)
    script = Path(__file__).with_name("runtime.py").read_text()
    for name in names:
        (folder / "bin" / name).write_text(f"#!{sys.executable} -IS\n{script}")
        (folder / "bin" / name).chmod(0o755)
    for name in ("sh", "env", "sleep"):
        if not (folder / "bin" / name).exists():
            (folder / "bin" / name).symlink_to(shutil.which(name, path=os.defpath))
    return str(folder / "bin")
