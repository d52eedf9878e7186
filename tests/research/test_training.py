import numpy as np
import polars as pl
import pytest

import surgewatch
from surgewatch import InputError
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import load_rows, split_rows
from surgewatch.research.table_model import TableModel
from surgewatch.training.hyperparameters import FEATURES
from tests.builders import QUICK, flow_table


def rows_of(*paths, time_format=None):
    tables = Tables(paths, [])
    return load_rows(tables, ["Source Port"], Labels(), time_format), tables.reading


def test_it_learns_the_classes(table, tmp_path):
    result = surgewatch.train(table, tmp_path / "m", **QUICK)
    assert (result.test.tp, result.test.fp, result.test.tn, result.test.fn) == (60, 0, 60, 0)
    assert result.unseen.tp == 60


def test_the_papers_features_and_scaling(tmp_path):
    frame = flow_table(400)
    frame[3, "Flow Bytes/s"] = float("inf")
    frame.write_csv(tmp_path / "t.csv")
    settings = QUICK | {"test_share": 0, "validation_share": 0, "patience": 0}
    result = surgewatch.train(tmp_path / "t.csv", tmp_path / "m", recipe="paper", **settings)
    assert result.training_rows == 399
    assert result.test.reading.skipped == {"a missing or infinite value": 1}
    encoding = TableModel.load(tmp_path / "m").encoding
    assert encoding.width == len(FEATURES["paper"]) == 77
    benign = frame.filter(pl.col("Flow Bytes/s").is_finite(), Label="BENIGN")["Flow Duration"]
    at = encoding.columns.index("Flow Duration")
    assert (encoding.mean[at], encoding.scale[at]) == pytest.approx(
        (benign.mean(), benign.std(ddof=0))
    )
    assert encoding.scale[encoding.columns.index("FIN Flag Count")] == 1


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    noise = flow_table(400).with_columns(pl.col("Label").shuffle(seed=1))
    noise.write_csv(tmp_path / "t.csv")
    result = surgewatch.train(tmp_path / "t.csv", tmp_path / "all", recipe="paper")
    assert result.naive_bayes.tp + result.naive_bayes.fn == 40
    losses = [epoch.validation_loss for epoch in result.history]
    assert result.kept_epoch == np.argmin(losses) + 1 == len(losses) - 3
    surgewatch.train(tmp_path / "t.csv", tmp_path / "few", recipe="paper", epochs=result.kept_epoch)
    scores = [surgewatch.score(tmp_path / "t.csv", model=tmp_path / n) for n in ("all", "few")]
    assert scores[0].collect().equals(scores[1].collect())


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_seed_repeats_and_an_interrupted_run_resumes(table, tmp_path, recipe):
    def trained(name, **options):
        surgewatch.train(table, tmp_path / name, recipe=recipe, **QUICK, **options)
        return (tmp_path / name).read_bytes()

    def interrupt(done, total):
        if done > total * 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained("resumed", progress=interrupt)
    assert not (tmp_path / "resumed").exists()
    shares = []
    resumed = trained("resumed", progress=lambda done, total: shares.append(done / total))
    assert min(shares) > 0.5
    assert resumed == trained("whole") != trained("other", seed=1)
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_damaged_checkpoint_starts_anew(table, tmp_path, caplog):
    (tmp_path / "m.checkpoint").write_bytes(b"junk")
    assert len(surgewatch.train(table, tmp_path / "m", **QUICK).history) == 2
    assert "starts anew" in caplog.text


def test_the_split_is_by_label_and_keeps_time_order(tmp_path):
    frame = flow_table(1000).with_columns(pl.int_range(1000).alias("Source Port"))
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    shuffled.head(500).write_csv(tmp_path / "a.csv")
    shuffled.tail(500).write_csv(tmp_path / "b.csv")
    parts = vars(split_rows(rows_of(tmp_path)[0], 0, 0.2, 0.1)).values()
    assert [(len(part), part.is_attack.sum()) for part in parts] == [
        (720, 360),
        (80, 40),
        (200, 100),
    ]
    order = [part.values[:, 0] for part in parts]
    assert all(np.all(np.diff(ports) > 0) for ports in order)
    assert sorted(np.concatenate(order)) == list(range(1000))


def test_unclear_times_keep_file_order_until_a_format_settles_them(tmp_path):
    times = ["02/01/2027 11:00:00", "01/02/2027 10:00:00", "02/01/2027 09:00:00"]
    frame = flow_table(3).with_columns(
        pl.Series("Source Port", [0, 1, 2]), Timestamp=pl.Series(times)
    )
    frame.write_csv(tmp_path / "t.csv")
    rows, reading = rows_of(tmp_path)
    assert rows.values[:, 0].tolist() == [0, 1, 2]
    assert "--time-format" in reading.remarks[0]
    rows, _ = rows_of(tmp_path, time_format="%d/%m/%Y %H:%M:%S")
    assert rows.values[:, 0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (20, {}, "needs both classes"),
        (80, {"width": 50, "heads": 4}, "multiple of heads"),
        (80, {"epochs": 0}, "epochs must lie between"),
        (80, {"widht": 8}, "no setting 'widht'"),
        (80, {"drop_feature": ["Colour"]}, "cannot drop 'Colour'"),
    ],
)
def test_refusals(tmp_path, rows, options, message):
    flow_table(rows).write_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match=message):
        surgewatch.train(tmp_path / "t.csv", tmp_path / "m", **options)


def test_too_many_rows_are_thinned_in_even_stretches_and_keep_a_rare_label(tmp_path):
    number = pl.int_range(pl.len())
    label = pl.when(number.is_between(300, 399)).then(pl.lit("WebDDoS")).otherwise("Label")
    table = flow_table(30_000).with_columns(number.alias("Source Port"), label.alias("Label"))
    table.drop("Timestamp").write_csv(tmp_path / "flows.csv")
    tables = Tables(tmp_path / "flows.csv", ["Source Port", "Label"])
    taken = load_rows(tables, ["Source Port"], Labels(), None, most=10_240).columns()[:, 0]
    assert taken[256:356].tolist() == list(range(300, 400))
    stretches = np.delete(taken, slice(256, 356)).reshape(40, 256)
    assert (np.diff(stretches) == 1).all()
    assert set(np.diff(stretches[:, 0])) == {762, 763}
    assert (taken[0], taken[-1]) == (0, 29_999)
    assert any("10,340 of the 30,000 rows" in each for each in tables.reading.remarks)
