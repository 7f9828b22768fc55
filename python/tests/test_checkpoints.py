"""Checkpoints, and servers that come and go."""

import numpy as np
import pytest

import gradmesh


def counter(client):
    return client.tensor("n", np.zeros(1, np.int64), optimizer=gradmesh.Add())


def test_a_store_in_this_process_starts_from_its_checkpoints(tmp_path):
    with gradmesh.Client(checkpoint_dir=tmp_path, keep_checkpoints=3) as c:
        assert c.restored() is None
        n = counter(c)
        for step in range(1, 4):
            n.push([1])
            c.checkpoint({"epoch": step})
        n.push([1])
        c.start_checkpoint()  # closing waits for it
        n.push([1])
    with gradmesh.Client(checkpoint_dir=tmp_path) as c:
        assert (c.restored(), c.find("n").pull()) == ((4, None), 4)
    oldest = min(path.name for path in tmp_path.glob("*-step-*"))
    with gradmesh.Client(checkpoint_dir=tmp_path, resume_from=oldest) as c:
        assert (c.restored().meta, c.find("n").pull()) == ({"epoch": 2}, 2)


def test_a_checkpoint_needs_a_folder(client):
    with pytest.raises(gradmesh.Error, match="checkpoint"):
        client.checkpoint()


def test_a_client_follows_a_drain_and_hears_of_a_loss_once(cluster):
    with gradmesh.Client(cluster.url) as c:
        n = counter(c)
        n.push([1])
        cluster.drain()
        n.push([1])
        assert n.pull() == 2
        c.checkpoint({"epoch": 1})
        n.push([1])

        cluster.join()
        c.checkpoint({"epoch": 2})
        n.push([1])
        cluster.lose()
        # A mere look at a call must not let the next one through.
        with pytest.raises(gradmesh.RolledBackError, match="step 3") as caught:
            while True:
                call = n.start_push([100])
                while not call.done():
                    pass
        assert (caught.value.step, caught.value.meta) == c.restored() == (3, {"epoch": 2})
        assert (n.step, n.pull()) == (3, 3)
        n.push([1])
        c.flush()
        assert n.pull() == 4
