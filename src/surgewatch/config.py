"""The settings file, and the options that add to it."""

import difflib
import math
import os
import socket
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from surgewatch.core.addresses import Endpoint, Prefix, PrefixSet, contains, longest_match, parsed
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.customers import Customers
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident, Severity
from surgewatch.core.rule import BGP_FORMATS, RuleFormat
from surgewatch.core.thresholds import Limit, Surge, Thresholds
from surgewatch.core.units import MAX_SAMPLING_RATE
from surgewatch.core.workers import CORES, MOST_WORKERS
from surgewatch.mitigation.policy import Mode, OwnResponse, Policy

TOKEN_VARIABLE = "SURGEWATCH_TOKEN"
_LARGEST_FILE = 1 << 22
_MOST_LIMITS = 5000
_MOST_CUSTOMERS = 5000
_SHORTEST_TOKEN = 16
_PATH_KEYS = ("model", "state", "geoip", "routes_file", "path")


def _endpoint(text: object) -> Endpoint:
    host, _, port = str(text).rpartition(":")
    try:
        if not 0 <= int(port) < 1 << 16 or (":" in host and "[" not in host):
            raise ValueError
        return Endpoint(ip_address(host.strip("[]").replace("localhost", "127.0.0.1")), int(port))
    except ValueError:
        raise ValueError(
            f"'{text}' is not an address and a port, such as 127.0.0.1:2055 or [::1]:2055"
        ) from None


def _prefix(text: object) -> Prefix:
    return parsed(str(text))


def _community(text: object) -> str:
    parts = str(text).split(":")
    most = {2: 0xFFFF, 3: 0xFFFF_FFFF}.get(len(parts), -1)  # RFC 1997 and RFC 8092
    if not all(each.isascii() and each.isdigit() and int(each) <= most for each in parts):
        raise ValueError(
            f"'{text}' is no community: give two numbers of at most 65535, as in 65535:666, "
            "or three for a large one"
        )
    return str(text)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_table(value: object) -> object:
    """Prefixes that need no settings of their own can be given as a list."""
    value = _as_list(value)
    return {str(prefix): {} for prefix in value} if isinstance(value, list) else value


Address = Annotated[Endpoint, PlainValidator(_endpoint)]
PrefixField = Annotated[Prefix, PlainValidator(_prefix)]
CountingPointField = Annotated[CountingPoint, PlainValidator(CountingPoint.parse)]
Community = Annotated[str, PlainValidator(_community)]
InterfaceName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:@-]{1,15}$")]
BlackHoleRate = Annotated[float | None, Field(ge=10_000)]
CustomerName = Annotated[str, Field(min_length=1, max_length=200)]
Listed = BeforeValidator(_as_list)
Keyed = BeforeValidator(_as_table)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key.lower(), cls.model_fields, 1)
                hint = f"did you mean '{close[0]}'?" if close else None
                known = "the keys here are " + ", ".join(cls.model_fields)
                raise ValueError(f"unknown key '{key}'; {hint or known}")
        return given


class PrefixSettings(Section):
    name: str = ""
    alert_from: Severity = "low"
    black_hole_bps: BlackHoleRate = None


class ExporterSettings(Section):
    name: str = ""
    sampling_rate: int | None = Field(default=None, strict=True, ge=1, le=MAX_SAMPLING_RATE)


class Http(Section):
    address: Address | None = None
    token: SecretStr | None = Field(default=None, min_length=_SHORTEST_TOKEN)
    hosts: Annotated[list[str], Listed] = []

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.address and not self.address.host.is_loopback and not self.token:
            raise ValueError(
                f"serving on {self.address} needs a token: set {TOKEN_VARIABLE}, or token under "
                "[http], or serve on 127.0.0.1"
            )
        return self


class Alert(Section):
    url: SecretStr
    severity: Severity = "low"


