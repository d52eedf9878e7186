"""The bundled model on real networks with many hosts: python -m benchmarks.real_networks

It has not been trained on any of them. An incident counts as false unless the labels allow it.
"""

import csv
import logging

import surgewatch
from benchmarks.common import DATA, LABELS, heading, row
from surgewatch.core.addresses import contains, parsed

NETWORKS = [
    "backbone.ndjson",
    "ctu-university.binetflow",
    "campus-lan.csv",
    "univ1-data-centre.pcap",
    "internet-link.pcap",
]


def labelled(label: str) -> list:
    with (LABELS / "field/networks/backbone-labels.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [parsed(each["target"]) for each in rows if each["label"] == label]


def report() -> None:
    heading("Network", "Windows", "False incidents", "Of those, medium or high", "Attacks caught")
    for name in NETWORKS:
        must, either = (labelled(each) * name.startswith("backbone") for each in ("must", "either"))
        detection = surgewatch.detect(DATA / "field/networks" / f"{name}.zst")
        found = [(parsed(each.target), each.severity) for each in detection]
        false = [
            severity
            for target, severity in found
            if not any(contains(allowed, target) for allowed in must + either)
        ]
        caught = (
            f"{len({target for target, _ in found} & set(must))} of {len(must)}" if must else ""
        )
        row(
            name,
            f"{detection.survey.windows:,}",
            len(false),
            len(false) - false.count("low"),
            caught,
        )
    paths, unjudged = sorted(DATA.glob("captures/benign/*/*")), 0
    for path in paths:
        list(detection := surgewatch.detect(path))
        unjudged += not detection.survey.windows_judged
    print(f"\nThe model judges no window in {unjudged} of the {len(paths)} benign captures.")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    report()
