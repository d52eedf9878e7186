"""From a table's columns to the network's inputs. Training and scoring both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.core.columns import DESTINATION_IP, PROTOCOL, TIMESTAMP
from surgewatch.inputs.tables.text_numbers import protocol_number

Values = NDArray[np.float32]
"""[rows, columns]"""

KEY = "destination and second"
"""An optional last column. The network counts the rows of a window that share it; 0 is unknown."""
TCP_WINDOW = "Init_Win_bytes_forward"
# Above any real rate: a flow of no duration was at least this fast.
_INFINITE_RATE = 4e9
# Far outside any training data, yet small enough that the network's squares stay finite.
_MAX_INPUT = 1e12
# Ethernet pads a bare TCP segment by 6 bytes, which some builds of the meter count as payload.
_PADDING = 6
_KEYS = 1 << 22
_PAYLOAD_GROUPS = {
    **{
        f"{side} Packet Length Max": (
            f"Total Length of {side} Packets",
            *(f"{side} Packet Length {statistic}" for statistic in ("Mean", "Std", "Max")),
        )
        for side in ("Fwd", "Bwd")
    },
    "Max Packet Length": (
        "Flow Bytes/s",
        "Packet Length Mean",
        "Packet Length Std",
        "Average Packet Size",
        "Max Packet Length",
    ),
    **{name: (name,) for name in ("Fwd Packet Length Min", "Bwd Packet Length Min")},
    "Min Packet Length": ("Min Packet Length",),
}


def values_of(frame: pl.DataFrame, columns: Sequence[str]) -> Values:
    """A copy, with NaN for missing values."""
    return frame.select(selected(frame, columns)).to_numpy(order="fortran", writable=True)


def selected(frame: pl.DataFrame, columns: Sequence[str]) -> list[pl.Expr]:
    derived = {} if KEY in frame else {KEY: _key(frame)}
    if frame.schema.get(PROTOCOL) == pl.String:
        derived[PROTOCOL] = protocol_number(pl.col(PROTOCOL)).cast(pl.Float32)
    return [derived.get(name, pl.col(name)) for name in columns]


def _key(frame: pl.DataFrame) -> pl.Expr:
    """Times are compared as text, up to their fraction, so their format need not be known."""
    if DESTINATION_IP not in frame or TIMESTAMP not in frame:
        return pl.lit(0, pl.Float32).alias(KEY)
    time = pl.col(TIMESTAMP).cast(pl.String)
    # A search and a cut are several times faster than a replacement with groups.
    of_clock = (time.str.find(r":\d\d[.,]\d") + len(":00")).fill_null(time.str.len_bytes())
    is_epoch = time.str.contains(r"^\d{10}[\d.,]*$")
    second = time.str.slice(0, pl.when(is_epoch).then(10).otherwise(of_clock))
    key = (pl.col(DESTINATION_IP).cast(pl.String) + second).hash() % _KEYS + 1
    is_known = pl.col(DESTINATION_IP).is_not_null() & time.str.contains(r":.*:|^\d{10}")
    return pl.when(is_known).then(key).otherwise(0).cast(pl.Float32).alias(KEY)


@dataclass(frozen=True)
class Encoding:
    columns: Sequence[str]
    compress: bool
    """Ignore Ethernet padding, and take arcsinh before scaling."""
    mean: Sequence[float]
    scale: Sequence[float]
    periodic: Sequence[str] = ()
    """Columns also given as sines and cosines, so that near values such as 5840 and 5792 differ."""
    frequencies: Sequence[float] = ()

    @property
    def required(self) -> list[str]:
        return [name for name in self.columns if name != KEY]

    @property
    def width(self) -> int:
        return len(self.columns) + 2 * len(self.periodic) * len(self.frequencies)

    def encode(self, values: Values) -> Values:
        plain = tamed(values, self.columns, self.compress).T
        inputs = np.empty((self.width, len(values)), np.float32)
        scaled, waves = inputs[: len(plain)], inputs[len(plain) :]
        np.subtract(plain, np.array(self.mean, np.float32)[:, None], out=scaled)
        scaled /= np.array(self.scale, np.float32)[:, None]
        scaled.clip(-_MAX_INPUT, _MAX_INPUT, out=scaled)
        if self.periodic:
            chosen = plain[[self.columns.index(name) for name in self.periodic]]
            angles = chosen[:, None, :] * np.array(self.frequencies, np.float32)[:, None]
            angles = angles.reshape(len(waves) // 2, len(values))
            np.sin(angles, out=waves[: len(angles)])
            np.cos(angles, out=waves[len(angles) :])
        if KEY in self.columns:
            scaled[-1] = values[:, -1]
        return inputs.T


def tamed(values: Values, columns: Sequence[str], compress: bool) -> Values:
    """Finite values, as they are before scaling."""
    values = np.array(values, np.float32, order="F")
    for column in np.flatnonzero(~np.isfinite(values).all(axis=0)):
        np.nan_to_num(values[:, column], False, posinf=_INFINITE_RATE, neginf=-_INFINITE_RATE)
    if not compress:
        return values.clip(-_MAX_INPUT, _MAX_INPUT, out=values)
    _remove_padding(dict(zip(columns, values.T, strict=True)))
    return np.arcsinh(values, out=values)


def _remove_padding(column: dict[str, Values]) -> None:
    if TCP_WINDOW not in column:
        return
    is_tcp = column[TCP_WINDOW] >= 0
    for largest, group in _PAYLOAD_GROUPS.items():
        if largest in column:
            kept = ~(is_tcp & (column[largest] <= _PADDING))
            for name in column.keys() & group:
                column[name] *= kept
