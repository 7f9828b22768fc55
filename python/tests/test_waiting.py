"""Started calls, threads, Ctrl-C, forks, and how a program ends."""

import concurrent.futures
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradmesh

FOREVER = 3600  # so that only the test can end a wait


def counter(client, name="w"):
    return client.tensor(name, shape=4, optimizer=gradmesh.Add())


@pytest.fixture
def pair(server):
    """Two synchronous workers. A push of one waits for the other's."""
    with (
        gradmesh.Client(server, workers=2, rank=0, timeout=FOREVER) as first,
        gradmesh.Client(server, workers=2, rank=1, timeout=FOREVER) as second,
    ):
        yield first, second


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_started_calls_keep_their_order(client):
    w = counter(client)
    calls = [(w.start_push(np.ones(4)), w.start_pull())[1] for _ in range(50)]
    assert [call.wait()[0] for call in reversed(calls)] == list(range(50, 0, -1))
    assert calls[0].done() and calls[0].wait() is calls[0].wait()


def test_a_wait_that_times_out_leaves_the_call_running(pair):
    call = counter(pair[0]).start_push_pull(np.ones(4))
    with pytest.raises(TimeoutError):
        call.wait(0.01)
    assert not call.done()
    counter(pair[1]).push(np.ones(4))
    with ThreadPoolExecutor() as pool:
        assert [values[0] for values in pool.map(gradmesh.Call.wait, [call] * 4)] == [2] * 4


def test_a_dropped_call_holds_its_arrays_until_it_is_done(pair):
    w, out = counter(pair[0]), np.empty(4, np.float32)
    held = weakref.ref(out)
    w.start_push_pull(np.ones(4), out)
    del out
    gc.collect()
    assert held() is not None
    counter(pair[1]).push(np.ones(4))
    while held() is not None:  # later calls let go of it, with no flush
        w.start_pull().wait()


@pytest.mark.parametrize("report", ["flush", "close", "leave"])
def test_an_error_that_nobody_waited_for_is_reported_once(client, report):
    w = client.tensor("w", shape=1, optimizer=gradmesh.Formula("w = w/g"))
    seen = client.tensor("seen", shape=1, optimizer=gradmesh.Formula("w = w/g")).start_push([0])
    w.start_push([0])
    for _ in range(2):
        with pytest.raises(gradmesh.NonFiniteError, match='"seen"'):
            seen.wait()
    with pytest.raises(gradmesh.NonFiniteError, match='"w"'):
        getattr(client, report)()
    getattr(client, report)()


def test_threads_share_a_client(client):
    w, t = counter(client), client.table("t", 1, optimizer=gradmesh.Add())

    def work(thread):
        for _ in range(100):
            w.start_push(np.ones(4))
            t.push([thread, 99], [[1], [1]])
            with pytest.raises(gradmesh.NotFoundError, match=f"only-{thread}"):
                client.find(f"only-{thread}")
        client.flush()

    with ThreadPoolExecutor() as pool:
        others = pool.map(work, range(1, 4))
        work(0)
        list(others)
    assert w.pull()[0] == 400
    assert t.pull([0, 1, 2, 3, 99]).ravel().tolist() == [100, 100, 100, 100, 400]


def test_a_wait_lets_other_threads_run(pair):
    with ThreadPoolExecutor() as pool:
        assert [v[0] for v in pool.map(lambda c: counter(c).push_pull(np.ones(4)), pair)] == [2, 2]


def test_closing_ends_another_threads_wait(pair):
    assert pair[0].begin_init()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pair[1].begin_init)
        assert not concurrent.futures.wait([waiting], 0.1).done
        pair[1].close()
        with pytest.raises(gradmesh.ClosedError):
            waiting.result()


def test_ctrl_c_ends_open(ctrl_c):
    with socket.create_server(("127.0.0.1", 0)) as silent, ctrl_c():
        gradmesh.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=FOREVER)


def test_ctrl_c_ends_begin_init(pair, ctrl_c):
    assert pair[0].begin_init()
    with ctrl_c():
        pair[1].begin_init()
    pair[0].finish_init()
    assert not pair[1].begin_init()


@pytest.mark.parametrize("started", [False, True])
def test_ctrl_c_ends_a_push_and_takes_its_buffers_back(pair, ctrl_c, started):
    w, out = counter(pair[0]), np.zeros(4, np.float32)
    call = w.start_push_pull(np.ones(4), out) if started else None
    with ctrl_c():
        call.wait() if started else w.push_pull(np.ones(4), out)
    assert counter(pair[1]).push_pull(np.ones(4))[0] == 2
    assert w.pull()[0] == 2
    assert not out.any()
    pair[0].flush()
    if started:
        with pytest.raises(gradmesh.CancelledError):
            call.wait()


def test_ctrl_c_ends_a_flush_but_not_its_calls(pair, ctrl_c):
    call = counter(pair[0]).start_push_pull(np.ones(4))
    with ctrl_c():
        pair[0].flush()
    counter(pair[1]).push(np.ones(4))
    assert call.wait()[0] == 2


def test_ctrl_c_ends_wait_for_all(pair, ctrl_c):
    with ctrl_c():
        pair[0].wait_for_all()
    pair[1].leave()
    pair[0].wait_for_all()


