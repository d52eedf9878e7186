"""Running services, and exports to feed them on loopback."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import Event, Thread

import numpy as np

from tests.export_builders import sflow
from tests.packet_builders import SERVER, ethernet, ip, udp

SURGEWATCH = Path(sys.executable).with_name("surgewatch")
TOKEN = "0123456789abcdef"
WITH_TOKEN = f'[http]\naddress = "127.0.0.1:0"\ntoken = "{TOKEN}"\n'
_LONGEST_FEED_SECONDS = 120


def eventually(find, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Process:
    """`surgewatch watch --json`, with its events and its log as they come."""

    def __init__(self, *arguments, prefix=(), stdout=subprocess.PIPE, program=(SURGEWATCH,)):
        call = [*map(str, prefix), *program, "watch", "--json", *map(str, arguments)]
        self.popen = subprocess.Popen(call, stdout=stdout, stderr=subprocess.PIPE, text=True)
        self.events, self.log = [], []
        self._readers = [
            Thread(target=self.events.extend, args=[map(json.loads, self.popen.stdout or ())]),
            Thread(target=self.log.extend, args=[self.popen.stderr]),
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        eventually(lambda: self.said("Watching") or self.popen.poll() is not None, 300)
        assert self.popen.poll() is None, self.log
        return self

    def __exit__(self, *_):
        with self.popen:
            self.end(9)

    def said(self, pattern):
        return re.search(pattern, "".join(self.log))

    @property
    def port(self):
        return int(self.said(r"exports on \S+:(\d+)")[1])

    def url(self, path):
        return self.said(r"http://[^/]+")[0] + path

    def event(self, kind):
        return eventually(lambda: next((e for e in self.events if e["event"] == kind), None))

    def end(self, signal=15):
        self.popen.send_signal(signal)
        status = self.popen.wait(60)
        for reader in self._readers:
            reader.join()
        return status


def send(port, *datagrams, sender="127.0.0.1", host="127.0.0.1"):
    with socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
    ) as out:
        out.bind((sender, 0))
        for datagram in datagrams:
            out.sendto(datagram, (host, port))


def reflected(rng, victim=SERVER):
    reflector = "{}.{}.0.1".format(*rng.integers(11, 100, 2))
    return ethernet(ip(udp(123, int(rng.integers(1024, 65536)), 440), reflector, victim))


@contextmanager
def feeding(port, datagram, per_second=50):
    """Sends `datagram(number)` again and again."""

    def feed():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
            for number in range(_LONGEST_FEED_SECONDS * per_second):
                if ending.wait(1 / per_second):
                    return
                out.sendto(datagram(number), ("127.0.0.1", port))

    ending, feeder = Event(), Thread(target=feed)
    feeder.start()
    try:
        yield
    finally:
        ending.set()
        feeder.join()


def amplification(port, rate=100, victim=SERVER):
    """sFlow that tells of 250 times `rate` NTP answers a second."""
    rng = np.random.default_rng(0)
    return feeding(
        port, lambda n: sflow(*(reflected(rng, victim) for _ in range(5)), rate=rate, sequence=n)
    )


def webhook(hook, severity="low", section="webhooks"):
    return f'[[{section}]]\nurl = "http://{hook.address}/secret"\nseverity = "{severity}"\n'


def announced(routes):
    """The file also keeps those that have just been withdrawn."""
    lines = re.findall(r"# until (\S+)\n(.*)", routes.read_text())
    return [
        line for until, line in lines if datetime.fromisoformat(until).timestamp() > time.time()
    ]
