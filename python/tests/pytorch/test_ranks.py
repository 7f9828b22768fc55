"""Several ranks. Most are threads with a session each, as a process takes seconds to import PyTorch."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from twins import RULES, assert_agree, batch_of, part, plain_net, plain_optimizer, remote_net, remote_optimizer, train, values

import gradmesh
from gradmesh.torch import Session, prefetch, split_parameters

HERE = Path(__file__).parent


def test_two_ranks_of_torchrun_agree_with_one_process_on_the_joined_batch(tmp_path):
    command = [sys.executable, HERE / "torchrun_on_loopback.py", "--nproc-per-node", "2", HERE / "rank.py", tmp_path]
    # The server shares the pipe, so this returns only if it has ended too.
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert not list(tmp_path.glob("gradmesh-*"))
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    assert list(ranks[0]) == [*RULES, "SGD beside DDP"]
    for run, (first, last) in ranks[0].items():
        plain = plain_net(first)
        train(plain, plain_optimizer(plain.parameters(), run.split()[0]), range(50))
        assert_agree(last, values(plain))
        assert all((last[name] - first[name]).abs().max() > 1e-3 for name in first)
        torch.testing.assert_close(ranks[1][run][1], last, rtol=0, atol=0)


@pytest.fixture
def run_ranks(start_server):
    """Runs fn(session, net, optimizer) on each rank, against two servers. Returns rank 0's first values, and the results."""

    def run(workers, fn, rule="Adam", load=None, **options):
        target = f"{start_server().address},{start_server().address}"
        sessions = [Session(target, workers=workers, rank=rank, timeout=20, **options) for rank in range(workers)]
        nets = [remote_net(session) for session in sessions]
        first = values(nets[0])

        def rank(session, net):
            with session:
                if load:
                    session.load(load)
                return fn(session, net, remote_optimizer(net.parameters(), rule, session=session))

        with ThreadPoolExecutor(workers) as pool:
            return first, list(pool.map(rank, sessions, nets))

    return run


def assert_all_agree(results, first, losses, rule="Adam"):
    """losses(net) yields the loss of each step of one plain process."""
    plain = plain_net(first)
    optimizer = plain_optimizer(plain.parameters(), rule)
    for loss in losses(plain):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for result in results:
        assert_agree(result, values(plain))


def test_ranks_may_use_different_parameters(run_ranks):
    def loss(net, step, rank):
        return net(batch_of(10 * step + rank), extra=step % 4 == rank, tags=step % 5 in (rank, 3))

    def fn(session, net, optimizer):
        for step in range(20):
            optimizer.zero_grad()
            loss(net, step, session.rank).backward()
            optimizer.step()
        return values(net)

    first, results = run_ranks(3, fn)
    assert_all_agree(results, first, lambda net: (sum(loss(net, step, r) for r in range(3)) / 3 for step in range(20)))


@pytest.mark.parametrize("at", [0, 4], ids=["held", "from hooks"])
@pytest.mark.parametrize("kind", ["dense", "tables"])
def test_no_rank_goes_on_until_every_parameter_has_taken_the_step(run_ranks, at, kind):
    """Rank 0 has nothing to say about one kind of parameter, and rank 1 is late."""
    arrived, late = threading.Event(), threading.Event()

    def fn(session, net, optimizer):
        train(net, optimizer, range(at))
        optimizer.zero_grad()
        if session.rank:
            assert arrived.wait(60)
            time.sleep(0.2)
            late.set()
        else:
            split_parameters(net)[kind == "tables"][-1].requires_grad_(False)
        net(batch_of(at)).backward()
        arrived.set()
        optimizer.step()
        assert late.is_set()
        if session.rank == 0:  # rank 1 has nothing more to push, so this is what the step left
            with gradmesh.Client(session.client._target) as onlooker:
                return {onlooker.find(slot.name).step for slot in optimizer._slots}

    assert run_ranks(2, fn)[1][0] == {at + 1}


