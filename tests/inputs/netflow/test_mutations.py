from datetime import datetime

import numpy as np

from surgewatch.inputs.netflow.frames import records_frame
from tests.export_builders import (
    batch_of,
    datagrams_of,
    flows_from,
    made_up_sessions,
    new_collector,
    sessions,
)
from tests.packet_builders import START


def test_mutated_datagrams_stay_in_bounds():
    for originals in made_up_sessions():
        assert len(new_collector().decode(batch_of(*originals)).records) >= 2
    assert flows_in_mutants(made_up_sessions()) > 2000


def test_mutated_datagrams_of_real_routers_stay_in_bounds(data):
    real = [
        [d for path in paths for d in datagrams_of(path)][:4] for paths in sessions(data).values()
    ]
    assert flows_in_mutants(real) > 10_000


def flows_in_mutants(datagrams_by_exporter):
    rng, decoded_any = np.random.default_rng(0), 0
    for originals in datagrams_by_exporter:
        collector = new_collector()
        for _ in range(120):
            mutants = [np.frombuffer(each, np.uint8).copy() for each in originals]
            mutant = mutants[rng.integers(len(mutants))]
            places = (rng.random(rng.integers(1, 12)) ** 2 * len(mutant)).astype(int)
            mutant[places] = rng.choice([0, 1, 255, *rng.integers(256, size=3)], len(places))
            for each in mutants:  # alone in its buffer, so that a read past its end is caught
                size = len(each) if rng.random() < 0.8 else rng.integers(len(each))
                decoded = collector.decode(batch_of(each[:size].tobytes()))
                flows = flows_from(decoded)
                decoded_any += len(flows)
                assert (flows["packets"] >= 1).all()
                assert (flows["end_ns"] >= (START - 7201) * 10**9).all()
                assert (flows["end_ns"] <= (START + 1) * 10**9).all()
        assert all(row["start"] > datetime(1600, 1, 1) for row in records_frame(decoded).to_dicts())
    return decoded_any
