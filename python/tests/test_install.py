"""The package as pip installs it, used far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
ADULT = ROOT / "examples" / "adult"


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_the_command_trains_adult_and_the_library_predicts(installed):
    train, test = ADULT / "train.csv.gz", ADULT / "test.csv.gz"
    summary = installed.run("gradmesh", "train", train, "--label=income", "--test", test, "--out=adult", "--json")
    metrics = json.loads(summary)["test"]
    assert metrics["auc"] > 0.92
    program = "import sys, gradmesh; print(gradmesh.load('adult').predict(sys.argv[1]).tolist())"
    positive = pd.Series(json.loads(installed.run("python", "-c", program, test))) > 0.5
    right = positive == pd.read_csv(test).income.str.contains(">")
    assert right.mean() == pytest.approx(metrics["accuracy"])


def test_the_package_is_whole_and_its_own(installed):
    folder = Path(installed.run("python", "-c", "import gradmesh; print(*gradmesh.__path__)").strip())
    assert folder.is_relative_to(installed.folder)
    source = ROOT / "python" / "gradmesh"
    others = map(Path, ["py.typed", "_bin/gradmesh", "_bin/libgradmesh.so"])
    want = {p.relative_to(source) for p in source.rglob("*.py")}.union(others)
    assert {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"} == want


@pytest.mark.parametrize(("tools", "advice"), [([], "needs Go"), (["go"], "needs a C compiler")])
def test_a_build_names_the_tool_that_it_lacks(tmp_path, tools, advice):
    for tool in tools:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    env = os.environ | {"PATH": str(tmp_path), "CC": "cc"}
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    done = subprocess.run(build, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode != 0 and advice in done.stderr