class Webhook(Alert):
    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        parts = urlsplit(url.get_secret_value())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("a webhook's URL starts with http:// or https:// and a host")
        return url


class Script(Section):
    path: Path
    severity: Severity = "medium"
    timeout_seconds: float = Field(default=30, gt=0, le=3600)


class Receivers(Section):
    alerts: list[Alert] = []
    webhooks: list[Webhook] = []
    scripts: list[Script] = []


class SurgeSettings(Section):
    pps: float = Field(default=Surge.pps, ge=100)
    bps: float = Field(default=Surge.bps, ge=100_000)
    factor: float = Field(default=Surge.factor, ge=2)


class LimitSettings(Section):
    prefix: PrefixField | None = None
    per: Literal["host", "total"] = "host"
    pps: float | None = Field(default=None, ge=10)
    bps: float | None = Field(default=None, ge=10_000)

    @model_validator(mode="after")
    def _has_rate(self) -> Self:
        if not self.pps and not self.bps:
            raise ValueError("a limit needs pps or bps")
        return self


class Response(Section):
    mode: Mode = Policy.mode
    via: Annotated[list[RuleFormat], Listed] = ["nftables"]
    routes_file: Path | None = None
    severity: Severity = Policy.automatic_severity
    never_mitigate: Annotated[list[PrefixField], Listed] = []
    trusted: Annotated[list[PrefixField], Listed] = []
    rule_seconds: float = Field(default=Policy.rule_seconds, ge=2, le=86_400)
    max_rules: int = Field(default=Policy.max_rules, ge=1, le=1000)
    widest_ipv4: int = Field(default=Policy.widest_ipv4, ge=16, le=32)
    widest_ipv6: int = Field(default=Policy.widest_ipv6, ge=48, le=128)
    interfaces: Annotated[list[InterfaceName], Listed] = Field(default=[], max_length=64)
    rtbh_community: Annotated[list[Community], Listed] = Field(
        default=list(Policy.rtbh_communities), min_length=1, max_length=32
    )
    rtbh_next_hop_ipv4: IPv4Address = IPv4Address(Policy.rtbh_next_hop_ipv4)
    rtbh_next_hop_ipv6: IPv6Address = IPv6Address(Policy.rtbh_next_hop_ipv6)


class CustomerResponse(Section):
    """What it leaves out is as under [response]."""

    mode: Mode | None = None
    severity: Severity | None = None


class Customer(Receivers):
    prefixes: Annotated[list[PrefixField], Listed] = Field(min_length=1)
    alert_from: Severity = "low"
    black_hole_bps: BlackHoleRate = None
    limits: list[LimitSettings] = []
    response: CustomerResponse = CustomerResponse()

    @model_validator(mode="after")
    def _limits_are_its_own(self) -> Self:
        for prefix in (each.prefix for each in self.limits if each.prefix):
            if not any(contains(own, prefix) for own in self.prefixes):
                raise ValueError(f"the limit on {prefix} lies outside this customer's prefixes")
        return self


