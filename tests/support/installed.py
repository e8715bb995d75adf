"""A real driver, installed in a plain folder as a node's own, which an upgrade then replaces."""

import os
import shutil

from tests.support.shim import build_front


def install_driver(release, prefix, kernel="", amount=0.0):
    """Replaces all in `prefix` by Intel's release, which makes that kernel so much slower.

    Returns the environment of a node that has this driver and no other.
    """
    shutil.rmtree(prefix, ignore_errors=True)
    shutil.copytree(release / "lib", prefix / "lib", symlinks=True, copy_function=_link_or_copy)
    front = build_front(prefix / "lib/libfront.so", "libintelocl.so", kernel, amount)
    (prefix / "vendors").mkdir()
    (prefix / "vendors/front.icd").write_text(f"{front}\n")
    return {"OCL_ICD_VENDORS": str(prefix / "vendors"), "LD_LIBRARY_PATH": str(prefix / "lib")}


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
