"""Which source networks are left out of training together."""

from training.corpus import CIC_TABLES, LAB, RECORDED

FOLDS = (
    {"backbone", "StopDDoS", "santanna-aws", "santanna-prod-anon", "mazebolt", "nevin", "streams"}
    | {"compactor", "pcapplusplus", "cs642-hw2", "id2t", "packets", "scans"},
    {"university", "internet link", "doriguzzi", CIC_TABLES, "cic-ids2017", "corelight-lab"}
    | {"greedos", "cwhitman", "iot-23", "zeek", "ics-security-tools", "ipfixprobe", "leapsecond"}
    | {"trex-core"},
    {"campus", "data centre", LAB, RECORDED, "ddosgrid", "joamontesgi", "mufeng-a", "itayaharoni"}
    | {"tsialchris", "1337eric-host2", "ndpi", "mercury", "nfdump", "tcpreplay"},
)


def fold_of(network: str) -> int:
    return next(number for number, networks in enumerate(FOLDS) if network in networks)
