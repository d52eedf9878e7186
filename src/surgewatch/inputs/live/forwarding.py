"""Passes the exporters' datagrams on to other collectors, unchanged and without ever waiting."""

import ctypes
import socket
import time
from collections import Counter
from collections.abc import Sequence
from threading import Lock

import numpy as np

from surgewatch.core.addresses import Endpoint, PrefixSet
from surgewatch.inputs.live.messages import MESSAGE, addresses_of
from surgewatch.inputs.pcap.datagrams import Datagrams

_MOST_SOCKETS = 256
_PROBLEM_SECONDS = 60
_sendmmsg = ctypes.CDLL(None).sendmmsg
_sendmmsg.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int
_Sender = tuple[int, int]


class Forwarder:
    """Each exporter gets a source port of its own, by which a collector can tell them apart."""

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        """Datagrams, by collector."""
        self._failed_at: dict[Endpoint, float] = {}
        self._lock = Lock()
        self._allowed = PrefixSet([])
        self._sockets: dict[Endpoint, dict[_Sender, socket.socket]] = {}

    def configure(self, collectors: Sequence[Endpoint], allowed: PrefixSet) -> None:
        """Only what `allowed` senders send is passed on."""
        with self._lock:
            kept = {each: self._sockets.pop(each, {}) for each in dict.fromkeys(collectors)}
            for sockets in self._sockets.values():
                for unused in sockets.values():
                    unused.close()
            self._sockets, self._allowed = kept, allowed

    @property
    def problems(self) -> list[str]:
        return [
            f"Datagrams do not reach the collector {collector}."
            for collector, failed_at in self._failed_at.copy().items()
            if collector in self._sockets and time.monotonic() - failed_at < _PROBLEM_SECONDS
        ]

    def close(self) -> None:
        self.configure([], self._allowed)

    def send(self, datagrams: Datagrams) -> None:
        with self._lock:
            if not self._sockets:
                return
            places = datagrams.places
            places = places[self._allowed.contain(places["sender_high"], places["sender_low"])]
            for high, low in set(places[["sender_high", "sender_low"]].tolist()):
                own = places[(places["sender_high"] == high) & (places["sender_low"] == low)]
                starts = datagrams.data.ctypes.data + own["start"]
                vectors = np.column_stack([starts, own["end"] - own["start"]]).astype(np.uintp)
                messages = np.zeros(len(own), MESSAGE)
                messages["header"]["vectors"] = addresses_of(vectors)
                messages["header"]["vector_count"] = 1
                for collector in self._sockets:
                    sent = self._send_to(collector, (high, low), messages)
                    self._note_dropped(collector, len(own) - sent)

    def _note_dropped(self, collector: Endpoint, count: int) -> None:
        self.dropped[str(collector)] += count
        if count:
            self._failed_at[collector] = time.monotonic()

    def _send_to(self, collector: Endpoint, sender: _Sender, messages: np.ndarray) -> int:
        sockets = self._sockets[collector]
        if sender not in sockets and len(sockets) >= _MOST_SOCKETS:
            sender = next(reversed(sockets))
        if sender not in sockets:
            try:
                sockets[sender] = _connected(collector)
            except OSError:
                return 0
        handle = sockets[sender].fileno()
        # An earlier refusal would be reported in place of sending. It stands for one datagram.
        if sockets[sender].getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._note_dropped(collector, 1)
        sent = _sendmmsg(handle, messages.ctypes.data, len(messages), socket.MSG_DONTWAIT)
        return max(int(sent), 0)


def _connected(collector: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if collector.host.version == 6 else socket.AF_INET
    made = socket.socket(family, socket.SOCK_DGRAM)
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
        made.connect((str(collector.host), collector.port))
    except OSError:
        made.close()
        raise
    return made
