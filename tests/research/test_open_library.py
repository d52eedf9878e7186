import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

import surgewatch
from surgewatch.research.curves import Curves
from surgewatch.research.dataset import Rows, Split
from surgewatch.research.methods import METHODS
from surgewatch.research.readings import with_window_labels
from surgewatch.training.hyperparameters import resolve
from tests.builders import QUICK, flow_table

FEATURES = ["IN_BYTES", "in_pkts", "PROTOCOL"]


def netflow_table(rows=1200, signal=1):
    """In the columns of the NetFlow editions, sorted by label."""
    rng, is_attack = np.random.default_rng(0), np.arange(rows) >= rows // 2
    columns = {
        "IPV4_SRC_ADDR": "192.0.2.1",
        "PROTOCOL": rng.choice([6, 17], rows),
        "IN_BYTES": np.exp(rng.normal(6 + signal * is_attack, 1)),
        "IN_PKTS": rng.integers(1, 9, rows),
        "Label": "x",
        "Attack": np.where(is_attack, "DDoS", "Benign"),
    }
    return pl.DataFrame(columns)


def test_any_table_trains_by_its_features_and_the_other_columns_are_mentioned(tmp_path, command):
    table, model = tmp_path / "nf.csv", tmp_path / "m"
    netflow_table(signal=8).write_csv(table, separator=";", decimal_comma=True)
    done = surgewatch.train(table, model, features=FEATURES, label="attack", **QUICK)
    assert done.test.accuracy > 0.95
    assert done.test.reading.unused_columns == ["IPV4_SRC_ADDR", "Label"]
    status, printed, said = command("evaluate", table, "--model", model, "--label", "Attack")
    assert (status, "Area under ROC" in printed, "mismatch" in said) == (0, True, False)
    assert "not used: 'IPV4_SRC_ADDR', 'Label'" in said
    assert surgewatch.score(netflow_table(), model=model).collect().height == 1200
    assert "name its features" in command("train", table, "-o", model)[2]
    with pytest.raises(surgewatch.InputError, match="missing column 'OUT_BYTES'"):
        surgewatch.train(table, model, features=[*FEATURES, "OUT_BYTES"])


def test_a_table_that_is_sorted_by_label_does_not_flatter_the_test(tmp_path):
    """One row tells its class 69 times in 100 at best, and ten of a kind nearly always."""
    options = {"features": FEATURES, "label": "Attack", "recipe": "paper", "epochs": 3, "width": 16}
    plain = surgewatch.train(netflow_table(4000), tmp_path / "m", **options)
    leaked = surgewatch.train(netflow_table(4000), tmp_path / "m", row_order="label", **options)
    assert plain.windows is None
    assert max(plain.test.accuracy, leaked.test.accuracy) < 0.75 < 0.85 < leaked.windows.accuracy


@pytest.mark.parametrize(("label", "wanted"), [("majority", "0001100"), ("any", "0011110")])
def test_the_labels_of_windows(label, wanted):
    rows = Rows.of(np.zeros((7, 1), np.float32), np.array([0, 0, 1, 1, 0, 0, 0], bool))
    settings = resolve("paper", {"window": 3, "window_label": label})
    assert "".join(map(str, 1 * with_window_labels(rows, settings).is_attack)) == wanted


def test_one_huge_column_does_not_blind_naive_bayes():
    rng, is_attack = np.random.default_rng(0), np.arange(2000) % 2 == 1
    values = rng.normal(size=(2000, 2)) + np.outer(is_attack, [6, 0])
    values[is_attack, 1] = np.where(rng.random(1000) < 0.5, 1e9, 0)
    rows = Rows.of(values.astype(np.float32), is_attack)
    score = METHODS["naive-bayes"].fit(Split(rows, rows[:0], rows), ["a", "b"], 0)
    assert np.mean((score(rows.values) >= 0.5) == is_attack) > 0.95


def test_the_areas_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random(5000) < 0.2
    chances = (1 / (1 + np.exp(-rng.normal(3 * truth, 2) * 4))).astype(np.float32)
    areas = Curves().add(truth[:99], chances[:99]).add(truth[99:], chances[99:]).areas()
    wanted = roc_auc_score(truth, chances), average_precision_score(truth, chances)
    assert tuple(areas.values()) == pytest.approx(wanted, abs=2e-4)
    assert Curves().add(truth[truth], chances[truth]).areas()["roc_auc"] is None


def test_frames_of_each_kind_give_what_the_file_gives(table):
    def probabilities(given):
        return surgewatch.score(given).collect()["attack_probability"].to_list()

    wanted = probabilities(table)
    for frame in (pd.read_csv(table), pd.read_csv(table).convert_dtypes(), pl.scan_csv(table)):
        assert probabilities(frame) == pytest.approx(wanted, abs=1e-5)
        assert surgewatch.evaluate(frame).frame().equals(surgewatch.evaluate(table).frame())
    detection = surgewatch.detect(pd.read_csv(table))
    assert list(detection) == list(surgewatch.detect(table))
    assert detection.survey.packets


