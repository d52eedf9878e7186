"""`silences`: keep known alarms quiet for a while."""

import time
from typing import Any

from surgewatch.api.state import archive_in, carry_out
from surgewatch.core.files import StrPath
from surgewatch.daemon.commands import SilenceRequest, UnsilenceRequest
from surgewatch.daemon.silences import NewSilence


class Silences:
    """Those of the `watch` that keeps its state here. Changes return what was done."""

    def __init__(self, state: StrPath) -> None:
        self._state = state

    def entries(self) -> list[dict[str, Any]]:
        with archive_in(self._state) as archive:
            return [each.as_dict() for each in archive.store.silences(time.time())]

    def add(
        self,
        target: str | None = None,
        *,
        vector: str | None = None,
        reason: str,
        seconds: float = 3600,
    ) -> list[str]:
        """Such incidents send no alert, run no script and get no automatic rule."""
        silence = NewSilence(target=target, vector=vector, reason=reason, seconds=seconds)
        return carry_out(self._state, SilenceRequest(action="silence", silence=silence))

    def end(self, name: str) -> list[str]:
        return carry_out(self._state, UnsilenceRequest(action="unsilence", silence=name))
