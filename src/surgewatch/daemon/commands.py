"""What a user can ask of a running service, whether by the command line, Python or HTTP."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from surgewatch.daemon.history.period import Period
from surgewatch.daemon.silences import NewSilence
from surgewatch.mitigation.bans import Ban


class ListRequest(BaseModel, extra="forbid"):
    action: Literal["list"]


class ResumeRequest(BaseModel, extra="forbid"):
    action: Literal["resume"]
    names: list[str] = Field(default=[], max_length=0)


class ChangeRequest(BaseModel, extra="forbid"):
    action: Literal["approve", "withdraw"]
    names: list[str]
    """It must be given, since to withdraw with none is to withdraw everything."""


class BanRequest(BaseModel, extra="forbid"):
    action: Literal["ban"]
    ban: Ban


class UnbanRequest(BaseModel, extra="forbid"):
    action: Literal["unban"]
    target: str


class MarkRequest(BaseModel, extra="forbid"):
    action: Literal["mark"]
    incident: str
    is_attack: bool


class SilenceRequest(BaseModel, extra="forbid"):
    action: Literal["silence"]
    silence: NewSilence


class UnsilenceRequest(BaseModel, extra="forbid"):
    action: Literal["unsilence"]
    silence: str


class ReloadRequest(BaseModel, extra="forbid"):
    action: Literal["reload"]


class HistoryRequest(BaseModel, extra="forbid"):
    action: Literal["history"]
    series: str
    period: Period


RuleCommand = ResumeRequest | ChangeRequest | BanRequest | UnbanRequest
StoredCommand = MarkRequest | SilenceRequest | UnsilenceRequest
"""These need only the state, so they also work while no service runs."""
Command = RuleCommand | StoredCommand
ControlRequest = Annotated[
    ListRequest | HistoryRequest | ReloadRequest | Command, Field(discriminator="action")
]
