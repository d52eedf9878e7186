import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgewatch import InputError
from surgewatch.core import model_file
from surgewatch.core.model_file import BUNDLED, open_model, seal
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.feature_table import FEATURE_NAMES
from surgewatch.research.table_model import TableModel

CONTENT = (BUNDLED / "table.onnx").read_bytes()


def bare_graph():
    graph = onnx.load_from_string(CONTENT)
    del graph.metadata_props[:]
    return graph.SerializeToString()


def test_a_model_is_one_valid_onnx_file_without_paths(model):
    onnx.checker.check_model(model)
    assert list(model.parent.iterdir()) == [model]
    for content in (model.read_bytes(), CONTENT):
        for path in (model.parents[1], Path(model_file.__file__).parents[1], "site-packages"):
            assert str(path).encode() not in content


@given(st.integers(0, len(CONTENT) - 1), st.integers(0, 7))
def test_any_flipped_bit_or_cut_is_refused(at, bit):
    flipped = bytearray(CONTENT)
    flipped[at] ^= 1 << bit
    for content in (bytes(flipped), CONTENT[:at]):
        with pytest.raises(InputError, match=r"^m: .*damaged"):
            open_model(content, "table", "m")


def test_foreign_models_are_refused():
    with pytest.raises(InputError, match="not a surgewatch model"):
        open_model(bare_graph(), "table", "m")
    with pytest.raises(InputError, match="this is a traffic model"):
        open_model(seal(bare_graph(), "traffic", {}), "table", "m")
    with pytest.raises(InputError, match="format 2 needs a newer surgewatch"):
        open_model(seal(bare_graph(), "table", {"format": 2}), "table", "m")


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("table", '"periodic": ["Init', '"periodic": ["Unit'),
        ("table", '"columns": ["', '"columns": ["x'),
        ("table", '"scale": [', '"scale": [1, '),
        ("table", '"window": 32', '"window": 320'),
        ("table", '"window": 32', '"window": 0'),
        ("table", '"pooled": false', '"pooled": 1'),
        ("table", '"dialects": [', '"dialects": [[], '),
        ("traffic", '"ordinary"', '"ordinarx"'),
        ("traffic", '"ordinary": [', '"ordinary": [1, '),
        ("traffic", '"features": [', '"features": [[], '),
    ],
)
def test_a_description_that_does_not_fit_the_graph_is_refused_at_once(tmp_path, kind, old, new):
    graph = onnx.load(BUNDLED / f"{kind}.onnx")
    description = graph.metadata_props[0].value
    del graph.metadata_props[:]
    changed = json.loads(description.replace(old, new, 1))
    (tmp_path / "m").write_bytes(seal(graph.SerializeToString(), kind, changed))
    with pytest.raises(InputError, match="description is faulty"):
        TableModel.load(tmp_path / "m") if kind == "table" else TrafficModel(
            tmp_path / "m", FEATURE_NAMES
        )


def test_onnx_runtime_starts_no_telemetry(isolated, tmp_path):
    """With it, an identifier of the device and a queue of events appear in the home folder."""
    code = "from surgewatch.core.model_file import *; read_model(BUNDLED / 'table.onnx', 'table')"
    call = [*isolated("--net"), "env", "-i", f"HOME={tmp_path}", sys.executable, "-c", code]
    subprocess.run(call, check=True)
    assert not list(tmp_path.iterdir())
