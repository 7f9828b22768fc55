import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

import gradmesh

COMMAND = [sys.executable, "-m", "gradmesh"]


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
