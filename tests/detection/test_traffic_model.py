import numpy as np
import onnx
import pytest

from surgewatch import InputError
from surgewatch.core.model_file import seal
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.feature_table import FEATURE_NAMES
from surgewatch.detection.features import POSITIONS
from tests.traffic_builders import MODEL


def test_a_model_gets_its_own_features_when_there_are_more():
    windows = np.random.default_rng(0).random((3, POSITIONS, len(FEATURE_NAMES) + 1), np.float32)
    older = TrafficModel(None, ["added later", *FEATURE_NAMES])
    assert np.array_equal(older.log_odds(windows), MODEL.log_odds(windows[..., 1:].copy()))
    assert np.array_equal(older.ordinary[1:], MODEL.ordinary)


def test_a_model_from_simulation_alone_says_so(tmp_path, caplog):
    TrafficModel()
    assert not caplog.text
    description = MODEL.file.description | {"provenance": {"sources": ["simulation"]}}
    graph = onnx.load_from_string(MODEL.file.content)
    del graph.metadata_props[:]
    (tmp_path / "m").write_bytes(seal(graph.SerializeToString(), "traffic", description))
    TrafficModel(tmp_path / "m")
    assert "trained on simulation alone" in caplog.text


def test_a_model_that_needs_an_unknown_feature_is_refused():
    with pytest.raises(InputError, match="needs other features"):
        TrafficModel(None, FEATURE_NAMES[1:])
