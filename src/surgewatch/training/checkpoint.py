"""The state of an unfinished training, so that the same command can go on from there."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from surgewatch.core.files import whole_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    job: str
    """A digest of the data, the settings and the seed."""

    def save(self, state: dict[str, Any]) -> None:
        # Through memory, since PyTorch hides a full disk behind an error of its own.
        torch.save({"job": self.job, **state}, content := io.BytesIO())
        with whole_file(self.path) as scratch:
            scratch.write_bytes(content.getvalue())

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state: dict[str, Any] = torch.load(self.path, "cpu", weights_only=True)
        except Exception:  # PyTorch lets every kind of error through from a damaged file.
            log.warning("%s is damaged; training starts anew.", self.path)
            return None
        if state.get("job") != self.job:
            log.warning("%s is of other data or settings; training starts anew.", self.path)
            return None
        return state
