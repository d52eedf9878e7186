"""The sequence models of the paper's Table 1, as other encoders for the same network."""

from torch import Tensor, nn


class Recurrent(nn.Module):
    """Reads the window both ways, as the Transformer sees all of it too. [B, T, D] in and out."""

    def __init__(self, kind: str, width: int, layers: int) -> None:
        super().__init__()
        self.convolution = (
            nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.ReLU())
            if kind == "cnn-lstm"
            else nn.Identity()
        )
        cell = nn.GRU if kind == "gru" else nn.LSTM
        self.recurrence = cell(width, width // 2, layers, batch_first=True, bidirectional=True)

    def forward(self, hidden: Tensor) -> Tensor:
        read: Tensor = self.recurrence(self.convolution(hidden.transpose(1, 2)).transpose(1, 2))[0]
        return read
