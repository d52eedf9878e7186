"""An attack on one target, as users get it."""

from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, get_args

from surgewatch.core.rule import Mitigation, Rule
from surgewatch.core.thresholds import WHOLE_LINK, Trigger

if TYPE_CHECKING:
    from surgewatch.core.evidence import Evidence

Severity = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_EPOCH = datetime.fromtimestamp(0, UTC)


class VectorName(StrEnum):
    SYN_FLOOD = "syn_flood"
    SYNACK_FLOOD = "synack_flood"
    ACK_FLOOD = "ack_flood"
    RST_FLOOD = "rst_flood"
    CONNECTION_FLOOD = "connection_flood"
    REQUEST_FLOOD = "request_flood"
    SLOW_CONNECTIONS = "slow_connections"
    UDP_AMPLIFICATION = "udp_amplification"
    UDP_FLOOD = "udp_flood"
    FRAGMENT_FLOOD = "fragment_flood"
    ICMP_FLOOD = "icmp_flood"
    OTHER = "other"


@dataclass(frozen=True)
class Vector:
    name: VectorName
    service: str | None
    share: float


@dataclass(frozen=True)
class Share:
    value: str
    share: float


@dataclass(frozen=True)
class Reason:
    """A group of features, and how far the verdict falls in log-odds if they were ordinary."""

    about: str
    weight: float


@dataclass(frozen=True)
class BaselineComparison:
    """Packets a second of one traffic class, in the attack and in the baseline."""

    traffic: str
    pps: float
    normal_pps: float | None


@dataclass(frozen=True)
class Incident:
    id: str
    target: str
    start: datetime
    end: datetime
    detected_at: datetime
    severity: Severity
    confidence: float
    packets: int
    bytes: int
    peak_pps: int
    peak_bps: int
    sources: int
    estimated: bool
    """Whether the volumes come from sampled packets or exported records."""
    vectors: list[Vector]
    top_sources: list[Share]
    top_source_ports: list[Share]
    top_destination_ports: list[Share]
    reasons: list[Reason]
    against_normal: list[BaselineComparison]
    timeline: list[tuple[int, float]] = field(repr=False)
    """Nanoseconds since 1970, and attack packets a second. Not in the JSON."""
    rules: list[Rule] = field(default_factory=list)
    rule_notes: list[str] = field(default_factory=list)
    """Why a part of the attack has no rule."""
    peak_seconds: float = 1
    """The interval of the peaks. Below a second, they are extrapolated from a short attack."""
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each figure that is an estimate: where the truth lies, 19 times in 20."""
    start_margin_seconds: float = 0
    """How much earlier it may have begun, unseen by the sampling."""
    top_source_prefixes: list[Share] = field(default_factory=list)
    trigger: Trigger = "model"
    direction: Literal["inbound", "outbound"] = "inbound"
    origin: str | None = None
    """Of an outbound one: the protected host, or ROUTER@INTERFACE if its sources are forged."""
    service_down: bool = False
    """At some time in the attack, the target stopped answering most of its clients."""
    mitigation: list[Mitigation] = field(default_factory=list)
    """What a service that enforces rules has done, or proposes."""
    top_source_networks: list[Share] = field(default_factory=list)
    """Autonomous systems. This and the countries are empty unless something tells them."""
    top_source_countries: list[Share] = field(default_factory=list)

    @property
    def protected_side(self) -> str | None:
        """The address or prefix of ours that it concerns, if it concerns one in particular."""
        if self.direction == "outbound":
            return None if not self.origin or "@" in self.origin else self.origin
        return None if self.target == WHOLE_LINK else self.target

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    def shifted(self, by_ns: int) -> Incident:
        """As a clock that is so far ahead would have timed it."""
        by = timedelta(microseconds=by_ns // 1000)
        return replace(
            self,
            start=self.start + by,
            end=self.end + by,
            detected_at=self.detected_at + by,
            timeline=[(time_ns + by_ns, pps) for time_ns, pps in self.timeline],
        )

    def as_dict(self) -> dict[str, Any]:
        times = {name: iso_time(getattr(self, name)) for name in ("start", "end", "detected_at")}
        fields = asdict(replace(self, timeline=[], rules=[])) | times
        fields["rules"] = [rule.as_dict() for rule in self.rules]
        fields["ranges"] = {name: list(ends) for name, ends in self.ranges.items()}
        del fields["timeline"]
        return fields


@dataclass(frozen=True)
class Event:
    kind: Literal["start", "update", "end"]
    incident: Incident
    absorbed: tuple[str, ...] = ()
    """The IDs of earlier incidents that turned out to be parts of this one."""
    absorbed_by: str | None = None
    """Of an end: the incident that this one goes on in."""
    interrupted: bool = False
    """Of an end: the service stopped while the attack went on, or its feed was lost."""
    feed_lost: bool = False
    evidence: Evidence | None = field(default=None, compare=False, repr=False)

    def as_dict(self) -> dict[str, Any]:
        more = {
            "absorbed": list(self.absorbed),
            "absorbed_by": self.absorbed_by,
            "interrupted": self.interrupted,
            "feed_lost": self.feed_lost,
        }
        return {"event": self.kind, **self.incident.as_dict()} | {
            k: v for k, v in more.items() if v
        }


def moment(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(nanoseconds) // 1000)


def iso_time(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def severity_of(peak_pps: float, peak_bps: float, is_service_down: bool) -> Severity:
    if peak_pps >= 100_000 or peak_bps >= 1e9:
        return "high"
    return "medium" if peak_pps >= 10_000 or peak_bps >= 1e8 or is_service_down else "low"
