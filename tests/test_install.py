"""Each way of installing works without a compiler, and the result runs outside the checkout.

To stay quick and offline, the new environments borrow pip, setuptools and cffi from this one.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.portable

PROGRAM = """
import json, frametools

def outer(shared):
    def inner(own):
        shared
        return frametools.snapshot().locals  # has no fall-back: it proves that a layout was found
    return inner(2)

print(json.dumps([frametools.__file__, outer(1)]))
"""


def run(*command, cwd):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    env.update(CC="false", CXX="false")
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def clean_copy(folder):
    """The checkout without what git ignores, such as the generated layouts."""
    ignored = [line.rstrip("/").rpartition("/")[2] for line in (ROOT / ".gitignore").read_text().split()]
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".git", *ignored))
    assert not list(source.rglob("_layout_*.py"))
    return source


def build(kind, folder):
    run(
        sys.executable,
        "-m",
        "build",
        f"--{kind}",
        "--no-isolation",
        "--outdir",
        "dist",
        clean_copy(folder),
        cwd=folder,
    )
    (archive,) = (folder / "dist").iterdir()
    return archive


def install_and_use(folder, *what):
    """Returns the file that `import frametools` found."""
    home, elsewhere = folder / "venv", folder / "elsewhere"
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, command = Path(paths["scripts"], "python"), Path(paths["scripts"], "frametools")
    elsewhere.mkdir()
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--check-build-dependencies"]
    run(
        python,
        "-m",
        "pip",
        "install",
        *offline,
        "--ignore-installed",
        "--no-compile",
        "--no-cache-dir",
        *what,
        cwd=elsewhere,
    )

    (elsewhere / "program.py").write_text(PROGRAM)
    found, variables = json.loads(run(command, "run", "program.py", cwd=elsewhere))
    assert variables == {"own": 2, "shared": 1}
    return Path(found)


@pytest.mark.slow
def test_wheel(tmp_path):
    wheel = build("wheel", tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert "frametools/py.typed" in names
    assert sum(name.startswith("frametools/native/layouts/_layout_") for name in names) == 12
    assert sum(name.startswith("frametools/bytecode/opcodes/3.") for name in names) == 5
    assert all(name.startswith("frametools") for name in names)
    assert install_and_use(tmp_path, wheel).is_relative_to(tmp_path / "venv")


@pytest.mark.slow
def test_sdist(tmp_path):
    sdist = build("sdist", tmp_path)
    shutil.rmtree(tmp_path / "source")
    assert install_and_use(tmp_path, sdist).is_relative_to(tmp_path / "venv")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_git_url(tmp_path):
    source = clean_copy(tmp_path)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "All"]):
        run(*git, *step, cwd=source)
    assert install_and_use(tmp_path, f"git+{source.as_uri()}").is_relative_to(tmp_path / "venv")


@pytest.mark.slow
def test_editable(tmp_path):
    source = clean_copy(tmp_path)
    assert install_and_use(tmp_path, "--editable", source) == source / "frametools" / "__init__.py"
