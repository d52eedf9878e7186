"""Idle connections must not lock others out, so beyond a limit the longest idle is closed."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

_MOST_CONNECTIONS = 200


def bounded_protocol() -> type[asyncio.Protocol]:
    by_last_use: dict[asyncio.BaseTransport, None] = {}

    class BoundedProtocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            by_last_use[transport] = None
            if len(by_last_use) > _MOST_CONNECTIONS:
                del by_last_use[oldest := next(iter(by_last_use))]
                oldest.abort()  # type: ignore[attr-defined]

        def on_response_complete(self) -> None:
            if self.transport in by_last_use:
                by_last_use[self.transport] = by_last_use.pop(self.transport)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            by_last_use.pop(self.transport, None)
            super().connection_lost(exc)

    return BoundedProtocol
