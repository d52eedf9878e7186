"""Network namespaces that lead nowhere but to each other."""

import ctypes
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.live import eventually
from tests.packet_builders import ether_type

_PEER = bytes([2, 0, 0, 0, 0, 1])
_setns = ctypes.CDLL(None).setns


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

    @contextmanager
    def entered(self):
        """By this thread. Sockets that it opens stay in the namespace."""
        with Path("/proc/thread-self/ns/net").open() as home:
            with Path(f"/proc/{self.pid}/ns/net").open() as there:
                assert not _setns(there.fileno(), 0)
            try:
                yield
            finally:
                assert not _setns(home.fileno(), 0)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def join(self, other, own_name, other_name):
        link = f"link add {own_name} mtu 9000 type veth peer {other_name} mtu 9000"
        link += f" address {_PEER.hex(':')}"
        self.ip(f"{link} netns {other.pid}", f"link set {own_name} up")
        other.ip(f"link set {other_name} up")

    def _injector(self, interface, packets, per_second, seconds):
        frames = [
            _PEER + bytes(5) + b"\2" + ether_type(each) + _checksummed(each) for each in packets
        ]
        call = [*self.prefix, sys.executable, "-I", Path(__file__).with_name("inject.py")]
        injector = subprocess.Popen(call, stdin=subprocess.PIPE)
        with injector.stdin:
            pickle.dump((interface, frames, per_second, seconds), injector.stdin)
        return injector

    def inject(self, interface, packets, per_second=10**6):
        with self._injector(interface, packets, per_second, 0) as injector:
            assert not injector.wait()

    @contextmanager
    def injecting(self, interface, packets, per_second):
        """Over and over, for a minute at most."""
        with self._injector(interface, packets, per_second, 60) as injector:
            try:
                yield
            finally:
                injector.kill()


def _checksummed(packet):
    if packet[0] >> 4 == 6:
        return packet
    return packet[:10] + (-int.from_bytes(packet[:20]) % 0xFFFF).to_bytes(2) + packet[12:]


@contextmanager
def namespace():
    """It lasts as long as a process that waits for the end of its input."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        ours = Path("/proc/self/ns/net").readlink()
        eventually(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != ours)
        made = Namespace(holder)
        made.ip("link set lo up")
        yield made
