"""Traffic that a target takes part in, or would be seen to if the feed showed what it sends."""

from surgewatch.core import tuning
from surgewatch.core.jit import helper
from surgewatch.core.packet import ACK, FLAGS_UNKNOWN, RST, TCP, UDP
from surgewatch.core.ports import LOWEST_CLIENT_PORT
from surgewatch.core.traffic_class import TrafficClass, is_icmp
from surgewatch.core.verdict import Sample
from surgewatch.detection.targets import Target, answered_share

_QUIC_PORT = 443


@helper
def is_transfer(target: Target, sample: Sample) -> bool:
    flow, traffic_class = sample.flow, sample.traffic_class
    if is_icmp(flow) or sample.flags_out & RST:
        return False
    if sample.payload_out > 0 or sample.flags_out & ACK or sample.is_beside_session:
        return True
    if traffic_class == TrafficClass.ANSWER or answered_share(target, flow) > tuning.ANSWERED_SHARE:
        return True
    if flow.protocol == UDP:
        return _is_like_quic(sample)
    is_under_way = traffic_class in (TrafficClass.TCP_SESSION.value, TrafficClass.TCP_STRAY.value)
    if flow.protocol != TCP or not is_under_way:
        return False
    is_seen_sending = target.answered_lately[0] >= tuning.SEEN_SENDING_SAMPLES * flow.sampling_rate
    is_silent = is_seen_sending and answered_share(target, flow) < tuning.SILENT_SHARE
    has_ack = flow.flags & ACK or flow.record_flags & FLAGS_UNKNOWN
    return bool(has_ack and (_is_bulk(sample) or not is_silent))


@helper
def excuses_surge(target: Target, sample: Sample, class_pps: float) -> bool:
    """Stricter than `is_transfer`, which the model only weighs: one-way streams are few."""
    flow = sample.flow
    if not sample.is_transfer or flow.protocol == TCP:
        return bool(sample.is_transfer)
    if answered_share(target, flow) > tuning.ANSWERED_SHARE:
        return True
    if sample.packets_out >= tuning.LEAST_ANSWER_SHARE * sample.packets_in:
        return True
    pps = sample.packets_in * flow.sampling_rate / max(sample.age_seconds, flow.seconds, 1)
    return bool(pps * tuning.MAX_STREAMS >= class_pps)


@helper
def _is_bulk(sample: Sample) -> bool:
    is_full = sample.flow.payload_bytes > tuning.BULK_PAYLOAD_BYTES * sample.flow.packets
    return bool(is_full and sample.packets_in >= tuning.BULK_SAMPLES)


@helper
def _is_like_quic(sample: Sample) -> bool:
    flow = sample.flow
    has_ports = flow.source_port == _QUIC_PORT and flow.destination_port >= LOWEST_CLIENT_PORT
    return bool(has_ports and _is_bulk(sample) and not sample.was_refused)
