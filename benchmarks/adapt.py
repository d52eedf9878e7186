"""What adapting gains, and what it costs: python -m benchmarks.adapt"""

import surgewatch
from benchmarks.common import SURGEWATCH, WORK, heading, row, run
from tests.own_service import meters
from training.corpus import field_captures, public_captures


def service() -> None:
    first, rest, flooded, model = (
        WORK / name for name in ("first.pcap", "rest.pcap", "flooded.pcap", "own.onnx")
    )
    first.write_bytes(meters(0, 60))
    rest.write_bytes(meters(60, 600))
    flooded.write_bytes(meters(600, 660, flood=(630, 640)))
    adapting = run(SURGEWATCH, "adapt", "--benign", first, "-o", model)
    print(adapting.output, f"Adapting took {adapting.seconds:.0f} s.")
    captures = public_captures() + field_captures()
    heading(
        "Model",
        "Incidents in the other 9 minutes",
        "Flood on the service",
        "Real attacks caught and named, of 46",
        "False in 179",
    )
    for name, path in (("bundled", None), ("adapted", model)):
        found = {c: list(surgewatch.detect(c.path, model=path)) for c in captures}
        flood = [
            (each.vectors[0].name.value, each.packets, str(each.start)[11:19])
            for each in surgewatch.detect(flooded, model=path)
        ]
        row(
            name,
            len(list(surgewatch.detect(rest, model=path))),
            flood,
            sum(
                any(i.target == c.victim and i.vectors[0].name in c.vectors for i in found[c])
                for c in captures
            ),
            sum(len(found[c]) for c in captures if not c.victim),
        )


if __name__ == "__main__":
    service()
