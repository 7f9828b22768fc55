import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import venv
from pathlib import Path

import pytest

import gradmesh

COMMAND = [sys.executable, "-m", "gradmesh"]
ROOT = Path(__file__).parents[2]


@pytest.fixture
def start_server():
    """Starts a server on loopback, and returns its process, which has an `address`."""
    started = []

    def start(*flags):
        process = subprocess.Popen([*COMMAND, "pserver", "--listen", "127.0.0.1:0", *flags], stdout=subprocess.PIPE, text=True)
        started.append(process)
        process.address = process.stdout.readline().removeprefix("listening on ").strip()
        assert process.address.startswith("127.0.0.1:")
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def server(start_server):
    """The address of a fresh server."""
    return start_server().address


@pytest.fixture(params=["embedded", "remote"])
def client(request):
    with gradmesh.Client(request.getfixturevalue("server") if request.param == "remote" else "") as c:
        yield c


@pytest.fixture
def ctrl_c():
    """A context that expects its body to wait for ever, and interrupts it."""

    @contextlib.contextmanager
    def interrupting():
        timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
        try:
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                yield
        finally:
            timer.cancel()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in background jobs
    yield interrupting
    signal.signal(signal.SIGINT, before)


class Environment:
    """A virtual environment that borrows the tests' packages, so that pip has nothing to download."""

    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"
        venv.create(folder, symlinks=True)
        self.work.mkdir()
        (next(folder.glob("lib/*/site-packages")) / "tests.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, *command):
        """Returns the output of a command, run as if the environment were active."""
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH" and not key.startswith("GIT_")}
        env |= {"PATH": f"{self.folder / 'bin'}{os.pathsep}{env['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(command, cwd=self.work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(self, verb, *args):
        return self.run("python", "-m", "pip", verb, "--no-index", "--no-build-isolation", "--no-cache-dir", *args)


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    """An environment with a wheel of the working tree, made by way of the sdist, as `python -m build` does."""
    environment = Environment(tmp_path_factory.mktemp("from a wheel"))
    with tempfile.TemporaryDirectory() as dist:
        subprocess.run([sys.executable, "-m", "hatchling", "build", "--target=sdist", "-d", dist], cwd=ROOT, check=True)
        environment.pip("wheel", "--no-deps", f"--wheel-dir={dist}", *Path(dist).glob("*.tar.gz"))
        assert "already satisfied: torch" in environment.pip("install", f"{next(Path(dist).glob('*.whl'))}[torch]")
    return environment


@pytest.fixture(scope="session")
def from_git(tmp_path_factory):
    """An environment with the package from a repository, whose one commit is the working tree."""
    environment = Environment(tmp_path_factory.mktemp("from git"))
    with tempfile.TemporaryDirectory() as repository:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        environment.run(*git, "init")
        environment.run(*git, f"--work-tree={ROOT}", "add", "--all")
        environment.run(*git, "commit", "--message=The working tree")
        environment.pip("install", f"git+{Path(repository).as_uri()}")
    return environment
