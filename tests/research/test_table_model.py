import numpy as np
import polars as pl
import pytest
import torch

import surgewatch
from surgewatch.research.encoding import values_of
from surgewatch.research.table_model import TableModel
from surgewatch.training.export import to_network
from tests.builders import flow_table, read


def scored(model, frames):
    return np.concatenate([probabilities for _, probabilities in model.score([frames])])


@pytest.mark.parametrize("rows", [1, 9, 10, 32, 33, 100])
@pytest.mark.parametrize("batch", [1, 7, 32, 1000])
def test_every_row_gets_a_verdict_however_it_is_batched(model, table, rows, batch):
    loaded, frame = TableModel.load(model), read(table)[0].head(rows)
    whole = loaded.probabilities(values_of(frame, loaded.encoding.columns))
    assert len(whole) == rows
    np.testing.assert_allclose(scored(loaded, frame.iter_slices(batch)), whole, atol=1e-6)


@pytest.mark.parametrize("value", [float("inf"), float("-inf"), float("nan"), None, 3e38])
def test_extreme_values_get_a_probability(model, table, value):
    frame = read(table)[0].with_columns(pl.lit(value, pl.Float32).alias("Flow Bytes/s"))
    probabilities = scored(TableModel.load(model), [frame])
    assert np.all((probabilities >= 0) & (probabilities <= 1))


def largest_gap_to_pytorch(model, frame):
    inputs = model.encoding.encode(values_of(frame, model.encoding.columns))
    windows = inputs[: len(inputs) // model.window * model.window]
    windows = windows.reshape(-1, model.window, inputs.shape[1])
    with torch.no_grad():
        expected = to_network(model.file)(torch.tensor(windows)).softmax(-1)[..., 1]
    return np.abs(model.file.run(windows) - expected.numpy()).max()


def test_onnx_agrees_with_pytorch(model, table):
    assert largest_gap_to_pytorch(TableModel.load(model), read(table)[0]) < 1e-4


def test_the_bundled_model_agrees_with_pytorch_on_real_rows(data):
    frame, _ = read(data / "tables/cic-ddos2019/01-12")
    gap = largest_gap_to_pytorch(TableModel.load(), frame)
    print(f"largest difference: {gap:.1e}")
    assert gap < 1e-4


def test_ethernet_padding_changes_nothing():
    model = TableModel.load()
    lengths = [name for name in model.encoding.columns if "Length" in name or "Size" in name]
    bare = flow_table(5).with_columns(pl.lit(0).alias(n) for n in [*lengths, "Flow Bytes/s"])
    padded = bare.with_columns(pl.lit(6).alias(n) for n in [*lengths, "Flow Bytes/s"])
    inputs = [model.encoding.encode(values_of(f, model.encoding.columns)) for f in (bare, padded)]
    np.testing.assert_array_equal(*inputs)


def test_the_bundled_model_holds_on_the_other_day(data):
    result = surgewatch.evaluate(data / "tables/cic-ddos2019/03-11")
    assert result.benign.recall > 0.98
    assert result.attack.recall > 0.995
    assert result.reading.remarks == []


def test_a_lone_benign_flow_in_a_flood_is_judged_on_its_own(data):
    model = TableModel.load()
    frame, _ = read(data / "tables/cic-ddos2019-cleaned/01-12/UDP.parquet")
    rows = values_of(frame, model.encoding.columns)
    benign = (frame["Label"] == "Benign").to_numpy()
    mixed = rows[~benign][:10_000]
    mixed[::50] = rows[benign][:200]
    assert (model.probabilities(mixed)[::50] < 0.5).mean() > 0.95


def test_another_meter_is_never_silent(data, model, caplog):
    surgewatch.score(data / "tables/other/ids2017-friday-head.csv", model=model).collect()
    assert "Meter mismatch" in caplog.text
    assert "cic2017" in caplog.text


@pytest.mark.parametrize("name", ["ids2017-friday-ddos-sample", "ids2018-loic-udp"])
def test_the_bundled_model_knows_other_meters(data, name, caplog):
    """It has learned from most of these rows, so this is no measure of its accuracy."""
    result = surgewatch.evaluate(data / f"tables/other/{name}.csv")
    assert min(result.attack.recall, result.benign.recall) > 0.98
    assert "mismatch" not in caplog.text