def test_a_prefetch_waits_for_the_slowest_ranks_gradient(run_ranks):
    def fn(session, net, optimizer):
        for step in range(8):
            ids = batch_of(2 * step + 2 + session.rank)[0] * net.spread
            prefetch((net.words, ids[:, 0]), (net.words, ids[:, 1]), (net.tags, ids[:, 2:]))
            time.sleep(0.02 * (step % 2 == session.rank))
            train(net, optimizer, [2 * step + session.rank])
        return values(net)

    first, results = run_ranks(2, fn)
    assert_all_agree(results, first, lambda net: ((net(batch_of(2 * s)) + net(batch_of(2 * s + 1))) / 2 for s in range(8)))


def test_weights_make_unequal_batches_one_batch(run_ranks):
    def fn(session, net, optimizer):
        for step in range(8):
            batch = part(batch_of(step), slice(step + 1, None) if session.rank else slice(step + 1))
            session.weight = len(batch[0])
            optimizer.zero_grad()
            net(batch).backward()
            optimizer.step()
        return values(net)

    first, results = run_ranks(2, fn, "SGD")
    assert_all_agree(results, first, lambda net: (net(batch_of(step)) for step in range(8)), "SGD")


def uneven_losses(net):
    for step in range(7):
        yield (net(batch_of(step)) + net(batch_of(100 + step))) / 2 if step < 4 else net(batch_of(100 + step))


def test_a_rank_that_runs_out_may_leave(run_ranks):
    def fn(session, net, optimizer):
        train(net, optimizer, range(100, 107) if session.rank else range(4))
        session.wait_for_all()
        return values(net)

    first, results = run_ranks(2, fn, "SGD")
    assert_all_agree(results, first, uneven_losses, "SGD")


def test_together_keeps_uneven_epochs_in_step(run_ranks):
    def fn(session, net, optimizer):
        for _ in range(2):
            for step in session.together(range(100, 107) if session.rank else range(4)):
                optimizer.zero_grad()
                if step is not None:
                    net(batch_of(step)).backward()
                optimizer.step()
        return values(net)

    first, results = run_ranks(2, fn, "SGD")
    assert_all_agree(results, first, lambda net: (loss for _ in range(2) for loss in uneven_losses(net)), "SGD")


@pytest.mark.parametrize("savers", [[0], [0, 1]])
def test_ranks_resume_to_the_same_bits(run_ranks, tmp_path, savers):
    def steps(numbers):
        def fn(session, net, optimizer):
            for step in numbers:
                train(net, optimizer, [2 * step + session.rank])
                if step == 4 and session.rank in savers:
                    session.save(tmp_path)
            return values(net)

        return fn

    _, whole = run_ranks(2, steps(range(10)))
    _, resumed = run_ranks(2, steps(range(5, 10)), load=tmp_path)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize("consistency", ["async", "staleness:1"])
def test_ranks_out_of_step_learn_and_end_with_one_model(run_ranks, consistency):
    def fn(session, net, optimizer):
        before = net(batch_of(0, 100)).item()
        for step in session.together(range(60)):
            optimizer.zero_grad()
            net(batch_of(2 * step + session.rank), tags=session.rank == 0).backward()
            optimizer.step()
        session.wait_for_all()
        assert net(batch_of(0, 100)) < 0.7 * before
        return values(net)

    _, results = run_ranks(2, fn, consistency=consistency)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_one_ranks_fault_raises_on_all(run_ranks):
    def fn(session, net, optimizer):
        train(net, optimizer, range(4))
        optimizer.zero_grad()
        (net(batch_of(0)) * (float("inf") if session.rank else 1)).backward()
        with pytest.raises(gradmesh.NonFiniteError):
            optimizer.step()
        train(net, optimizer, range(2))
        optimizer.param_groups[0]["lr"] = session.rank
        with pytest.raises(gradmesh.ConflictError, match="rate"):
            train(net, optimizer, range(1))
        return values(net)

    torch.testing.assert_close(*run_ranks(2, fn)[1], rtol=0, atol=0)


def test_clipping_on_several_ranks_warns_that_it_is_not_of_the_mean(run_ranks):
    def fn(session, net, optimizer):
        net(batch_of(0)).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()

    with pytest.warns(UserWarning, match="each rank's gradient"):
        run_ranks(2, fn)