def test_the_threshold_moves_along_the_curve(table):
    curve = surgewatch.evaluate(table).curves.frame()
    threshold, false_alarms, recall, _ = curve.row(curve.height // 2)
    moved = surgewatch.evaluate(table, threshold=threshold)
    assert (1 - moved.benign.recall, moved.attack.recall) == pytest.approx((false_alarms, recall))
    scores = surgewatch.score(table, threshold=threshold).collect()
    assert scores["prediction"].sum() == moved.tp + moved.fp


def test_the_module_gives_the_scores_and_its_attention_is_what_it_uses():
    frame, opened = flow_table(64), surgewatch.open_model()
    windows = opened.windows(frame)
    chances = opened.module(windows).softmax(-1)[..., 1].flatten().tolist()
    wanted = surgewatch.score(frame).collect()["attack_probability"].to_list()
    assert chances[:32] == pytest.approx(wanted[:32], abs=1e-4)
    weights, layer = opened.attention(frame), opened.module.encoder[0].attention
    assert weights.shape == (len(windows), 2, 2, 32, 32)
    hidden = torch.randn(1, 32, opened.module.shape.width)
    attended = layer.weights(hidden) @ layer._projected(hidden)[2]
    torch.testing.assert_close(layer.output(attended.transpose(1, 2).flatten(2)), layer(hidden))


def own_encoder(width):
    return torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Tanh())


def test_an_encoder_of_ones_own_trains_scores_and_opens(table, tmp_path):
    done = surgewatch.train(table, tmp_path / "m", own_encoder=own_encoder, **QUICK)
    assert done.test.accuracy > 0.9
    assert (
        (done.scores["attack_probability"] >= 0.5) & done.scores["is_attack"]
    ).sum() == done.test.tp
    assert surgewatch.evaluate(table, model=tmp_path / "m").encoder == "own"
    opened = surgewatch.open_model(tmp_path / "m", own_encoder=own_encoder)
    assert isinstance(opened.module.encoder[1], torch.nn.Tanh)
    with pytest.raises(surgewatch.InputError, match="such a model needs it"):
        surgewatch.open_model(tmp_path / "m")


def test_a_method_of_ones_own_is_compared():
    own = surgewatch.Method("Logistic", classifier=lambda seed: LogisticRegression())
    comparison = surgewatch.compare(
        netflow_table(signal=3),
        features=FEATURES,
        label="Attack",
        methods=["always-attack", own],
        protocols="paper",
        seeds=1,
    )
    areas = dict(comparison.frame().select("method", "roc_auc").rows())
    assert areas == {"always-attack": 0.5, "Logistic": pytest.approx(0.98, abs=0.02)}


def test_the_version_is_that_of_the_citation_file(request):
    citation = (request.config.rootpath / "CITATION.cff").read_text()
    assert f"version: {surgewatch.__version__}\n" in citation


def test_a_table_without_times_is_mixed_into_one_that_has_them(tmp_path):
    benign, attack = netflow_table(4000).partition_by("Attack")
    times = pl.datetime(2027, 1, 31, 13) + pl.duration(milliseconds=pl.int_range(2000))
    benign.with_columns(Timestamp=times).write_csv(tmp_path / "a.csv")
    attack.write_csv(tmp_path / "b.csv")
    options = {"features": FEATURES, "label": "Attack", "recipe": "paper", "epochs": 3, "width": 16}
    done = surgewatch.train([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "m", **options)
    assert done.test.accuracy < 0.75
    sorted_rows = surgewatch.evaluate(netflow_table(), model=tmp_path / "m", label="Attack")
    assert "sorted by class" in sorted_rows.reading.remarks[-1]


def odd_frame(rows=400):
    rng, is_attack = np.random.default_rng(0), np.arange(rows) % 2
    columns = {
        "y": is_attack,
        0: rng.normal(5 * is_attack),
        "lasted": pd.to_timedelta(rng.random(rows), "s"),
        "seen": pd.Series(rng.choice([True, False, None], rows), dtype=object),
        "answers": np.where(is_attack, np.nan, rng.random(rows)),
        "bytes back": np.where(is_attack, np.nan, rng.random(rows)),
        "service": pd.Categorical(rng.choice(["dns", "http"], rows)),
    }
    return pd.DataFrame(columns)


def test_a_frame_loses_no_row_to_its_gaps_and_no_feature_to_its_type(tmp_path):
    frame, model = odd_frame(), tmp_path / "m"
    features = list(frame.columns[1:-1])
    done = surgewatch.train(frame, model, features=features, label="y", attack_labels=[1], **QUICK)
    assert surgewatch.open_model(model).features == list(map(str, features))
    assert surgewatch.score(frame, model=model).collect().height == 400
    assert done.scores["is_attack"].to_list() == [bool(frame["y"][n]) for n in done.scores["row"]]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"features": [0, "lasted", "service"]}, "column 'service': '.*' is not a number"),
        ({"features": [0, "y"]}, "both the label and a feature"),
        ({"features": [0, "file"]}, "needs another name"),
        ({"features": [0], "own_encoder": torch.nn.RMSNorm}, "cannot be saved as ONNX"),
    ],
)
def test_what_cannot_be_learned_from_is_named(tmp_path, options, said):
    with pytest.raises(surgewatch.InputError, match=said):
        surgewatch.train(odd_frame(), tmp_path / "m", label="y", **QUICK, **options)


def test_pytorchs_own_transformer_scores_a_table_shorter_than_its_window(table, tmp_path):
    def encoder(width):
        return torch.nn.TransformerEncoderLayer(width, 2, 32, batch_first=True)

    surgewatch.train(table, tmp_path / "m", own_encoder=encoder, **QUICK)
    assert surgewatch.score(flow_table(7), model=tmp_path / "m").collect().height == 7
