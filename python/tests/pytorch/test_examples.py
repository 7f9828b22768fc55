"""The examples, on the package as pip installs it. They are slow, so each takes one way of installing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import gradmesh

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def fashion_mnist(tmp_path):
    """The data, from Debian's package. apt keeps its lists in a folder of the test's, and so needs no root."""
    cache = os.environ.get("CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gradmesh")  # as make's
    folder = Path(cache, "fashion-mnist")
    if not folder.exists():
        assert shutil.which("apt-get"), f"there is no apt-get to fetch Fashion-MNIST with; put its four .gz files in {folder}"
        (tmp_path / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={tmp_path}/lists", "-o", f"Dir::Cache={tmp_path}"]
        run(*apt, "update")
        run(*apt, "download", "dataset-fashion-mnist", cwd=tmp_path)
        run("dpkg-deb", "--extract", *tmp_path.glob("*.deb"), tmp_path / "root")
        whole = shutil.copytree(tmp_path / "root/usr/share/datasets/fashion-mnist", folder.with_suffix(f".{os.getpid()}"))
        shutil.copy(tmp_path / "root/usr/share/doc/dataset-fashion-mnist/copyright", whole)
        Path(whole).rename(folder)
    return folder


def test_fashion_mnist_reaches_its_accuracy(from_wheel, fashion_mnist):
    last = from_wheel.run("python", EXAMPLES / "torch-fashion" / "train.py", "--data", fashion_mnist).splitlines()[-1]
    assert float(last.removeprefix("test accuracy ")) >= 0.87


def test_the_recommender_learns_under_torchrun(from_git, tmp_path):
    script = EXAMPLES / "torch-recommender" / "train.py"
    out = from_git.run("python", HERE / "torchrun_on_loopback.py", "--nproc-per-node", "2", script, "--out", tmp_path)
    assert float(out.split()[-1]) > 0.75  # guessing gives 0.5
    tables = {p["name"]: p["rows"] for p in gradmesh.inspect(tmp_path)["parameters"] if p["kind"] == "table"}
    assert tables == {"users": 1000, "items": 500, "tags": 20}