class Settings(Receivers):
    listen: Annotated[list[Address], Listed] = []
    interfaces: Annotated[list[str], Listed] = []
    protect: Annotated[dict[PrefixField, PrefixSettings], Keyed] = {}
    exporters: Annotated[dict[PrefixField, ExporterSettings], Keyed] = {}
    count_at: Annotated[list[CountingPointField], Listed] = []
    silent_seconds: float = Field(default=120, ge=1, le=1e7)
    model: Path | None = None
    state: Path | None = None
    workers: int = Field(default=CORES, ge=1, le=MOST_WORKERS)
    retention_days: float = Field(default=90, gt=0, le=36_500)
    geoip: Annotated[list[Path], Listed] = Field(default=[], max_length=4)
    forward: Annotated[list[Address], Listed] = Field(default=[], max_length=8)
    http: Http = Http()
    customers: dict[CustomerName, Customer] = {}
    surge: SurgeSettings = SurgeSettings()
    limits: list[LimitSettings] = Field(default=[], max_length=_MOST_LIMITS)
    response: Response = Response()

    @model_validator(mode="after")
    def _has_allow_list(self) -> Self:
        exposed = [each for each in self.listen if not each.host.is_loopback]
        if exposed and not self.exporters:
            raise ValueError(
                f"listening on {exposed[0]} needs a list of the routers that may send: "
                "give --exporter ADDRESS, or exporters = [...] in the settings"
            )
        return self

    @model_validator(mode="after")
    def _forwards_elsewhere(self) -> Self:
        for collector in self.forward:
            if not collector.port or collector.host.is_unspecified or collector.host.is_multicast:
                raise ValueError(f"forward: {collector} is not the address of one collector")
            if any(_receives(each, collector) for each in self.listen):
                raise ValueError(f"forward: {collector} is this service itself")
        return self

    @model_validator(mode="after")
    def _has_few_enough(self) -> Self:
        if len(self.ownership.prefixes) > _MOST_CUSTOMERS:
            raise ValueError(f"there may be {_MOST_CUSTOMERS:,} customers at most")
        if len(self.thresholds().limits) > _MOST_LIMITS:
            raise ValueError(f"there may be {_MOST_LIMITS:,} limits at most, the customers' too")
        return self

    @model_validator(mode="after")
    def _may_enforce(self) -> Self:
        if not self.policy().enforces:
            return self
        via = self.response.via
        if set(via) & set(BGP_FORMATS) and not self.response.routes_file:
            raise ValueError(
                "response: BGP needs routes_file: the file that 'surgewatch exabgp' reads"
            )
        if not via:
            raise ValueError(f"response: via must name one of {', '.join(get_args(RuleFormat))}")
        if not self.prefixes:
            raise ValueError("enforcement needs the prefixes that it may touch: set protect")
        return self

    @model_validator(mode="after")
    def _limits_are_watched(self) -> Self:
        for prefix in (each.prefix for each in self.limits if each.prefix and self.prefixes):
            if not any(contains(own, prefix) or contains(prefix, own) for own in self.prefixes):
                raise ValueError(f"the limit on {prefix} could never fire, as it is not protected")
        return self

    @cached_property
    def prefixes(self) -> dict[Prefix, PrefixSettings]:
        """All that are protected, the customers' too."""
        prefixes = dict(self.protect)
        for name, customer in self.customers.items():
            own = PrefixSettings(
                name=name, alert_from=customer.alert_from, black_hole_bps=customer.black_hole_bps
            )
            for prefix in customer.prefixes:
                if prefixes.get(prefix, own) not in (own, PrefixSettings()):
                    other = prefixes[prefix].name
                    where = f"customer '{other}'" if other in self.customers else "[protect]"
                    raise ValueError(f"{prefix} is under both customer '{name}' and {where}")
                prefixes[prefix] = own
        return prefixes

    @cached_property
    def protected(self) -> PrefixSet:
        return PrefixSet([str(prefix) for prefix in self.prefixes])

    @property
    def senders(self) -> dict[Prefix, int]:
        """Who may send exports, each with the sampling rate to use, or 0."""
        rates = {prefix: each.sampling_rate or 0 for prefix, each in self.exporters.items()}
        return rates or {parsed("0.0.0.0/0"): 0, parsed("::/0"): 0}

    @cached_property
    def ownership(self) -> Customers:
        """The name of a protected prefix is a customer's too."""
        return Customers({prefix: own.name for prefix, own in self.prefixes.items() if own.name})

    def of_target(self, target: str) -> PrefixSettings:
        return longest_match(self.prefixes, parsed(target)) or PrefixSettings()

    def of_incident(self, incident: Incident) -> PrefixSettings:
        return self.of_target(side) if (side := incident.protected_side) else PrefixSettings()

    def thresholds(self) -> Thresholds:
        """A customer's limit holds for each of its prefixes, unless it names one."""
        given = [(each.prefix, each) for each in self.limits] + [
            (prefix, each)
            for customer in self.customers.values()
            for each in customer.limits
            for prefix in ([each.prefix] if each.prefix else customer.prefixes)
        ]
        limits = (
            Limit(prefix, each.per, each.pps or math.inf, each.bps or math.inf)
            for prefix, each in given
        )
        return Thresholds(Surge(**self.surge.model_dump()), tuple(limits))

    def policy(self) -> Policy:
        """Exporters that are named by address are trusted, since a rule must not blind us."""
        response = self.response
        routers = [each for each in self.exporters if each.num_addresses == 1]
        routers = [each for each in routers if not each.is_loopback]
        return Policy(
            tuple(self.prefixes),
            tuple(response.never_mitigate),
            (*response.trusted, *routers),
            response.rule_seconds,
            response.max_rules,
            response.widest_ipv4,
            response.widest_ipv6,
            tuple(response.rtbh_community),
            str(response.rtbh_next_hop_ipv4),
            str(ip_address(int(response.rtbh_next_hop_ipv6).to_bytes(16))),
            response.mode,
            tuple(response.via),
            response.severity,
            tuple(
                (prefix, own.black_hole_bps or math.inf) for prefix, own in self.prefixes.items()
            ),
            tuple(dict.fromkeys(response.interfaces)),
            tuple(
                OwnResponse(
                    prefix,
                    each.response.mode or response.mode,
                    each.response.severity or response.severity,
                )
                for each in self.customers.values()
                for prefix in each.prefixes
            ),
        )


