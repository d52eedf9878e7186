"""What a training job returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import polars as pl

from surgewatch.research.metrics import Confusion, Evaluation
from surgewatch.training.hyperparameters import Epoch


@dataclass(frozen=True)
class Training:
    recipe: str
    seed: int
    settings: Mapping[str, object]
    training_rows: int
    history: list[Epoch]
    kept_epoch: int
    seconds: float
    test: Evaluation
    unseen: Confusion
    """The test rows whose features match no training or validation row."""
    naive_bayes: Confusion | None
    """With the paper's recipe only."""
    windows: Confusion | None
    """The test's windows as the settings cut and label them, if they are not simply its rows."""
    scores: pl.DataFrame = field(repr=False, compare=False)
    """For each test row: its `row` among those that `score` gives, counted from 0, its `label`,
    `is_attack`, `attack_probability`, and whether it is `unseen`."""

    def as_dict(self) -> dict[str, object]:
        return {
            **self.test.as_dict(),
            "unseen": self.unseen.as_dict(),
            "naive_bayes": self.naive_bayes.as_dict() if self.naive_bayes else None,
            "windows": self.windows.as_dict() if self.windows else None,
            "recipe": self.recipe,
            "seed": self.seed,
            "settings": self.settings,
            "training_rows": self.training_rows,
            "history": [asdict(epoch) for epoch in self.history],
            "kept_epoch": self.kept_epoch,
            "seconds": self.seconds,
        }
