"""The scenarios that Go and C play too. testdata/scenarios/README.md describes their lines."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gradmesh

FILES = sorted((Path(__file__).parents[2] / "testdata" / "scenarios").glob("*.txt"))
assert FILES

ERRORS = {
    "invalid": gradmesh.InvalidError,
    "shape": gradmesh.ShapeError,
    "type": gradmesh.DTypeError,
    "range": gradmesh.RangeError,
    "non_finite": gradmesh.NonFiniteError,
    "conflict": gradmesh.ConflictError,
    "not_found": gradmesh.NotFoundError,
    "limit": gradmesh.LimitError,
}
TRANSFERS = {"push", "pull", "lookup", "push_pull", "set"}


def parse(text):
    return dict(word.split("=", 1) if "=" in word else ("name", word) for word in text.split())


def array(text, dtype, shape=None):
    """A list that does not fit the shape stays flat, for the client to refuse."""
    number = float if dtype.startswith("float") else int
    values = np.array([number(x) for x in text.split(",") if x], dtype)
    return values.reshape(shape) if shape and values.size == np.prod(shape) else values


def shape_of(a):
    return tuple(array(a["shape"], "int64").tolist())


def settings_of(a):
    settings = json.loads(a["settings"])
    if init := settings.get("init"):
        settings["init"] = getattr(gradmesh, init.pop("kind").title())(**init)
    return settings


def transfer(client, verb, a, later):
    """Starts one parameter's part of a line, and returns a function that waits for it and checks it."""
    p, dtype = client.find(a["name"]), a.get("type", "float32")
    args = [array(a["ids"], "uint64")] if "ids" in a else []
    shape = (len(args[0]), p.dim) if args else p.shape
    if "in" in a:
        args.append(array(a["in"], dtype, shape))
    keywords = {ours: float(a[key]) for key, ours in (("weight", "weight"), ("rate", "lr")) if key in a}
    if "out" in a:
        want = array(a["out"], dtype, shape)
        keywords["out"] = np.full_like(want, 77)
    later = later and verb != "set"
    call = getattr(p, "start_" * later + verb)(*args, **keywords)

    def finish():
        got = call.wait() if later else call
        if "within" in a:
            np.testing.assert_allclose(got, want, rtol=0, atol=float(a["within"]))
        elif "out" in a:
            assert got.tolist() == want.tolist()

    return finish


class Stage(contextlib.ExitStack):
    def __init__(self, folder, targets):
        super().__init__()
        self.folder, self.targets, self.clients = folder, targets, {}
        self.threads = self.enter_context(ThreadPoolExecutor(8))

    def start(self, who, verb, rest, later):
        """Returns functions that wait for the line's calls and check their results."""
        if verb in TRANSFERS:
            parts = rest.split(" + ")
            return [transfer(self.clients[who], verb, parse(part), later or len(parts) > 1) for part in parts]
        if later:
            return [self.threads.submit(self.do, who, verb, parse(rest)).result]
        self.do(who, verb, parse(rest))
        return []

    def do(self, who, verb, a):
        c = self.clients.get(who)
        match verb:
            case "open":
                options = json.loads(a.get("options", "{}"))
                self.clients[who] = self.enter_context(gradmesh.Client(self.targets["store" in a], **options))
            case "tensor":
                values = {"init": array(a["in"], a["type"], shape_of(a))} if "in" in a else {}
                c.tensor(a["name"], shape=shape_of(a), dtype=a["type"], **values, **settings_of(a))
            case "table":
                c.table(a["name"], int(a["dim"]), **settings_of(a))
            case "find":
                p = c.find(a["name"])
                shape = (p.rows or 0, p.dim) if isinstance(p, gradmesh.Table) else p.shape
                assert (p.dtype, shape, p.step) == (a["type"], shape_of(a), int(a["step"]))
            case "begin_init":
                assert c.begin_init() is (a["chosen"] == "1")
            case "digest":
                assert c.digest() == a["is"]
            case "save" | "load":
                getattr(c, verb)(self.folder / a["name"])
            case _:
                getattr(c, verb)()


def play(stage, number, line):
    """Starts a line, and checks it when it is resumed."""
    who, verb, rest = (line.removeprefix("& ") + " ").split(" ", 2)
    failure, finishes = None, []
    try:
        finishes = stage.start(who, verb, rest, line.startswith("&"))
    except Exception as e:
        failure = e
    yield
    try:
        for finish in finishes:
            finish()
    except Exception as e:
        failure = e
    kind = parse(rest).get("error")
    if type(failure) is not (ERRORS[kind] if kind else type(None)):
        raise AssertionError(f"line {number}: {line}") from failure


@pytest.mark.parametrize(
    ("file", "servers"),
    [pytest.param(f, n, id=f"{f.stem}-{n}-servers") for f in FILES for n in (0, 2) if n or not f.name.startswith("several-")],
)
def test_scenario(file, servers, start_server, tmp_path):
    targets = [",".join(start_server().address for _ in range(servers)) for _ in range(1 + ("store=2" in file.read_text()))]
    started = []
    with Stage(tmp_path, targets) as stage:
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if line == "wait":
                while started:
                    next(started.pop(0), None)
            elif line and not line.startswith("#"):
                next(playing := play(stage, number, line))
                if line.startswith("&"):
                    started.append(playing)
                else:
                    next(playing, None)
    assert not started, "a wait is missing at the end"
