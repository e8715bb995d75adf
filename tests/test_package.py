"""perfgate as a new user installs it, outside the checkout and on a machine without a driver."""

import re
import shutil
import subprocess
import zipfile

import pytest
from uv import find_uv_bin

from tests.conftest import POCL, ROOT, installed

CLAIMED = re.findall(r"Python :: (3\.\d+)", (ROOT / "pyproject.toml").read_text())


def uv(*args):
    subprocess.run([find_uv_bin(), "--quiet", *args], check=True)


def wheel(folder):
    uv("build", "--wheel", "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(project):
    """Of the working tree, which need not be committed."""
    for name in ("perfgate", "kernels", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
            ROOT / name, project.folder / name
        )
    project.git("init", "--quiet")
    project.commit("all")
    return f"git+{project.folder.as_uri()}"


def test_the_wheel_ships_the_kernels_and_templates(tmp_path):
    names = set(zipfile.ZipFile(wheel(tmp_path)).namelist())
    assert {f"perfgate/{path.relative_to(ROOT)}" for path in ROOT.glob("kernels/**/*.*")} < names
    data = [*ROOT.glob("perfgate/machines/*"), *ROOT.glob("perfgate/report/templates/*")]
    assert {str(path.relative_to(ROOT)) for path in data} < names


@pytest.mark.driver
@pytest.mark.parametrize(("python", "source"), [(CLAIMED[0], "git"), (CLAIMED[-1], "wheel")])
def test_init_then_gate_on_the_oldest_and_the_newest_python(
    project, tmp_path_factory, python, source
):
    home = tmp_path_factory.mktemp("user")
    package = git_url(project) if source == "git" else wheel(home)
    env = project.env | {"OCL_ICD_VENDORS": str(home), "PYTHONDONTWRITEBYTECODE": ""}
    with installed(f"python={python}") as interpreter:
        uv("venv", "--python", interpreter.prefix / "bin/python", home / "env")
        uv("pip", "install", "--no-compile-bytecode", "--python", home / "env", package)

        def perfgate(*args):
            argv = [home / "env/bin/perfgate", *args]
            return subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True)

        assert "Next: `perfgate gate`" in perfgate("init").stdout
        matrix = (home / "matrix.yaml").read_text()
        lenient = re.sub(r"tolerance: \d+%", "tolerance: 3000%", matrix).replace(
            "alarm: 1%", "alarm: 25%\n  false_pass: 25%"
        )
        if source == "wheel":  # each Python would install Intel's runtime anew
            lenient = re.sub(r"pip: .*\]", f"conda: [{POCL}]", lenient)
        (home / "matrix.yaml").write_text(lenient)
        done = perfgate("gate", "-k", "launch.empty")
        assert done.returncode == 0, done.stdout + done.stderr
        assert perfgate("history", "reports/latest").returncode == 0
    assert "Safe to ship".lower() in (home / "reports/latest/report.html").read_text()
