"""Every size and training setting, and the two recipes that fill them in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from surgewatch.core import columns
from surgewatch.core.errors import InputError
from surgewatch.core.wording import listed

UNLABELLED = -100
"""PyTorch's loss passes over this label."""
REHEARSAL_FAMILY = 5
"""Of the simulator's seeds. No bundled model was trained or tested on it."""

Recipe = Literal["default", "paper"]
RowOrder = Literal["time", "file", "label"]
WindowLabel = Literal["last", "majority", "any"]
Encoder = Literal["transformer", "lstm", "gru", "cnn-lstm"]


class Hyperparameters(TypedDict, total=False):
    """Settings that replace those of a recipe.

    Attributes:
        window: Rows in a window.
        width: Size of the embedding.
        layers: Encoder layers.
        heads: Attention heads.
        feed_forward: Size of the feed-forward layer.
        dropout: Dropout inside the encoder.
        norm_first: Normalise before each sublayer instead of after it.
        pooled: One verdict for a window, by mean pooling, instead of one for each position.
        row_order: How rows line up in windows. "time" shuffles those whose times do not tell their
            order, "file" leaves those as they stand, and "label" sorts by label, which leaks it.
        window_label: A pooled window is attack if its last row, most of its rows, or any row is.
        stride: Rows from one sliding window to the next.
        positions: Add the position signal to each row.
        encoder: The Transformer, or one of the sequence models of the paper's Table 1.
        compress: Ignore Ethernet padding and take arcsinh before scaling; scale by both classes.
        periodic: Give TCP windows, lengths and times as sines and cosines too.
        drop_feature: A column to leave out; repeat for more.
        keep_incomplete: Train and test on rows with a missing or infinite value too.
        mixed_windows: Draw class-balanced, mixed windows instead of sliding over all rows.
        steps_per_epoch: Batches in an epoch of mixed windows.
        batch_size: Windows in a batch.
        epochs: Most epochs to train.
        patience: Stop after this many epochs without a lower validation loss and keep the best
            weights; 0 trains to the end and keeps the last.
        learning_rate: Adam's step size.
        anneal: Warm the learning rate up, lower it to zero, and clip gradients.
        weight_decay: Decoupled weight decay.
        input_noise: Standard deviation of the noise added to inputs.
        input_dropout: Mean share of inputs hidden.
        label_smoothing: Doubt in the labels.
        test_share: Share of each label's rows held out as the test; 0 trains on all.
        validation_share: Share of the remaining rows held out for validation.
    """

    window: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    dropout: float
    norm_first: bool
    pooled: bool
    row_order: RowOrder
    window_label: WindowLabel
    stride: int
    positions: bool
    encoder: Encoder
    compress: bool
    periodic: bool
    drop_feature: list[str]
    keep_incomplete: bool
    mixed_windows: bool
    steps_per_epoch: int
    batch_size: int
    epochs: int
    patience: int
    learning_rate: float
    anneal: bool
    weight_decay: float
    input_noise: float
    input_dropout: float
    label_smoothing: float
    test_share: float
    validation_share: float


RECIPES: dict[str, Hyperparameters] = {
    "paper": Hyperparameters(
        window=10,
        width=128,
        layers=2,
        heads=4,
        feed_forward=256,
        dropout=0.0,
        norm_first=False,
        pooled=True,
        row_order="time",
        window_label="last",
        stride=1,
        positions=True,
        encoder="transformer",
        compress=False,
        periodic=False,
        drop_feature=[],
        keep_incomplete=False,
        mixed_windows=False,
        steps_per_epoch=200,
        batch_size=128,
        epochs=20,
        patience=3,
        learning_rate=1e-3,
        anneal=False,
        weight_decay=0.0,
        input_noise=0.0,
        input_dropout=0.0,
        label_smoothing=0.0,
        test_share=0.2,
        validation_share=0.1,
    ),
    "default": Hyperparameters(
        window=32,
        width=32,
        layers=2,
        heads=2,
        feed_forward=64,
        dropout=0.0,
        norm_first=True,
        pooled=False,
        row_order="time",
        window_label="last",
        stride=1,
        positions=True,
        encoder="transformer",
        compress=True,
        periodic=True,
        drop_feature=[],
        keep_incomplete=True,
        mixed_windows=True,
        steps_per_epoch=250,
        batch_size=16,
        epochs=10,
        patience=0,
        learning_rate=8e-3,
        anneal=True,
        weight_decay=0.05,
        input_noise=0.2,
        input_dropout=0.02,
        label_smoothing=0.01,
        test_share=0.2,
        validation_share=0.02,
    ),
}

