"""Training on through the loss of a server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from twins import batch_of, remote_net, remote_optimizer, values

import gradmesh
from gradmesh.torch import Session, prefetch


@pytest.mark.parametrize("workers", [1, 2])
def test_replaying_from_a_rollback_gives_the_same_bits(start_server, tmp_path, workers):
    def run(folder, losses):
        """Rank 0 restarts the server at each of the losses, which are a step and a place in it."""
        flags = ["--checkpoint-dir", tmp_path / folder]
        servers = [start_server(*flags)]
        sessions = [Session(servers[0].address, workers=workers, rank=rank) for rank in range(workers)]
        torch.manual_seed(0)
        nets = [remote_net(session) for session in sessions]

        def rank(session, net):
            def reach(*place):
                if session.rank == 0 and place in losses:
                    losses.remove(place)
                    servers[-1].kill()
                    servers[-1].wait()
                    servers.append(start_server(*flags, "--listen", servers[0].address))

            with session:
                optimizer, step, heard = remote_optimizer(net.parameters(), "Adam", session=session), 0, []
                while step < 10:
                    try:
                        if step == 2:
                            session.checkpoint({"next": step})
                        optimizer.zero_grad()
                        reach(step, "forward")
                        loss = net(batch_of(10 * step + session.rank))
                        prefetch((net.tags, batch_of(10 * (step + 1) + session.rank)[0][:, 2:] * net.spread))
                        reach(step, "backward")
                        loss.backward()
                        reach(step, "step")
                        optimizer.step()
                        step += 1
                    except gradmesh.RolledBackError as rollback:
                        heard.append((rollback.step, rollback.meta))
                        step = rollback.step
                session.wait_for_all()
                return values(net), heard

        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(rank, sessions, nets))

    undisturbed = run("calm", set())
    for (got, heard), (want, _) in zip(run("rough", {(4, "forward"), (6, "backward"), (7, "step")}), undisturbed, strict=True):
        assert heard == [(2, {"next": 2})] * 3
        torch.testing.assert_close(got, want, rtol=0, atol=0)