@pytest.mark.parametrize("wait", ["save", "digest", "find", "pull"])
def test_ctrl_c_ends_a_wait_for_a_stalled_server(start_server, ctrl_c, tmp_path, wait):
    server = start_server()
    with gradmesh.Client(server.address, timeout=FOREVER) as c:
        w = counter(c)
        act = {"save": lambda: c.save(tmp_path), "digest": c.digest, "find": lambda: c.find("w2"), "pull": w.pull}[wait]
        with stopped(server), ctrl_c():
            act()
        assert w.push_pull(np.ones(4))[0] == 1
        c.save(tmp_path)


def test_ctrl_c_ends_close(pair, ctrl_c):
    call = counter(pair[0]).start_push(np.ones(4))
    with ctrl_c():
        pair[0].close()
    assert pair[0].closed and call.done()


@pytest.mark.parametrize("wait", ["push", "close"])
def test_ctrl_c_ends_a_wait_for_an_exchange(server, ctrl_c, wait):
    options = {"workers": 2, "exchange_every": 2, "timeout": FOREVER}
    with gradmesh.Client(server, rank=1, **options), ctrl_c(), gradmesh.Client(server, rank=0, **options) as c:
        w = c.tensor("w", shape=4, optimizer=gradmesh.SGD())
        for _ in range(10 if wait == "push" else 1):
            w.push(np.ones(4))


def test_close_gives_up_after_the_timeout(server):
    with gradmesh.Client(server, workers=2, rank=1):
        c = gradmesh.Client(server, workers=2, rank=0, timeout=1)
        counter(c).start_push(np.ones(4))
        with pytest.raises(gradmesh.UnavailableError, match="still in progress"):
            c.close()


def test_an_exception_leaves_a_block_without_waiting(pair):
    with pytest.raises(ZeroDivisionError), pair[0] as c:
        counter(c).start_push(np.ones(4))
        raise ZeroDivisionError


def test_an_interruption_at_any_point_leaves_the_client_whole(client):
    """Python can run a signal's handler before any instruction, so a tracer raises at each in turn."""
    w, out = counter(client), np.empty(4, np.float32)

    def interrupted_at(point):
        def trace(frame, event, arg):
            nonlocal point
            frame.f_trace_opcodes = True
            if event == "opcode" and frame.f_code.co_filename.endswith("_calls.py") and (point := point - 1) == 0:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            w.push_pull(np.ones(4), out)
            w.start_push_pull(np.ones(4), out).wait()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False

    point = 1
    while interrupted_at(point):
        client.flush()
        out[:] = -1
        before = w.pull()[0]
        assert w.push_pull(np.ones(4))[0] == before + 1, point
        assert (out == -1).all(), point
        point += 1
    assert point > 100


def test_a_dropped_client_is_closed_and_its_parameters_keep_it_open(server):
    with gradmesh.Client(server, workers=2, rank=1, consistency="async", timeout=FOREVER) as other:
        w = counter(gradmesh.Client(server, workers=2, rank=0, consistency="async"))
        gc.collect()
        w.start_push(np.ones(4))
        del w
        other.wait_for_all()
        assert counter(other).pull()[0] == 1


def run_program(text, *args):
    prelude = "import os, sys, threading, numpy as np, gradmesh\n"
    return subprocess.run([sys.executable, "-c", prelude + textwrap.dedent(text), *args], capture_output=True, text=True)


def test_a_program_that_ends_flushes(server):
    done = run_program(
        """
        w = gradmesh.Client(sys.argv[1]).tensor("w", shape=1 << 20, optimizer=gradmesh.Add())
        for _ in range(10):
            w.start_push_pull(np.ones(w.shape, np.float32))
        """,
        server,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    with gradmesh.Client(server) as c:
        assert (c.find("w").pull() == 10).all()


def test_a_program_that_fails_waits_for_nobody(server):
    with gradmesh.Client(server, workers=2, rank=1):
        done = run_program(
            """
            c = gradmesh.Client(sys.argv[1], workers=2, timeout=3600)
            c.tensor("w", shape=1, optimizer=gradmesh.Add()).start_push_pull([1])
            1 / 0
            """,
            server,
        )
    assert done.returncode == 1 and done.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_a_program_can_end_while_a_daemon_thread_pulls(server):
    done = run_program(
        """
        w = gradmesh.Client(sys.argv[1]).tensor("w", shape=1 << 20, optimizer=gradmesh.Add())
        pulled = threading.Event()
        def pull():
            try:
                while w.pull() is not None:
                    pulled.set()
            except gradmesh.ClosedError:
                pass
        threading.Thread(target=pull, daemon=True).start()
        pulled.wait()
        """,
        server,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_forked_child_is_told_what_to_do_and_harms_nothing(server):
    done = run_program(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        if (pid := os.fork()) == 0:  # nothing is loaded yet
            gradmesh.Client().digest()
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0

        with gradmesh.Client(sys.argv[1], workers=2) as c, gradmesh.Client(sys.argv[1], workers=2, rank=1) as peer:
            w, dropped = c.tensor("w", shape=1, optimizer=gradmesh.Add()), gradmesh.Client()
            call = w.start_push_pull([1])
            waiter = threading.Thread(target=call.wait)
            waiter.start()
            if (pid := os.fork()) == 0:
                del dropped
                for act in w.pull, w.start_pull, call.wait, call.done, c.flush, gradmesh.Client, lambda: gradmesh.load("."):
                    try:
                        act()
                    except gradmesh.ForkedError as e:
                        print("spawn" in str(e))
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
            peer.find("w").push([2])
            assert call.wait() == 3
        """,
        server,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n" * 7, "")
