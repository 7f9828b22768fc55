"""The `gradmesh` command. This process becomes it, so that signals and the exit status are its own."""

import os
import signal
import sys
from typing import NoReturn

from gradmesh._library import built


def main() -> NoReturn:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    command = built("gradmesh")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
