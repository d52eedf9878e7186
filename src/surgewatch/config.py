"""The settings file, and the options that add to it."""

import difflib
import math
import os
import tomllib
from collections.abc import Mapping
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

from surgewatch.core.addresses import Endpoint, Prefix, contains, longest_match, parsed
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.errors import InputError
from surgewatch.core.incident import Incident, Severity
from surgewatch.core.rule import BGP_FORMATS, RuleFormat
from surgewatch.core.thresholds import Limit, Surge, Thresholds
from surgewatch.core.units import MAX_SAMPLING_RATE
from surgewatch.mitigation.policy import Mode, Policy

TOKEN_VARIABLE = "SURGEWATCH_TOKEN"
_LARGEST_FILE = 1 << 22
_MOST_LIMITS = 2000
_SHORTEST_TOKEN = 16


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
    black_hole_bps: float | None = Field(default=None, ge=10_000)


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

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.mode != "propose" and set(self.via) & set(BGP_FORMATS) and not self.routes_file:
            raise ValueError("BGP needs routes_file: the file that 'surgewatch exabgp' reads")
        if self.mode != "propose" and not self.via:
            raise ValueError(f"via must name one of {', '.join(get_args(RuleFormat))}")
        return self


class Settings(Section):
    listen: Annotated[list[Address], Listed] = []
    interfaces: Annotated[list[str], Listed] = []
    protect: Annotated[dict[PrefixField, PrefixSettings], Keyed] = {}
    exporters: Annotated[dict[PrefixField, ExporterSettings], Keyed] = {}
    count_at: Annotated[list[CountingPointField], Listed] = []
    silent_seconds: float = Field(default=120, ge=1, le=1e7)
    model: Path | None = None
    state: Path | None = None
    retention_days: float = Field(default=90, gt=0, le=36_500)
    http: Http = Http()
    alerts: list[Alert] = []
    webhooks: list[Webhook] = []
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
    def _may_enforce(self) -> Self:
        if self.response.mode != "propose" and not self.protect:
            raise ValueError("enforcement needs the prefixes that it may touch: set protect")
        return self

    @model_validator(mode="after")
    def _limits_are_watched(self) -> Self:
        for prefix in (each.prefix for each in self.limits if each.prefix and self.protect):
            if not any(contains(own, prefix) or contains(prefix, own) for own in self.protect):
                raise ValueError(f"the limit on {prefix} could never fire, as it is not protected")
        return self

    def of_target(self, target: str) -> PrefixSettings:
        return longest_match(self.protect, parsed(target)) or PrefixSettings()

    def of_incident(self, incident: Incident) -> PrefixSettings:
        """Those of the protected side."""
        is_from_host = incident.origin and "@" not in incident.origin
        return self.of_target(str(incident.origin) if is_from_host else incident.target)

    def thresholds(self) -> Thresholds:
        limits = (
            Limit(each.prefix, each.per, each.pps or math.inf, each.bps or math.inf)
            for each in self.limits
        )
        return Thresholds(Surge(**self.surge.model_dump()), tuple(limits))

    def policy(self) -> Policy:
        """Exporters that are named by address are trusted, since a rule must not blind us."""
        response = self.response
        routers = [each for each in self.exporters if each.num_addresses == 1]
        routers = [each for each in routers if not each.is_loopback]
        return Policy(
            tuple(self.protect),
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
            tuple((prefix, own.black_hole_bps or math.inf) for prefix, own in self.protect.items()),
            tuple(dict.fromkeys(response.interfaces)),
        )


def read_settings(file: Path | None, options: Mapping[str, Any]) -> Settings:
    """Lists among the options add to the file's, and other options replace its values."""
    given = _read(file) if file else {}
    for key in ("model", "state"):
        if file and isinstance(given.get(key), str):
            given[key] = file.parent / os.path.expanduser(given[key])  # noqa: PTH111
    response = given.get("response")
    if file and isinstance(response, dict) and isinstance(response.get("routes_file"), str):
        response["routes_file"] = (file.parent / response["routes_file"]).absolute()
    http = {"address": options.get("http"), "token": os.environ.get(TOKEN_VARIABLE)}
    for key, value in {**options, "http": {k: v for k, v in http.items() if v}}.items():
        own = _as_list(given.get(key)) if isinstance(value, list) else given.get(key)
        if isinstance(own, list) and isinstance(value, list):
            given[key] = own + [each for each in value if each not in own]
        elif isinstance(own, dict) and isinstance(value, list):
            given[key] = {prefix: {} for prefix in value} | own
        elif isinstance(own, dict) and isinstance(value, dict):
            given[key] = own | value
        elif value:
            given[key] = value
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(_problem, error.errors()[:5]))
        raise InputError(f"{file}: {problems}" if file else problems) from None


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
    is_secret = steps[:1] in (["alerts"], ["webhooks"], ["http"]) and steps[-1] != "severity"
    is_plain = error["type"] != "value_error" and isinstance(error["input"], str | int | float)
    if is_plain and not is_secret:
        message += f", not {error['input']!r}"
    place = ".".join(step for step in steps if step != "[key]")
    return f"{place}: {message}" if place else str(message)
