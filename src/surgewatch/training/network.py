"""The paper's Transformer. Equation numbers are the paper's.

Shapes: B windows, T positions, d input features, D embedding width.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from surgewatch.training.recurrent import Recurrent

OwnEncoder = Callable[[int], nn.Module]
"""From the width D, a module that maps [B, T, D] to the same shape."""
OWN = "own"
"""In place of an encoder's name."""


@dataclass(frozen=True)
class Shape:
    inputs: int
    window: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    dropout: float
    norm_first: bool
    pooled: bool
    positions: bool = True
    encoder: str = "transformer"
    key: int | None = None
    """The input that says which rows go to one destination in one second."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], inputs: int, key: int | None = None) -> Shape:
        return replace(cls(inputs, *(settings[field.name] for field in fields(cls)[1:-1])), key=key)


def sinusoids(positions: int, width: int) -> Tensor:
    """[T, D]: sine and cosine pairs, with wavelengths from 2 pi to 10,000 times that."""
    rates = 10_000 ** (-torch.arange(0, width, 2) / width)
    angles = torch.arange(positions)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.head_width = shape.heads, shape.width // shape.heads
        self.query_key_value = nn.Linear(shape.width, 3 * shape.width)
        self.output = nn.Linear(shape.width, shape.width)

    def weights(self, hidden: Tensor) -> Tensor:
        """[B, heads, T, T]: how much each position attends to each other."""
        query, key, _ = self._projected(hidden)
        return torch.softmax(query @ key.mT / self.head_width**0.5, dim=-1)  # (8)

    def _projected(self, hidden: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [B, heads, T, D / heads]."""
        batch, positions, _ = hidden.shape
        projected = self.query_key_value(hidden)  # (5) to (7)
        by_head = projected.view(batch, positions, 3, self.heads, self.head_width)
        return tuple(by_head.permute(2, 0, 3, 1, 4).unbind())

    def forward(self, hidden: Tensor) -> Tensor:
        query, key, value = self._projected(hidden)
        attended = functional.scaled_dot_product_attention(query, key, value)  # (8), (9)
        joined: Tensor = self.output(attended.transpose(1, 2).flatten(2))  # (10)
        return joined


class EncoderLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm_first = shape.norm_first
        self.attention = SelfAttention(shape)
        self.feed_forward = nn.Sequential(
            nn.Linear(shape.width, shape.feed_forward),
            nn.ReLU(),  # (11)
            nn.Linear(shape.feed_forward, shape.width),  # (12)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in range(2))
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        for sublayer, norm in zip((self.attention, self.feed_forward), self.norms, strict=True):
            if self.norm_first:
                hidden = hidden + self.dropout(sublayer(norm(hidden)))
            else:
                hidden = norm(hidden + self.dropout(sublayer(hidden)))  # (13)
        return hidden


class Network(nn.Module):
    positions: Tensor

    def __init__(self, shape: Shape, own_encoder: OwnEncoder | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Linear(shape.inputs, shape.width)
        self.register_buffer("positions", sinusoids(shape.window, shape.width) * shape.positions)
        self.encoder = own_encoder(shape.width) if own_encoder else _encoder_of(shape)
        self.head = nn.Sequential(
            nn.Linear(shape.width, shape.width // 2), nn.ReLU(), nn.Linear(shape.width // 2, 2)
        )

    def forward(self, windows: Tensor) -> Tensor:
        """[B, T, d] to benign and attack scores: [B, T, 2], or [B, 1, 2] if pooled."""
        if self.shape.key is not None:
            windows = _with_company(windows, self.shape.key)
        hidden = self.embedding(windows) + self.positions[: windows.shape[1]]  # (3), (4)
        hidden = self.encoder(hidden)
        if self.shape.pooled:
            hidden = hidden.mean(dim=1, keepdim=True)  # (14)
        scores: Tensor = self.head(hidden)  # (15)
        return scores


def _encoder_of(shape: Shape) -> nn.Module:
    if shape.encoder == "transformer":
        return nn.Sequential(*(EncoderLayer(shape) for _ in range(shape.layers)))
    return Recurrent(shape.encoder, shape.width, shape.layers)


def _with_company(windows: Tensor, at: int) -> Tensor:
    """Replace each row's key by how many rows share it, since a lone datagram is no flood."""
    keys = windows[..., at : at + 1]  # [B, T, 1]
    company = ((keys - keys.transpose(1, 2)).abs() < 0.5).float().sum(dim=2, keepdim=True)
    known = (keys > 0.5).float() * (1.5 * company.log() - 2.5)
    return torch.cat([windows[..., :at], known, windows[..., at + 1 :]], dim=2)


class AttackProbability(nn.Module):
    """The network as it is served."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, windows: Tensor) -> Tensor:
        scores = self.network(windows)
        return torch.sigmoid(scores[..., 1] - scores[..., 0])  # (16): softmax over two classes
