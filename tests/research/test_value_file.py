import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgewatch
from surgewatch.inputs.tables import csv_batches
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research import table_samplers, value_file
from tests.builders import QUICK, flow_table


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        monkeypatch.setattr(value_file, "IN_MEMORY_BYTES", 1000)
        monkeypatch.setattr(value_file, "BLOCK_ROWS", 50)
        monkeypatch.setattr(table_samplers, "_MOST_ENCODED_ROWS", 0)
        monkeypatch.setattr(csv_batches, "CHUNK_BYTES", 20_000)

    return shrink


@given(st.lists(st.integers(0, 9999) | st.integers(4090, 4100)))
def test_any_rows_come_back_in_the_order_asked(tmp_path, places):
    values = np.arange(30_000, dtype=np.float32).reshape(-1, 3)
    with value_file.value_file(tmp_path, 3, 0) as file:
        file.append(np.asfortranarray(values[:7000]))
        file.append(values[7000:])
        np.testing.assert_array_equal(file.read(np.array(places, np.uint16)), values[places])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_training_from_disk_gives_the_same_model(table, tmp_path, little_memory, caplog, recipe):
    def trained():
        result = surgewatch.train(table, tmp_path / "m", recipe=recipe, **QUICK)
        scores = surgewatch.score(table, model=tmp_path / "m").collect()["attack_probability"]
        return (result.test.tp, result.test.tn, result.unseen, result.naive_bayes), scores

    figures, scores = trained()
    little_memory()
    with caplog.at_level("INFO"):
        figures_from_disk, scores_from_disk = trained()
    assert figures_from_disk == figures
    np.testing.assert_allclose(scores_from_disk, scores, atol=1e-3)
    assert "about 601 rows need" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_too_little_disk_is_refused_beforehand(table, tmp_path, little_memory, monkeypatch):
    little_memory()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2000))
    with pytest.raises(surgewatch.InputError, match=r"need \d+ kB of disk in .* has 2 kB free"):
        surgewatch.train(table, tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("packing", ["uncompressed", "gzip", "zstd", "parquet"])
def test_rows_are_estimated_from_the_start_of_a_file(tmp_path, packing):
    frame, path = flow_table(30_000), tmp_path / "t"
    if packing == "parquet":
        frame.write_parquet(path)
    else:
        frame.write_csv(path, compression=packing, check_extension=False)
    assert Tables(path, ()).estimated_rows() == pytest.approx(30_000, rel=0.1)
