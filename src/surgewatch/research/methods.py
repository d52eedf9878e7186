"""The methods that `compare` trains. Each takes a split and returns a scorer of rows."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.columns import PORTS
from surgewatch.research.dataset import Rows, Split
from surgewatch.research.encoding import Values
from surgewatch.research.scaling import fit_encoding, twins_of
from surgewatch.research.value_file import blocks_of
from surgewatch.training.hyperparameters import FEATURES, Hyperparameters, Recipe, resolve

COLUMNS = FEATURES["paper"]
"""Of the rows that a method is given."""
_SVM_ROWS = 10_000

Scorer = Callable[[Values], NDArray[Any]]


@dataclass(frozen=True)
class Method:
    """A classifier of single rows, or else our network with the `changes` to its settings."""

    title: str
    recipe: Recipe = "default"
    """Whose features and scaling it uses."""
    changes: Hyperparameters = field(default_factory=Hyperparameters)
    classifier: Callable[[int], Any] | None = None
    """From a seed, in scikit-learn's form. Without one, it is our network."""
    swaps_ports: bool = False
    """Ports are added if its recipe lacks them, and otherwise left out."""
    is_shuffled: bool = False
    most_rows: int | None = None
    own_encoder: Callable[[int], Any] | None = None
    """As for `train`."""

    def columns(self, present: Sequence[str], are_named: bool) -> list[str]:
        """Features that the user has named go to every method."""
        if are_named:
            return list(present)
        own = set(FEATURES[self.recipe]) ^ set(PORTS if self.swaps_ports else ())
        return [name for name in COLUMNS if name in own and name in present]

    def warm_up(self) -> None:
        """Imports take seconds, which are no part of a training."""
        if self.classifier:
            self.classifier(0)
        else:
            import_module("surgewatch.research.table_fitting")
            import_module("torch._dynamo")

    def fit(self, split: Split, columns: list[str], seed: int) -> Scorer:
        settings = resolve(self.recipe, self.changes)
        training, validation = (
            part if settings["keep_incomplete"] else part[part.is_complete]
            for part in (split.training, split.validation)
        )
        if self.classifier:
            return self._fit_classifier(self.classifier(seed), training, columns, settings, seed)
        from surgewatch.research.table_fitting import fit_table_model

        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder, "checkpoint")
            model, _ = fit_table_model(
                training,
                validation,
                columns,
                settings,
                seed,
                checkpoint,
                own_encoder=self.own_encoder,
            )
        used = [columns.index(name) for name in model.encoding.columns]
        return lambda values: model.probabilities(values[:, used])

    def _fit_classifier(
        self,
        classifier: Any,
        training: Rows,
        columns: list[str],
        settings: Hyperparameters,
        seed: int,
    ) -> Scorer:
        encoding = fit_encoding(training, twins_of(training), columns, settings)
        encoding = replace(encoding, periodic=())
        used = [columns.index(name) for name in encoding.columns]
        if self.most_rows:
            distinct = np.unique(training.fingerprints(), return_index=True)[1]
            training = training[np.random.default_rng(seed).permutation(distinct)[: self.most_rows]]

        def inputs(values: Values) -> NDArray[np.float64]:
            return encoding.encode(values[:, used]).astype(float)

        if isinstance(classifier, ScaledNaiveBayes):
            for _, values in blocks_of(training.values):
                classifier.scaler.partial_fit(inputs(values))
            for block, values in blocks_of(training.values):
                classifier.partial_fit(inputs(values), training.is_attack[block])
        else:
            classifier.fit(inputs(training.columns()), training.is_attack)
        if hasattr(classifier, "predict_proba"):
            return lambda values: classifier.predict_proba(inputs(values))[:, -1]
        return lambda values: (1 + np.tanh(classifier.decision_function(inputs(values)))) / 2


def _always_attack(seed: int) -> Any:
    from sklearn.dummy import DummyClassifier

    return DummyClassifier(strategy="constant", constant=1)


class ScaledNaiveBayes:
    """scikit-learn smooths by the largest variance, so one huge column would drown all others."""

    def __init__(self, seed: int) -> None:
        from sklearn.naive_bayes import GaussianNB
        from sklearn.preprocessing import StandardScaler

        self.scaler, self._classifier = StandardScaler(), GaussianNB()

    def partial_fit(self, inputs: NDArray[np.float64], is_attack: NDArray[np.bool_]) -> None:
        self._classifier.partial_fit(self.scaler.transform(inputs), is_attack, [False, True])

    def predict_proba(self, inputs: NDArray[np.float64]) -> Any:
        return self._classifier.predict_proba(self.scaler.transform(inputs))


def _svm(seed: int) -> Any:
    from sklearn.svm import SVC

    return SVC(C=10, class_weight="balanced")


def _forest(seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(random_state=seed)


def _boosted_trees(seed: int) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=300, learning_rate=0.05, reg_lambda=1, random_state=seed, n_jobs=1, verbose=-1
    )


METHODS = {
    "always-attack": Method("Always attack", classifier=_always_attack),
    "naive-bayes": Method("Naive Bayes", "paper", classifier=ScaledNaiveBayes),
    "svm": Method("SVM", classifier=_svm, most_rows=_SVM_ROWS),
    "random-forest": Method("Random forest", classifier=_forest),
    "lightgbm": Method("LightGBM", classifier=_boosted_trees),
    "lstm": Method("LSTM", changes={"encoder": "lstm", "positions": False}),
    "gru": Method("GRU", changes={"encoder": "gru", "positions": False}),
    "cnn-lstm": Method("CNN+LSTM", changes={"encoder": "cnn-lstm", "positions": False}),
    "transformer": Method("Transformer"),
    "paper": Method("The paper's Transformer", "paper"),
}
# Batches keep the number of rows in them, so that each window size learns from as many.
ABLATIONS = {
    "window-1": Method("Window of 1", changes={"window": 1, "batch_size": 512}),
    "window-10": Method("Window of 10", changes={"window": 10, "batch_size": 51}),
    "window-128": Method("Window of 128", changes={"window": 128, "batch_size": 4}),
    "shuffled": Method("Shuffled rows", is_shuffled=True),
    "no-positions": Method("No positions", changes={"positions": False}),
    "pooled": Method(
        "Mean pooling, window of 10", changes={"pooled": True, "window": 10, "batch_size": 51}
    ),
    "ports": Method("With ports", swaps_ports=True),
    "paper-window-1": Method("The paper's, window of 1", "paper", {"window": 1}),
    "paper-shuffled": Method("The paper's, shuffled rows", "paper", is_shuffled=True),
    "paper-no-ports": Method("The paper's, without ports", "paper", swaps_ports=True),
}
