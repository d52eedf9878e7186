"""From a flow's statistics to its row. docs/columns.md defines each column."""

import numpy as np

from surgewatch.core.columns import MEASUREMENTS
from surgewatch.core.jit import Record, helper, record
from surgewatch.research.meter.options import SECOND
from surgewatch.research.meter.statistics import Bulk, Side, Statistics, end_burst
from surgewatch.research.meter.summary import add_value, describe, mean, merge, per, variance

ROW = record(**dict.fromkeys(MEASUREMENTS, np.float64))
Row = Record
_FRACTIONAL = ("Mean", "Std", "Variance", "/s", "Ratio", "Av", "Subflow")
IS_WHOLE = np.array([not any(word in name for word in _FRACTIONAL) for name in MEASUREMENTS])


@helper
def fill_row(row: Row, flow: Statistics, first_payload: int, cic2019: bool) -> None:
    """Uses up the flow's statistics."""
    _directions(row, flow.forward, flow.backward)
    _timing(row, flow, cic2019)
    _flags(row, flow, cic2019)
    _bulks_and_subflows(row, flow)

    forward, backward = flow.forward.lengths.count, flow.backward.lengths.count
    lengths = flow.forward.lengths
    merge(lengths, flow.backward.lengths)
    seconds = flow.gaps.total / SECOND
    row["Fwd Packets/s"], row["Bwd Packets/s"] = per(forward, seconds), per(backward, seconds)
    if cic2019:
        row["Flow Bytes/s"], row["Flow Packets/s"] = (
            lengths.total / seconds,
            lengths.count / seconds,
        )
        row["Down/Up Ratio"] = backward // forward
        row["act_data_pkt_fwd"] -= first_payload > 0
        add_value(lengths, first_payload)
    else:
        row["Flow Bytes/s"] = per(lengths.total, seconds)
        row["Flow Packets/s"] = per(lengths.count, seconds)
        row["Down/Up Ratio"] = per(backward, forward)
    row["Average Packet Size"] = lengths.total / (forward + backward)
    row["Packet Length Variance"] = variance(lengths)
    (
        row["Packet Length Mean"],
        row["Packet Length Std"],
        row["Max Packet Length"],
        row["Min Packet Length"],
    ) = describe(lengths)


@helper
def _directions(row: Row, forward: Side, backward: Side) -> None:
    row["Total Fwd Packets"] = forward.lengths.count
    row["Total Backward Packets"] = backward.lengths.count
    row["Total Length of Fwd Packets"] = forward.lengths.total
    row["Total Length of Bwd Packets"] = backward.lengths.total
    (
        row["Fwd Packet Length Mean"],
        row["Fwd Packet Length Std"],
        row["Fwd Packet Length Max"],
        row["Fwd Packet Length Min"],
    ) = describe(forward.lengths)
    (
        row["Bwd Packet Length Mean"],
        row["Bwd Packet Length Std"],
        row["Bwd Packet Length Max"],
        row["Bwd Packet Length Min"],
    ) = describe(backward.lengths)
    row["Avg Fwd Segment Size"] = mean(forward.lengths)
    row["Avg Bwd Segment Size"] = mean(backward.lengths)
    row["Fwd Header Length"], row["Bwd Header Length"] = forward.header_bytes, backward.header_bytes
    row["Init_Win_bytes_forward"] = forward.window if forward.has_window else -1
    row["Init_Win_bytes_backward"] = backward.window if backward.has_window else -1
    row["act_data_pkt_fwd"] = forward.data_packets
    row["min_seg_size_forward"] = forward.least_header


@helper
def _timing(row: Row, flow: Statistics, cic2019: bool) -> None:
    row["Flow Duration"] = flow.gaps.total
    row["Fwd IAT Total"], row["Bwd IAT Total"] = flow.forward.gaps.total, flow.backward.gaps.total
    gaps = describe(flow.gaps)
    row["Flow IAT Mean"], row["Flow IAT Std"], row["Flow IAT Max"], row["Flow IAT Min"] = gaps
    gaps = describe(flow.forward.gaps)
    row["Fwd IAT Mean"], row["Fwd IAT Std"], row["Fwd IAT Max"], row["Fwd IAT Min"] = gaps
    gaps = describe(flow.backward.gaps)
    row["Bwd IAT Mean"], row["Bwd IAT Std"], row["Bwd IAT Max"], row["Bwd IAT Min"] = gaps
    if not cic2019:
        end_burst(flow)
    bursts = describe(flow.active)
    row["Active Mean"], row["Active Std"], row["Active Max"], row["Active Min"] = bursts
    row["Idle Mean"], row["Idle Std"], row["Idle Max"], row["Idle Min"] = describe(flow.idle)


@helper
def _flags(row: Row, flow: Statistics, cic2019: bool) -> None:
    row["Fwd PSH Flags"], row["Bwd PSH Flags"] = flow.forward.pushes, flow.backward.pushes
    row["Fwd URG Flags"], row["Bwd URG Flags"] = flow.forward.urgents, flow.backward.urgents
    fin, syn, rst, psh, ack, urg, ece, cwr = flow.flag_counts
    if cic2019:
        fin, syn, rst, psh, ack, urg, cwr, ece = cwr, rst, psh, ece, syn, ack, fin, urg
    row["FIN Flag Count"], row["SYN Flag Count"], row["RST Flag Count"] = fin, syn, rst
    row["PSH Flag Count"], row["ACK Flag Count"], row["URG Flag Count"] = psh, ack, urg
    row["CWE Flag Count"], row["ECE Flag Count"] = cwr, ece


@helper
def _bulk_averages(bulks: Bulk) -> tuple[float, float, float]:
    rate = per(bulks.bytes, bulks.duration / SECOND)
    return per(bulks.bytes, bulks.count), per(bulks.packets, bulks.count), rate


@helper
def _bulks_and_subflows(row: Row, flow: Statistics) -> None:
    averages = _bulk_averages(flow.forward.bulks)
    row["Fwd Avg Bytes/Bulk"], row["Fwd Avg Packets/Bulk"], row["Fwd Avg Bulk Rate"] = averages
    averages = _bulk_averages(flow.backward.bulks)
    row["Bwd Avg Bytes/Bulk"], row["Bwd Avg Packets/Bulk"], row["Bwd Avg Bulk Rate"] = averages
    subflows, forward, backward = flow.subflow_gaps + 1, flow.forward.lengths, flow.backward.lengths
    row["Subflow Fwd Packets"] = forward.count / subflows
    row["Subflow Fwd Bytes"] = forward.total / subflows
    row["Subflow Bwd Packets"] = backward.count / subflows
    row["Subflow Bwd Bytes"] = backward.total / subflows
