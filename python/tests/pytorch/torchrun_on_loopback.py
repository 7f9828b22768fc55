"""torchrun, with the same arguments, but listening on loopback alone.

Its store binds every interface, whatever address it is given, unless the process already has a store on that port to share.
"""

import socket
import sys

from torch.distributed import TCPStore, run

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach())
run.main(["--master-addr", "127.0.0.1", "--master-port", str(port), *sys.argv[1:]])
