"""A ban by hand, as the command line, Python and HTTP all give it."""

from typing import Literal

from pydantic import BaseModel, Field

from surgewatch.core.addresses import parsed, text_of
from surgewatch.core.errors import InputError
from surgewatch.core.packet import ICMP, ICMPV6, TCP, UDP
from surgewatch.core.rule import STATEFUL_FORMATS, STATELESS_FORMATS, Match, Ranges, Rule


class Ban(BaseModel, extra="forbid", allow_inf_nan=False):
    target: str
    seconds: float = 600
    source: str | None = None
    protocol: Literal["tcp", "udp", "icmp"] | None = None
    port: int | None = Field(default=None, ge=0, le=0xFFFF)
    source_port: int | None = Field(default=None, ge=0, le=0xFFFF)

    def rule(self) -> Rule:
        target = parsed(self.target)
        sources = () if self.source is None else (parsed(self.source),)
        if any(each.version != target.version for each in sources):
            raise InputError("the source and the target must both be IPv4, or both IPv6")
        if (self.port, self.source_port) != (None, None) and self.protocol not in ("tcp", "udp"):
            raise InputError("a port needs the protocol tcp or udp")
        protocols = {"tcp": TCP, "udp": UDP, "icmp": ICMP if target.version == 4 else ICMPV6}
        match = Match(
            protocols.get(self.protocol or ""),
            _only(self.source_port),
            _only(self.port),
            sources=tuple(map(text_of, sources)),
        )
        formats = ("rtbh",) if match == Match() else STATEFUL_FORMATS + STATELESS_FORMATS
        return Rule(text_of(target), match, None, 0, 0, None, formats, "Banned by hand.")


def _only(port: int | None) -> Ranges:
    return () if port is None else ((port, port),)
