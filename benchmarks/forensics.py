"""Sources and ports beside tshark's, on real attacks: python -m benchmarks.forensics"""

import surgewatch
from benchmarks.common import heading, row
from tests.tshark_shares import RANKINGS, by_tshark, largest_difference
from training.corpus import public_captures


def main() -> None:
    heading("Capture", "Attack", "Sources", "By tshark", *(f"{each}, points" for each in RANKINGS))
    for capture in public_captures():
        if capture.victim:
            counts = by_tshark(capture.path, capture.victim)
            packets = counts["top_sources"].total()
            (incident,) = surgewatch.detect(capture.path, protect=[capture.victim])
            points = (
                largest_difference(getattr(incident, n), counts[n], packets) for n in RANKINGS
            )
            row(
                capture.path.name,
                f"{capture.flows['tag'].sum() / packets:.0%}",
                f"{incident.sources:,}",
                f"{len(counts['top_sources']):,}",
                *(f"{100 * each:.1f}" for each in points),
            )


if __name__ == "__main__":
    main()
