"""Builds the library and the command for a wheel. Run as a script, it builds them into the source tree."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
IN_TREE = ROOT / "python" / "gradmesh" / "_bin"

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64", "ppc64le": "ppc64le", "riscv64": "riscv64"}
OLDEST_MACOS = "12.0"  # that Go supports


def build(folder: Path) -> None:
    if sys.platform not in ("linux", "darwin") or platform.machine() not in ARCHITECTURES:
        sys.exit(f"gradmesh: {sys.platform} on {platform.machine()} is not supported; it needs 64-bit Linux or macOS")
    if not shutil.which("go"):
        sys.exit("gradmesh: building needs Go 1.26 or later, and `go` is not on the PATH; see https://go.dev/doc/install")
    # The wheel is for this Python, whatever Go would build for.
    env = os.environ | {
        "CGO_ENABLED": "1",
        "GOOS": sys.platform,
        "GOARCH": ARCHITECTURES[platform.machine()],
        "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS,
    }

    def go(*args: str) -> str:
        done = subprocess.run(["go", *args], cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            sys.exit(f"gradmesh: `go {shlex.join(args)}` failed, as shown above; it needs Go 1.26 or later")
        return done.stdout

    if not shutil.which(compiler := shlex.split(go("env", "CC"))[0]):
        sys.exit(f"gradmesh: building needs a C compiler, and `{compiler}` is not on the PATH; install gcc or clang, or set CC")
    # Without paths or commits in the result, Go's cache serves a build in any folder.
    flags = ["-trimpath", "-buildvcs=false", "-ldflags=-s -w"]
    go("build", *flags, "-buildmode=c-shared", "-o", str(folder / "libgradmesh.so"), "./cmd/libgradmesh")
    go("build", *flags, "-o", str(folder / "gradmesh"), "./cmd/gradmesh")
    (folder / "libgradmesh.h").unlink(missing_ok=True)


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            build(IN_TREE)
        else:
            build(Path(self.scratch.name))
            build_data["force_include"][self.scratch.name] = "gradmesh/_bin"
        # ctypes needs no particular Python.
        system = "linux" if sys.platform == "linux" else "macosx_" + OLDEST_MACOS.replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{system}_{platform.machine()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


if __name__ == "__main__":
    build(IN_TREE)
