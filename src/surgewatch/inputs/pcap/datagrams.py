"""UDP datagrams in batches, whether from a socket or from a capture."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgewatch.core.jit import Bytes, Records, kernel, record
from surgewatch.core.packet import PACKET, UDP, FrameFault, Frames, Packets
from surgewatch.inputs.pcap.capture import Captures
from surgewatch.inputs.pcap.decode import Counts, decode_frame
from surgewatch.inputs.pcap.fragments import FRAGMENT, Reassembly, note_fragment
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
    packet, counts = np.empty(1, PACKET), np.zeros(len(FrameFault), np.int64)
    tunnels, reassembly = all_tunnels_open(), Reassembly(DATAGRAM)
    for data, frames in captures.frames_of(path):
        places, fragments = np.empty(len(frames), DATAGRAM), np.empty(len(frames), FRAGMENT)
        found = _find(data, frames, packet, places, fragments, counts, tunnels)
        captures.notes.skipped += {"no UDP datagram": len(frames) - found}
        yield Datagrams(*reassembly.add(data, places[:found], fragments[:found]))
    yield Datagrams(*reassembly.finish())
    captures.notes.skipped += {"IP fragment whose earlier part is missing": reassembly.unused}


@kernel
def _find(
    data: Bytes,
    frames: Frames,
    packets: Packets,
    places: Records,
    fragments: Records,
    counts: Counts,
    tunnels: Tunnels,
) -> int:
    found, packet = 0, packets[0]
    for number in range(len(frames)):
        frame = frames[number]
        at = decode_frame(data, frame, packet, counts, tunnels)
        if at < 0 or packet.protocol != UDP:
            continue
        datagram = places[found]
        datagram.time_ns, datagram.start = frame.time_ns, at
        datagram.end = max(min(at + packet.payload_bytes, frame.start + frame.captured), at)
        datagram.sender_high, datagram.sender_low = packet.source_high, packet.source_low
        datagram.sender_port = packet.source_port
        note_fragment(fragments[found], packet, data, frame, at)
        found += 1
    return found
