"""How the service is doing, as of one moment. The engine makes one each second."""

import time
from dataclasses import dataclass, field
from typing import Any

from surgewatch.core.wording import duration
from surgewatch.daemon.counters.top_targets import BusyTarget
from surgewatch.inputs.live.backlog import Backlog
from surgewatch.inputs.netflow.exporter import PROTOCOLS, Exporter

_STALLED_NS = 10 * 10**9


@dataclass(frozen=True)
class ExporterStatus:
    address: str
    name: str
    formats: list[str]
    is_silent: bool
    silence_seconds: float
    datagrams: int
    records: int
    sampling_rate: float
    clock_skew_seconds: float
    """How far its clock is ahead of ours."""
    delay_seconds: float
    """From a flow's last packet to its export."""
    lost_share: float
    faults: dict[str, int]

    @classmethod
    def of(cls, exporter: Exporter, name: str, silence: float, limit: float) -> ExporterStatus:
        return cls(
            address=exporter.address,
            name=name,
            formats=sorted({PROTOCOLS[version] for version, _ in exporter.boots_ms}),
            is_silent=silence > limit,
            silence_seconds=round(silence, 1),
            datagrams=exporter.datagrams,
            records=exporter.records,
            sampling_rate=exporter.sampling_rate,
            clock_skew_seconds=round(-exporter.skew_ns / 1e9),
            delay_seconds=round(exporter.delay_seconds, 1),
            lost_share=round(exporter.lost_share, 5),
            faults={fault.name.lower(): count for fault, count in exporter.faults.items()},
        )

    @property
    def label(self) -> str:
        return f"{self.address} ({self.name})" if self.name else self.address

    @property
    def sampling(self) -> str:
        return f"1:{self.sampling_rate:,.0f}" if self.sampling_rate > 1 else "none"

    @property
    def clock(self) -> str:
        skew = self.clock_skew_seconds
        return f"{duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}" if skew else "right"


@dataclass(frozen=True)
class FeedStatus:
    name: str
    unit: str
    received: int
    kernel_drops: int
    shed: int
    undecoded: int
    """Frames that hold no IP packet, or a broken one."""
    is_down: bool

    @classmethod
    def of(cls, backlog: Backlog[Any]) -> FeedStatus:
        feed, counts = backlog.feed, (backlog.received, backlog.kernel_drops, backlog.shed)
        return cls(feed.name, feed.unit, *counts, feed.undecoded, feed.is_down)


@dataclass(frozen=True)
class Status:
    time_ns: int
    records: int = 0
    packets: float = 0
    """This and the bytes are scaled by the sampling rates."""
    ip_bytes: float = 0
    records_per_second: float = 0
    pps: float = 0
    bps: float = 0
    lag_seconds: float = 0
    overload_sampling: float = 1
    windows_judged: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """By reason, of what belongs to no feed and no exporter."""
    strangers: list[str] = field(default_factory=list)
    feeds: list[FeedStatus] = field(default_factory=list)
    exporters: list[ExporterStatus] = field(default_factory=list)
    miscounts: list[str] = field(default_factory=list)
    """Why figures may be wrong, in words."""
    lost_feeds_ns: list[int] = field(default_factory=list)
    """When each feed was last heard that is silent for long enough to hide an attack."""
    is_blind: bool = False
    """No feed works."""
    top_targets: list[BusyTarget] = field(default_factory=list)

    @property
    def is_stalled(self) -> bool:
        """No newer one has come for too long."""
        return time.time_ns() - self.time_ns > _STALLED_NS
