"""What torchrun tells a process, and the server that the ranks of one machine start for themselves."""

import itertools
import os
import secrets
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from gradmesh._errors import InvalidError, UnavailableError
from gradmesh._library import built

_meetings = itertools.count()


def number(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal():
        raise InvalidError(f"${variable} is {text!r}; want a whole number")
    return int(text)


@dataclass(frozen=True)
class Lease:
    """A rank's hold on a server, which ends once every rank has closed its pipe or died."""

    address: str
    token: str
    pipe: int


def share_server(rank: int, workers: int) -> Lease:
    """Starts a server on rank 0, and returns on every rank when all of them hold it."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or number("LOCAL_WORLD_SIZE", 0) != workers:
        raise InvalidError(
            f"there are {workers} ranks but no servers, and only the ranks of one torchrun on one machine start their own; "
            "run `gradmesh pserver`, and give its address to gradmesh.torch.connect or in $GRADMESH_TARGET"
        )
    from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]  # some builds lack them

    agent = TCPStore(os.environ["MASTER_ADDR"], number("MASTER_PORT", 0), is_master=False)
    store = PrefixStore(f"gradmesh/{number('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_meetings)}", agent)
    if rank > 0:
        lease = _join(Path(os.fsdecode(store.get("folder"))))
        store.set(str(rank), "joined")
        return lease
    # Anyone may read torchrun's store, so the token goes through a folder that only this user can.
    with tempfile.TemporaryDirectory(prefix="gradmesh-") as folder:
        lease = _start(Path(folder))
        store.set("folder", folder)
        store.wait([str(other) for other in range(1, workers)])
    return lease


def _start(folder: Path) -> Lease:
    token = secrets.token_hex(32)
    os.mkfifo(folder / "pipe")
    with open(os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as theirs:
        pipe = os.open(folder / "pipe", os.O_WRONLY)
        os.set_blocking(theirs.fileno(), True)
        server = subprocess.Popen(
            [built("gradmesh"), "pserver", "--child", "--listen", "127.0.0.1:0"],
            stdin=theirs,
            stdout=subprocess.PIPE,
            env={**os.environ, "GRADMESH_TOKEN": token},
            text=True,
            start_new_session=True,  # so that it outlives rank 0's process group
        )
    threading.Thread(target=server.wait, daemon=True).start()
    assert server.stdout is not None
    with server.stdout:
        greeting = server.stdout.readline()
    if not greeting.startswith("listening on "):
        os.close(pipe)
        raise UnavailableError("the server that rank 0 started has ended; its reason is on standard error")
    lease = Lease(greeting.split()[-1], token, pipe)
    (folder / "server").write_text(f"{lease.address} {token}")
    return lease


def _join(folder: Path) -> Lease:
    address, token = (folder / "server").read_text().split()
    return Lease(address, token, os.open(folder / "pipe", os.O_WRONLY | os.O_NONBLOCK))
