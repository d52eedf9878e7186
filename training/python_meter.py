"""Captures as tables of the Python CICFlowMeter, which comes with the extra `benchmarks`."""

import io
from contextlib import suppress
from itertools import islice
from pathlib import Path

from benchmarks.common import WORK
from surgewatch.inputs.sources import open_source

_MOST_PACKETS = 6000
"""It meters about 2,000 a second."""
_MOST_BYTES = 2000 * _MOST_PACKETS


def python_table(capture: Path) -> Path:
    """Empty if that meter finds no flow."""
    table = WORK / "python-meter" / f"{capture.parent.name}-{capture.name}.csv"
    if not table.exists():
        from cicflowmeter.flow_session import FlowSession
        from scapy.all import PcapReader

        table.parent.mkdir(exist_ok=True)
        with open_source(capture) as source:
            head = bytearray(_MOST_BYTES)
            del head[source.fill(memoryview(head)) :]
        session = FlowSession("csv", table.with_suffix(".part"))
        with suppress(ValueError):  # it fails on a flow without a forward packet, and stops there
            for packet in islice(PcapReader(io.BytesIO(head)), _MOST_PACKETS):
                if "IP" in packet:
                    session.process(packet)
            session.flush_flows()
        table.with_suffix(".part").rename(table)
    return table
