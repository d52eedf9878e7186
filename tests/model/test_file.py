from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgewatch import InputError
from surgewatch.model import file
from surgewatch.model.file import BUNDLED, open_model, seal

CONTENT = (BUNDLED / "table.onnx").read_bytes()


def bare_graph():
    graph = onnx.load_from_string(CONTENT)
    del graph.metadata_props[:]
    return graph.SerializeToString()


def test_a_model_is_one_valid_onnx_file_without_paths(model):
    onnx.checker.check_model(model)
    assert list(model.parent.iterdir()) == [model]
    for content in (model.read_bytes(), CONTENT):
        for path in (model.parents[1], Path(file.__file__).parent, "site-packages"):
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
