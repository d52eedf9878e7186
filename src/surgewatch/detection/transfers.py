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
    is_bulk = flow.payload_bytes > tuning.BULK_PAYLOAD_BYTES * flow.packets
    is_bulk &= sample.packets_in >= tuning.BULK_SAMPLES
    if flow.protocol == UDP:
        is_quic = flow.source_port == _QUIC_PORT and flow.destination_port >= LOWEST_CLIENT_PORT
        return bool(is_quic and is_bulk and not sample.was_refused)
    is_under_way = traffic_class in (TrafficClass.TCP_SESSION.value, TrafficClass.TCP_STRAY.value)
    if flow.protocol != TCP or not is_under_way:
        return False
    is_seen_sending = target.answered_lately[0] >= tuning.SEEN_SENDING_SAMPLES * flow.sampling_rate
    is_silent = is_seen_sending and answered_share(target, flow) < tuning.SILENT_SHARE
    has_ack = flow.flags & ACK or flow.record_flags & FLAGS_UNKNOWN
    return bool(has_ack and (is_bulk or not is_silent))
