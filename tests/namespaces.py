"""Network namespaces that lead nowhere but to each other."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.live import eventually


class Namespace:
    def __init__(self, holder):
        self.pid = holder.pid
        self.prefix = "nsenter", f"--net=/proc/{holder.pid}/ns/net"

    def run(self, *call, **options):
        done = subprocess.run(
            [*self.prefix, *map(str, call)], capture_output=True, text=True, timeout=120, **options
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def join(self, other, own_name, other_name):
        link = f"link add {own_name} mtu 9000 type veth peer {other_name} mtu 9000"
        self.ip(f"{link} netns {other.pid}", f"link set {own_name} up")
        other.ip(f"link set {other_name} up")


@contextmanager
def namespace():
    """It lasts as long as a process that waits for the end of its input."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        ours = Path("/proc/self/ns/net").readlink()
        eventually(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != ours)
        made = Namespace(holder)
        made.ip("link set lo up")
        yield made
