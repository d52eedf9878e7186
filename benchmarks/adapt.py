"""What adapting gains, and what it costs: python -m benchmarks.adapt [service|tables]"""

import sys

import numpy as np
import polars as pl

import surgewatch
from benchmarks.common import DATA, SURGEWATCH, WORK, heading, row, run
from surgewatch.core.columns import LABEL
from surgewatch.inputs.tables.labels import Kind, Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.encoding import values_of
from surgewatch.research.methods import METHODS
from surgewatch.research.table_model import THRESHOLD, TableModel
from tests.own_service import meters
from training.corpus import field_captures, public_captures

_LABELLED = 100
_DATA_SETS = {
    "CIC-IDS2017": ["ids2017-friday-ddos-sample.csv"],
    "CIC-IDS2017, corrected": [
        f"ids2017-corrected-{part}.csv" for part in ("benign", "ddos", "dos-hulk", "dos-slowloris")
    ],
    "CSE-CIC-IDS2018": ["ids2018-loic-udp.csv", "ids2018-sample.csv"],
}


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


def tables() -> None:
    """Each data set is shuffled, so that no neighbour gives a row's class away."""
    base = TableModel.load()
    columns = base.encoding.required
    heading(
        "Data set", "Other flows", "Errors before", "Adapted, by seed", "LightGBM on the same 100"
    )
    for name, files in _DATA_SETS.items():
        source = Tables([DATA / "tables/other" / file for file in files], [*columns, LABEL])
        frame = pl.concat(
            batch.select(*columns, LABEL) for table in source for batch in table.batches
        )
        kinds = (labels := Labels()).kinds(labels.encode(frame[LABEL], name))
        frame = frame.with_columns(attack=kinds == Kind.ATTACK).filter(kinds != Kind.LEFT_OUT)
        errors = []
        for seed in range(3):
            shuffled = frame.sample(fraction=1, shuffle=True, seed=seed)
            given, others = shuffled[:_LABELLED], shuffled[_LABELLED:]
            given.drop("attack").write_parquet(WORK / "given.parquet")
            try:
                surgewatch.adapt(WORK / "adapted.onnx", benign=WORK / "given.parquet")
            except surgewatch.InputError as refusal:
                print(refusal)
                continue
            trees = METHODS["lightgbm"].classifier(0).set_params(min_child_samples=2)
            trees.fit(np.nan_to_num(values_of(given, columns)), given["attack"].to_numpy())
            values, adapted = values_of(others, columns), TableModel.load(WORK / "adapted.onnx")
            inputs = values_of(others, base.encoding.columns)
            chances = (
                base.probabilities(inputs),
                adapted.probabilities(inputs),
                trees.booster_.predict(np.nan_to_num(values)),
            )
            errors.append(
                [
                    int(((each >= THRESHOLD) != others["attack"].to_numpy()).sum())
                    for each in chances
                ]
            )
        row(
            name,
            f"{frame.height - _LABELLED:,}",
            *(", ".join(map(str, each)) for each in zip(*errors, strict=True)),
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("service", "tables"):
        {"service": service, "tables": tables}[part]()
