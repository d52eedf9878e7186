"""`open_model`: a table model as PyTorch has it."""

from typing import TYPE_CHECKING

from surgewatch.core.errors import require_extra
from surgewatch.core.files import StrPath
from surgewatch.research.table_model import TableModel

if TYPE_CHECKING:
    from surgewatch.research.open_network import OpenNetwork
    from surgewatch.training.network import OwnEncoder


def open_model(
    model: StrPath | None = None, *, own_encoder: OwnEncoder | None = None
) -> OpenNetwork:
    """The bundled table model, unless one is named. `own_encoder` is as it was for `train`."""
    require_extra("opening a model", "torch", "onnx")
    from surgewatch.research.open_network import OpenNetwork

    return OpenNetwork(TableModel.load(model), own_encoder)
