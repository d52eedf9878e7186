import numpy as np
import pytest

from surgewatch.detection.classifier import TrafficModel
from surgewatch.training.simulation.randomness import RandomSource
from surgewatch.training.simulation.scenarios import random_scenario
from surgewatch.training.traffic_examples import TrafficExamples, examples_of
from surgewatch.training.traffic_training import SETTINGS, train_traffic_model
from tests.traffic_builders import Traffic


def examples(seeds):
    return TrafficExamples.joined(
        [examples_of(RandomSource(s), [random_scenario(RandomSource(s)).flows], 6) for s in seeds]
    )


@pytest.mark.slow
def test_a_traffic_model_learns_from_scenarios(tmp_path):
    training, unseen = examples(range(700)), examples(range(700, 850))
    settings = SETTINGS | {"epochs": 2, "steps_per_epoch": 400}
    train_traffic_model(training, unseen, tmp_path / "m", ["simulation"], settings=settings)
    log_odds = TrafficModel(tmp_path / "m").log_odds(unseen.features.astype(np.float32))
    for label in (0, 1):
        assert np.mean((log_odds[:, 0] > 0)[unseen.labels[:, 0] == label] == label) > 0.75


def test_the_tag_reaches_no_feature():
    traffic = Traffic()
    traffic.web(0, 4, 100, 1)
    traffic.amplification(2, 4, 1000, 1, tag=1)
    flows = traffic.flows()
    relabelled = flows.copy()
    relabelled["tag"] *= 7
    first, second = (examples_of(RandomSource(0), [each], 50) for each in (flows, relabelled))
    assert first.labels[:, 0].any()
    np.testing.assert_array_equal(first.features, second.features)