_PAPER_FEATURES = tuple(name for name in columns.NUMBERS if name != "act_data_pkt_fwd")
# Accidents of a data set: the lab's ports, and UDP header lengths read from stale memory.
_SHORTCUTS = (*columns.PORTS, "Fwd Header Length", "Bwd Header Length", "min_seg_size_forward")
_COPIES = ("Avg Fwd Segment Size", "Avg Bwd Segment Size", "Packet Length Variance")
FEATURES = {
    "paper": _PAPER_FEATURES,
    "default": tuple(
        name
        for name in _PAPER_FEATURES
        if name not in (*_SHORTCUTS, *_COPIES) and not name.startswith("Subflow")
    ),
}
PERIODIC_FEATURES = (
    "Init_Win_bytes_forward",
    "Init_Win_bytes_backward",
    "Fwd Packet Length Max",
    "Fwd Packet Length Min",
    "Bwd Packet Length Max",
    "Total Length of Fwd Packets",
    "Flow Duration",
    "Flow IAT Min",
    "Fwd IAT Min",
)
FREQUENCIES = (1.0, 4.0, 16.0, 64.0, 256.0)

# Well within what a model file may hold.
_MOST_WEIGHTS = 16_000_000
_LIMITS = {
    "window": (1, 1024),
    "stride": (1, 1024),
    "width": (2, 1024),
    "layers": (1, 24),
    "heads": (1, 64),
    "feed_forward": (1, 8192),
    "dropout": (0, 0.9),
    "steps_per_epoch": (1, 1_000_000),
    "batch_size": (1, 16_384),
    "epochs": (1, 10_000),
    "patience": (0, 10_000),
    "learning_rate": (1e-9, 1),
    "weight_decay": (0, 10),
    "input_noise": (0, 10),
    "input_dropout": (0, 0.5),
    "label_smoothing": (0, 0.5),
    "test_share": (0, 0.9),
    "validation_share": (0, 0.9),
}


def resolve(recipe: str, changes: Hyperparameters) -> Hyperparameters:
    """The recipe with the changes applied, checked."""
    if recipe not in RECIPES:
        raise InputError(f"there is no recipe '{recipe}'; choose {' or '.join(RECIPES)}")
    if unknown := changes.keys() - RECIPES[recipe].keys():
        raise InputError(f"there is no setting '{min(unknown)}'")
    settings = RECIPES[recipe] | changes
    for name, value in settings.items():
        if name in _LIMITS:
            low, high = _LIMITS[name]
            if Hyperparameters.__annotations__[name] is int and not isinstance(value, int):
                raise InputError(f"{name} must be a whole number, not {value!r}")
            if not (isinstance(value, int | float) and low <= value <= high):
                raise InputError(f"{name} must lie between {low:,} and {high:,}, not {value}")
    if settings["width"] % settings["heads"]:
        raise InputError(
            f"width ({settings['width']}) must be a multiple of heads ({settings['heads']})"
        )
    weights = 4 * settings["width"] ** 2 + 2 * settings["width"] * settings["feed_forward"]
    if settings["layers"] * weights > _MOST_WEIGHTS:
        raise InputError(f"the network would have over {_MOST_WEIGHTS:,} weights")
    for name, kind in (
        ("encoder", Encoder),
        ("row_order", RowOrder),
        ("window_label", WindowLabel),
    ):
        if settings.get(name) not in get_args(kind):
            raise InputError(f"the {name} must be one of {', '.join(get_args(kind))}")
    is_sliding = settings["pooled"] and not settings["mixed_windows"]
    if (settings["window_label"], settings["stride"]) != ("last", 1) and not is_sliding:
        raise InputError("window_label and stride are for pooled, sliding windows, as the paper's")
    if settings["encoder"] != "transformer" and settings["width"] % 2:
        raise InputError("a recurrent encoder needs an even width")
    if settings["patience"] and not settings["validation_share"]:
        raise InputError("early stopping needs validation rows: set patience to 0")
    return settings


def feature_columns(recipe: str, dropped: Sequence[str], named: Sequence[str] = ()) -> list[str]:
    """Those that are `named` replace the recipe's."""
    given = map(str, listed(named))  # pandas numbers the columns that have no name
    chosen = list(dict.fromkeys(columns.standard_name(name) or name.strip() for name in given))
    no_numbers = {*columns.IDENTIFIERS, columns.LABEL} - {*columns.PORTS, columns.PROTOCOL}
    if unfit := [name for name in chosen if name in no_numbers or not name]:
        raise InputError(f"'{unfit[0]}' cannot be a feature")
    standard = {columns.standard_name(name) or name: name for name in listed(dropped)}
    if unknown := standard.keys() - {*columns.NUMBERS, *chosen}:
        raise InputError(f"cannot drop '{standard[min(unknown)]}': it is not a feature column")
    return [name for name in chosen or FEATURES[recipe] if name not in standard]


def check_threshold(threshold: float) -> None:
    if not 0 < threshold <= 1:
        raise InputError(f"the threshold must lie above 0 and at most at 1, not {threshold}")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 1 << 63:
        raise InputError(f"the seed must lie between 0 and 2**63, not {seed}")


@dataclass(frozen=True)
class Epoch:
    """How one epoch of a training went."""

    training_loss: float
    validation_loss: float | None
    validation_accuracy: float | None
