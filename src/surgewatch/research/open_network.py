"""A table model's PyTorch module, with what it takes and what it attends to."""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from surgewatch.core.errors import InputError
from surgewatch.inputs.tables.frames import TableInputs
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.encoding import values_of
from surgewatch.research.table_model import TableModel
from surgewatch.training.export import to_network
from surgewatch.training.network import OwnEncoder, SelfAttention


class OpenNetwork:
    def __init__(self, model: TableModel, own_encoder: OwnEncoder | None) -> None:
        self._model = model
        self.module = to_network(model.file, own_encoder)
        """From [windows, rows, inputs] to benign and attack scores, for each row unless pooled."""
        self.features = model.encoding.required

    def windows(self, table: TableInputs) -> Tensor:
        """The module's input for one table, in the windows that `score` cuts."""
        source = Tables(table, self.features)
        if len(source.paths) > 1:
            raise InputError("no window spans two tables, so give one")
        frame = pl.concat([frame for each in source for frame in each.batches])
        inputs = self._model.encoding.encode(values_of(frame, self._model.encoding.columns))
        return torch.from_numpy(np.ascontiguousarray(inputs[self._model.windows_of(len(inputs))]))

    def attention(self, table: TableInputs) -> Tensor:
        """[windows, layers, heads, rows, rows]. A row's weights for all rows add up to 1."""
        layers = [each for each in self.module.modules() if isinstance(each, SelfAttention)]
        if not layers:
            raise InputError("this model's encoder is not our Transformer, so it has no attention")
        windows, weights = self.windows(table), []
        hooks = [
            layer.register_forward_pre_hook(lambda own, given: weights.append(own.weights(*given)))
            for layer in layers
        ]
        try:
            with torch.no_grad():
                self.module(windows)
        finally:
            for hook in hooks:
                hook.remove()
        return torch.stack(weights, dim=1)
