import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import surgewatch
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.notes import Reading
from surgewatch.research import comparing, methods
from surgewatch.research.comparison_result import Comparison, Run
from surgewatch.research.dataset import Rows
from surgewatch.research.metrics import Confusion
from surgewatch.research.protocols import trials
from tests.builders import QUICK, flow_table
from tests.pages import clipped_on_paper, drawn_charts


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    """Small networks, in this process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(comparing, "WORKERS", 1)
    for known in (methods.METHODS, methods.ABLATIONS):
        for name, method in known.items():
            monkeypatch.setitem(known, name, replace(method, changes=QUICK | method.changes))


def test_every_method_learns_and_the_report_draws(table, command, visit, tmp_path):
    options = "--protocol", "time", "--seeds", 1, "--report", tmp_path / "r.html", "--json"
    status, output, _ = command("compare", table, *options)
    summary = json.loads(output)["summary"]["time"]
    errors = {name: figures["balanced_error"]["mean"] for name, figures in summary.items()}
    assert (status, errors.pop("always-attack"), len(errors)) == (0, 0.5, 9)
    assert errors.pop("paper") <= 0.5  # two epochs of five batches teach it little
    assert max(errors.values()) < 0.05
    page = visit((tmp_path / "r.html").as_uri())
    assert not clipped_on_paper(page)
    assert drawn_charts(page) == [
        "benign_time",
        "attack_time",
        "roc_time",
        "calibration_time",
    ]


def test_ablations_end_in_plain_findings(table, command):
    names = ("transformer", "window-1", "shuffled", "no-positions", "pooled", "ports")
    options = [word for name in names for word in ("--method", name)]
    _, output, _ = command("compare", table, *options, "--protocol", "paper", "--seeds", 1)
    assert output.count("cannot be judged from one trial") == 3
    assert "With ports" in output


def test_an_interrupted_comparison_resumes(table, monkeypatch):
    run, started = comparing._run, []

    def counted(trial, name, *rest):
        started.append(name)
        if len(started) == 2:
            raise KeyboardInterrupt
        return run(trial, name, *rest)

    monkeypatch.setattr(comparing, "_run", counted)
    options = {"methods": ["naive-bayes", "svm", "always-attack"], "protocols": "paper", "seeds": 1}
    with pytest.raises(KeyboardInterrupt):
        surgewatch.compare(table, **options)
    assert len(surgewatch.compare(table, **options).runs) == 3
    assert started == ["naive-bayes", "svm", "svm", "always-attack"]


def test_blocks_of_time_keep_a_gap_and_their_share_of_rare_rows():
    position = np.arange(10_000, dtype=np.float32)
    rows = Rows.of(position[:, None], position >= 500)
    for trial in trials("time", rows, None, Labels(), range(5)):
        test, training = (part.values[:, 0] for part in (trial.split.test, trial.split.training))
        assert np.abs(test[:, None] - training).min() > 10
        assert (len(test), (test < 500).sum()) == (2000, 100)


def test_a_left_out_attack_is_tested_and_duplicates_are_counted():
    table = flow_table(600)
    label = pl.when(pl.int_range(600) > 300).then(pl.col("Label").replace("Syn", "UDP"))
    table = table.with_columns(label.otherwise("Label"))
    result = surgewatch.compare(
        table, test=table[:100], protocols=["leave-out"], methods="svm", seeds=1
    )
    assert [(t.case, t.test_attack, t.duplicates) for t in result.trials] == [
        ("Syn", 141, 0),
        ("UDP", 159, 0),
        ("", 40, 1),
    ]
    figures = result.runs[-1].figures()
    assert (figures["benign_recall"], figures["attack_recall"], figures["benign_f1"]) == (
        1,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("without", "finding"), [((9, 8), "helps"), ((1, 2), "hurts"), ((9, 1), "no consistent")]
)
def test_a_finding_needs_every_seed_to_agree(without, finding):
    runs = [
        Run(method, "paper", "", 0, Confusion(100, wrong, 100, 0), 1, 1, {}, [], {})
        for method, errors in (("transformer", (5, 5)), ("window-1", without))
        for wrong in errors
    ]
    (text,) = Comparison({}, [], runs, Reading()).findings("paper")
    assert finding in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["xgboost"]}, "there is no method 'xgboost'"),
        ({"protocols": ["other"]}, "give --test"),
        ({"protocols": ["leave-out"]}, "two attack types"),
        ({"seeds": 0}, "between 1 and"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(surgewatch.InputError, match=message):
        surgewatch.compare(table, **options)