def _receives(listener: Endpoint, address: Endpoint) -> bool:
    if listener.port != address.port or not listener.host.is_unspecified:
        return listener == address
    family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((str(address.host), 0))  # only this machine's own addresses can be bound
        return True
    return False


def read_settings(file: Path | None, options: Mapping[str, Any]) -> Settings:
    """Lists among the options add to the file's, and other options replace its values."""
    given = _with_paths_from(file.parent, _read(file)) if file else {}
    http = {"address": options.get("http"), "token": os.environ.get(TOKEN_VARIABLE)}
    for key, value in {**options, "http": {k: v for k, v in http.items() if v}}.items():
        own = _as_list(given.get(key)) if isinstance(value, list) else given.get(key)
        if isinstance(own, list) and isinstance(value, list):
            given[key] = own + [each for each in value if each not in own]
        elif isinstance(own, dict) and isinstance(value, list):
            given[key] = {prefix: {} for prefix in value} | own
        elif isinstance(own, dict) and isinstance(value, dict):
            given[key] = own | value
        elif value or value == 0:
            given[key] = value
    return validated(given, file)


def validated(given: Mapping[str, Any], file: Path | None = None) -> Settings:
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(_problem, error.errors()[:5]))
        raise InputError(f"{file}: {problems}" if file else problems) from None


def _with_paths_from(folder: Path, value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_paths_from(folder, each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_paths_from(folder, each, key) for each in value]
    if isinstance(value, str) and key in _PATH_KEYS:
        return str((folder / os.path.expanduser(value)).absolute())  # noqa: PTH111
    return value


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open(encoding="utf-8-sig") as text:
            content = text.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"{file}: settings may be at most {_LARGEST_FILE >> 20} MiB")
        return tomllib.loads(content)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file}: not TOML: {error}") from None


def _problem(error: Any) -> str:
    steps = [str(step + 1 if isinstance(step, int) else step) for step in error["loc"]]
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    is_secret = {"alerts", "webhooks", "http"} & set(steps) and steps[-1] != "severity"
    is_plain = error["type"] != "value_error" and isinstance(error["input"], str | int | float)
    if is_plain and not is_secret:
        message += f", not {error['input']!r}"
    place = ".".join(step for step in steps if step != "[key]")
    return f"{place}: {message}" if place else str(message)
