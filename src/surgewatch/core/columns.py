"""The columns of a CICFlowMeter table, under the names that CIC-DDoS2019 gives them."""

import re

FLOW_ID = "Flow ID"
SOURCE_IP = "Source IP"
SOURCE_PORT = "Source Port"
DESTINATION_IP = "Destination IP"
DESTINATION_PORT = "Destination Port"
PROTOCOL = "Protocol"
TIMESTAMP = "Timestamp"
DURATION = "Flow Duration"
LABEL = "Label"

PORTS = (SOURCE_PORT, DESTINATION_PORT)
IDENTIFIERS = (
    FLOW_ID,
    SOURCE_IP,
    SOURCE_PORT,
    DESTINATION_IP,
    DESTINATION_PORT,
    PROTOCOL,
    TIMESTAMP,
)


def _each(template: str, words: str) -> tuple[str, ...]:
    return tuple(template.format(word) for word in words.split())


FLAG_COUNTS = _each("{} Flag Count", "FIN SYN RST PSH ACK URG CWE ECE")
MEASUREMENTS = (
    DURATION,
    *_each("Total {} Packets", "Fwd Backward"),
    *_each("Total Length of {} Packets", "Fwd Bwd"),
    *_each("Fwd Packet Length {}", "Max Min Mean Std"),
    *_each("Bwd Packet Length {}", "Max Min Mean Std"),
    *_each("Flow {}/s", "Bytes Packets"),
    *_each("Flow IAT {}", "Mean Std Max Min"),
    *_each("Fwd IAT {}", "Total Mean Std Max Min"),
    *_each("Bwd IAT {}", "Total Mean Std Max Min"),
    *_each("{} PSH Flags", "Fwd Bwd"),
    *_each("{} URG Flags", "Fwd Bwd"),
    *_each("{} Header Length", "Fwd Bwd"),
    *_each("{} Packets/s", "Fwd Bwd"),
    *_each("{} Packet Length", "Min Max"),
    *_each("Packet Length {}", "Mean Std Variance"),
    *FLAG_COUNTS,
    "Down/Up Ratio",
    "Average Packet Size",
    *_each("Avg {} Segment Size", "Fwd Bwd"),
    "Fwd Avg Bytes/Bulk",
    "Fwd Avg Packets/Bulk",
    "Fwd Avg Bulk Rate",
    "Bwd Avg Bytes/Bulk",
    "Bwd Avg Packets/Bulk",
    "Bwd Avg Bulk Rate",
    *_each("Subflow Fwd {}", "Packets Bytes"),
    *_each("Subflow Bwd {}", "Packets Bytes"),
    *_each("Init_Win_bytes_{}", "forward backward"),
    "act_data_pkt_fwd",
    "min_seg_size_forward",
    *_each("Active {}", "Mean Std Max Min"),
    *_each("Idle {}", "Mean Std Max Min"),
)
NUMBERS = (*PORTS, *MEASUREMENTS)

# Meters differ in abbreviation, word order and punctuation, so a name is matched as a bag of words.
_ABBREVIATIONS = {
    "fwd": "forward",
    "bwd": "backward",
    "pkt": "packet packets pkts",
    "byts": "bytes byte",
    "len": "length",
    "tot": "total",
    "avg": "average",
    "seg": "segment",
    "cnt": "count",
    "var": "variance",
    "b": "bulk blk",
    "cwe": "cwr",
    "src": "source",
    "dst": "destination",
    "ip": "addr address",
    "label": "labels class",
    "protocol": "proto",
    "flag": "flags",
    "s": "sec second",
}
_SHORT = {long: short for short, longs in _ABBREVIATIONS.items() for long in longs.split()}
_FILLERS = {"of", "per"}


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower().replace("totlen", "tot len"))


def _bag(name: str) -> tuple[str, ...]:
    return tuple(sorted(_SHORT.get(word, word) for word in _words(name) if word not in _FILLERS))


_KNOWN = (*IDENTIFIERS, *MEASUREMENTS, LABEL)
_BY_BAG = {_bag(name): name for name in _KNOWN}
_BY_LETTERS = {"".join(_words(name)): name for name in _KNOWN}


def standard_name(spelling: str) -> str | None:
    """The CIC-DDoS2019 name of a column in any meter's spelling, or None if it has none."""
    camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", spelling)
    return (
        _BY_BAG.get(_bag(spelling))
        or _BY_BAG.get(_bag(camel_case))
        or _BY_LETTERS.get("".join(_words(spelling)))
    )
