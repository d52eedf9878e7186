"""Two Ray nodes on the loopback of a network namespace that leads nowhere."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.namespaces import namespace

ADDRESS = "127.0.0.1:6390"
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
"""For the environment of whatever joins the cluster."""
_SETTINGS = TOKEN | {"RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def two_nodes():
    """Each has one core. Yields their namespace."""
    with ExitStack() as stack:
        net = stack.enter_context(namespace())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        head = "--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={folder}"
        for number, role in enumerate([head, [f"--address={ADDRESS}"]]):
            call = [*net.prefix, Path(sys.executable).with_name("ray"), "start", "--block", *role]
            call += (
                "--node-ip-address=127.0.0.1",
                "--num-cpus=1",
                f"--object-store-memory={1 << 30}",
            )
            log = folder / f"node-{number}.log"
            node = subprocess.Popen(
                call,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                env=os.environ | _SETTINGS | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
            stack.enter_context(node)
            stack.callback(os.killpg, node.pid, signal.SIGKILL)
            while "runtime started" not in log.read_text():
                assert node.poll() is None, log.read_text()
                time.sleep(0.1)
        yield net


def kill_worker_reading(net, path):
    """Returns whether a worker of that namespace had the file open."""
    ours = Path(f"/proc/{net.pid}/ns/net").readlink()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (
                (process / "ns/net").readlink() == ours
                and (process / "cmdline").read_bytes().startswith(b"ray::")
                and path in (each.readlink() for each in (process / "fd").iterdir())
            ):
                os.kill(int(process.name), signal.SIGKILL)
                return True
    return False
