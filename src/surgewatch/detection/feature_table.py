"""Every input of the traffic model, in groups that an incident's reasons name.

Model files ask for their features by name, so a name never changes and never takes a new meaning.
In the scales, log(x) stands for ln(1 + x) / 4, and a jump is log(rate) - log(baseline), which
counts in full once the baseline holds ten seconds. A long jump is the same against the long
baseline, and is 0 until that reaches back two minutes.
"""

from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    meaning: str
    scale: str


# These two groups tell how traffic was seen and not what it is, so they are never a reason.
POSITION = "which position it is"
OBSERVATION = "how it was observed"

OF_SAMPLE: dict[str, tuple[Feature, ...]] = {
    POSITION: (
        Feature("is_summary", "This is the window's summary position.", "flag"),
        Feature("by_packet", "The sample was drawn by packet.", "flag"),
        Feature("by_flow", "It was drawn by flow.", "flag"),
        Feature("is_recent", "It is one of the flows that began lately.", "flag"),
    ),
    "protocols and flags": (
        Feature("tcp", "It is TCP.", "flag"),
        Feature("udp", "It is UDP.", "flag"),
        Feature("icmp", "It is ICMP or ICMPv6.", "flag"),
        Feature("tunnel", "It is IP in IP, GRE, ESP or AH.", "flag"),
        Feature("ipsec", "It is ESP.", "flag"),
        Feature("routing", "It is IGMP, EIGRP, OSPF, PIM or VRRP.", "flag"),
        Feature("syn", "It has the TCP flag SYN.", "flag"),
        Feature("ack", "It has ACK.", "flag"),
        Feature("rst", "It has RST.", "flag"),
        Feature("fin", "It has FIN.", "flag"),
        Feature("push", "It has PSH.", "flag"),
        Feature(
            "odd_flags", "It has URG, SYN with FIN or RST, or none of SYN, ACK and RST.", "flag"
        ),
        Feature("flags_unknown", "It is TCP, and the input does not give its flags.", "flag"),
        Feature("small_window", "Its TCP window is 0, or under 2,048 in a SYN.", "flag"),
        Feature("first_fragment", "It is the first fragment of a packet.", "flag"),
        Feature("later_fragment", "It is a later fragment.", "flag"),
        Feature("icmp_error", "It is an ICMP error.", "flag"),
        Feature("echo_reply", "It is an echo reply.", "flag"),
    ),
    "packet sizes": (
        Feature("length", "Mean IP length, up to 1,500, as if it were IPv4.", "x / 750"),
        Feature("payload", "Mean payload bytes, up to 1,500.", "log(x)"),
        Feature("no_payload", "It has no payload.", "flag"),
        Feature("large", "Its mean payload is over 1,100 bytes.", "flag"),
        Feature("video_frames", "Its payload is whole MPEG-TS packets, bare or in RTP.", "flag"),
    ),
    "addresses": (
        Feature("to_group", "It goes to a multicast address, or to one that ends in .255.", "flag"),
        Feature("from_neighbour", "It comes from the same /16, or the same IPv6 /48.", "flag"),
    ),
    "ports": (
        Feature("from_reflector", "The source port is a known reflector's.", "flag"),
        Feature("from_dns", "The source port is 53.", "flag"),
        Feature("from_ntp", "The source port is 123.", "flag"),
        Feature("from_web", "The source port is 80, 443, 8000, 8080 or 8443.", "flag"),
        Feature("from_low", "The source port is below 1024.", "flag"),
        Feature("from_zero", "The source port is 0.", "flag"),
        Feature("from_high", "The source port is 32768 or higher.", "flag"),
        Feature("from_collector", "The source port is one that streams are sent to.", "flag"),
        Feature("to_reflector", "The destination port is a known reflector's.", "flag"),
        Feature("to_dns", "The destination port is 53.", "flag"),
        Feature("to_ntp", "The destination port is 123.", "flag"),
        Feature("to_web", "The destination port is one of those web ports.", "flag"),
        Feature("to_low", "The destination port is below 1024.", "flag"),
        Feature("to_zero", "The destination port is 0.", "flag"),
        Feature("to_high", "The destination port is 32768 or higher.", "flag"),
        Feature("to_https", "The destination port is 443.", "flag"),
        Feature("to_collector", "The destination port takes streams and never answers.", "flag"),
        Feature("tunnel_port", "It is UDP, and either port is a VPN's or a tunnel's.", "flag"),
        Feature("even_ports", "Both ports are even and from 1024 up, as RTP's are.", "flag"),
        Feature("same_ports", "Both ports are the same.", "flag"),
    ),
    "whether the target asked or answered": (
        Feature("target_began", "The target began the connection.", "flag"),
        Feature("transfer", "The target takes part in it, or it looks like a download.", "flag"),
        Feature("target_met", "The target began an earlier one with this peer.", "flag"),
        Feature("strangers", "The two had no connection in the last two minutes.", "flag"),
        Feature("beside_session", "It is an unanswered datagram from a TCP peer.", "flag"),
        Feature("refused", "It is one from the peer that got the last ICMP error.", "flag"),
        Feature(
            "kind_answered",
            "Packets of its protocol sent for each received.",
            "log(50 x), at most 2",
        ),
        Feature("packets_out", "Packets that the target has sent in the connection.", "log(x)"),
        Feature("payload_out", "Payload bytes that it has sent.", "log(x) / 2"),
        Feature("synack_out", "It has sent a SYN or a SYN-ACK.", "flag"),
        Feature("ack_out", "It has sent another ACK.", "flag"),
        Feature("fin_out", "It has sent a FIN.", "flag"),
        Feature("rst_out", "It has sent a reset.", "flag"),
    ),
    "how the connections proceed": (
        Feature("age", "Seconds since the connection began, up to 120.", "log(20 x)"),
        Feature("idle", "Seconds since its last packet.", "log(20 x)"),
        Feature("gap", "Seconds between the sample and the packet before it.", "log(100 x)"),
        Feature("answer_delay", "Seconds that its last answered request waited.", "log(100 x)"),
        Feature("flow_pps", "Packets a second that the peer has sent in it.", "log(x)"),
        Feature("packets_in", "Packets that the peer has sent in the connection.", "log(x)"),
        Feature("payload_in", "Payload bytes that it has sent.", "log(x) / 2"),
        Feature("syn_in", "It has sent a SYN.", "flag"),
        Feature("ack_in", "It has sent an ACK that is no SYN-ACK.", "flag"),
        Feature("fin_in", "It has sent a FIN.", "flag"),
        Feature("rst_in", "It has sent a reset.", "flag"),
        Feature("zero_window_in", "It has announced a window of 0.", "flag"),
        Feature("turns", "How often the side that sends payload has changed.", "2 log(x)"),
        Feature("awaits_answer", "The peer sent the last payload.", "flag"),
    ),
    "how alike the flows are": (
        Feature("same_flow", "Other samples of its class with the same connection.", "share"),
        Feature("same_source", "Those with the same source address.", "share"),
        Feature("same_source_subnet", "Those from the same /24, or the same IPv6 /64.", "share"),
        Feature("same_source_port", "Those with the same source port.", "share"),
        Feature("same_destination_port", "Those with the same destination port.", "share"),
        Feature("same_length", "Those with the same mean length.", "share"),
        Feature("same_destination", "Those with the same destination address.", "share"),
        Feature("same_request", "Other connections whose peers sent about as much.", "share"),
        Feature("same_answer", "Those in which the target sent just as much.", "share"),
    ),
    "the rate of this kind of traffic": (
        Feature("kind_pps", "Packets a second of the sample's traffic class.", "log(x)"),
        Feature("kind_flow_rate", "New connections a second of that class.", "log(x)"),
        Feature("kind_share", "That class among all of the target's packets.", "share"),
        Feature("kind_new_peers", "New peers a second of that class.", "log(x)"),
    ),
    "the jump from the target's history": (
        Feature("first_sight", "It may be older than the watch, and so has no history.", "flag"),
        Feature("kind_jump", "The class's packets a second, against its baseline.", "jump"),
        Feature("kind_flow_jump", "Its new connections a second, against its baseline.", "jump"),
        Feature("kind_unusual", "Its packets a second, against its usual peak.", "long jump"),
        Feature("kind_bytes_unusual", "Its bytes a second, against their usual peak.", "long jump"),
    ),
}
# These are the same at every position of a window.
OF_WINDOW: dict[str, tuple[Feature, ...]] = {
    OBSERVATION: (
        Feature("span", "Seconds that the window covers.", "ln(x) / 4"),
        Feature("observed", "Packets in it, before the sampling is undone.", "log(x)"),
        Feature("sampling", "Their mean sampling rate.", "log(x - 1)"),
        Feature("merged", "It holds flow records, and not only single packets.", "flag"),
        Feature("subnet", "The target is a prefix.", "flag"),
        Feature("network", "The target is a slice of a network.", "flag"),
        Feature(
            "two_way", "Its recent connections that were seen in both directions.", "sqrt(share)"
        ),
        Feature("history", "Seconds in its baseline, up to 60.", "log(x) / log(60)"),
        Feature("memory", "Minutes that its long baseline reaches back, up to a day.", "log(x)"),
    ),
    "the target's overall rates": (
        Feature("pps", "Packets a second to the target.", "log(x)"),
        Feature("bps", "Bytes a second.", "log(x / 100)"),
        Feature("flow_rate", "Connections with a packet in the window, a second.", "log(x)"),
        Feature("new_flow_rate", "New connections a second.", "log(x)"),
        Feature("answers", "Packets in connections that the target began.", "share"),
        Feature("unanswered", "Packets in connections where it had sent no payload.", "share"),
        Feature("jump", "Its packets a second, against its baseline.", "jump"),
        Feature("unasked_pps", "Packets a second that are no transfer.", "log(x / 100) * 2"),
        Feature(
            "new_unasked_pps", "Those beyond twice their class's usual peak.", "log(x / 100) * 2"
        ),
    ),
    "what the target sends back": (
        Feature("has_sent", "The target has been seen to send.", "flag"),
        Feature("sent_ratio", "Packets that it sent for each one received.", "log(20 x)"),
        Feature("sent_payload", "Payload bytes that it sent for each packet received.", "log(x)"),
        Feature(
            "refusals", "Resets and ICMP errors for each packet received.", "log(50 x), at most 2"
        ),
        Feature("refusal_rate", "Resets and ICMP errors that it sent, a second.", "log(10 x)"),
        Feature(
            "synacks", "SYN-ACKs that it sent for each packet received.", "log(50 x), at most 2"
        ),
    ),
    "connections left open or unserved": (
        Feature("connections", "TCP connections that others opened, fading over 30 s.", "log(x)"),
        Feature("unserved", "Those of them in which the target sent no payload.", "share"),
        Feature("unclosed", "Those of them that have not been closed.", "share"),
        Feature("half_open", "The window's handshakes that their peers did not finish.", "share"),
        Feature("half_open_rate", "Those a second, as observed.", "log(x)"),
    ),
}
GROUPS = OF_SAMPLE | OF_WINDOW
FEATURE_NAMES = tuple(feature.name for group in GROUPS.values() for feature in group)
COLUMN = {name: column for column, name in enumerate(FEATURE_NAMES)}
