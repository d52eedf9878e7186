"""UDP datagrams in batches, whether from a socket or from a capture."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgewatch.core.jit import Bytes, Records, kernel, record
from surgewatch.core.packet import LATER_FRAGMENT, PACKET, UDP, FrameFault, Frames, Packets
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.decode import Counts, decode_frame
from surgewatch.inputs.pcap.tunnels import Tunnels, all_tunnels_open

DATAGRAM = record(
    time_ns=np.int64,
    start=np.int64,
    end=np.int64,
    sender_high=np.uint64,
    sender_low=np.uint64,
    sender_port=np.int64,
)


class Datagrams(NamedTuple):
    data: Bytes
    places: Records


def datagrams_in(captures: Captures, path: Path) -> Iterator[Datagrams]:
    """Each batch is valid until the next is taken. Other frames are counted in the notes."""
    packet, counts = np.empty(1, PACKET), np.zeros(len(FrameFault) + 1, np.int64)
    tunnels = all_tunnels_open()
    for data, frames in captures.frames_of(path):
        index = np.empty(len(frames), DATAGRAM)
        counts[:] = 0
        found = _find(data, frames, packet, index, counts, tunnels)
        fragments = int(counts[-1])
        captures.notes.skipped += {
            "no UDP datagram": len(frames) - found - fragments,
            "later IP fragment; lower the exporter's datagram size": fragments,
        }
        yield Datagrams(data, index[:found])


@kernel
def _find(
    data: Bytes, frames: Frames, packets: Packets, index: Records, counts: Counts, tunnels: Tunnels
) -> int:
    found, packet = 0, packets[0]
    for number in range(len(frames)):
        frame = frames[number]
        at = decode_frame(data, frame, packet, counts, tunnels)
        if at < 0 or packet.protocol != UDP:
            continue
        if packet.record_flags & LATER_FRAGMENT:
            counts[len(counts) - 1] += 1
            continue
        datagram = index[found]
        datagram.time_ns, datagram.start = frame.time_ns, at
        datagram.end = max(min(at + packet.payload_bytes, frame.start + frame.captured), at)
        datagram.sender_high, datagram.sender_low = packet.source_high, packet.source_low
        datagram.sender_port = packet.source_port
        found += 1
    return found
