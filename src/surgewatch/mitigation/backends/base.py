"""What every mitigation back end has in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from surgewatch.core.rule import Rule

Expiries = Mapping[Rule, float]
"""Rules, each with the time that it expires, in seconds since 1970."""


@dataclass(frozen=True)
class Effect:
    """What a back end finds of a rule that it was given."""

    problem: str = ""
    """Why it is not in force."""
    is_pending: bool = False
    is_unknown: bool = False
    """It has a problem, but may be in force all the same."""
    dropped: tuple[int, int] | None = None
    """Packets and bytes, if the back end counts them."""
    is_lost: bool = False
    """Someone has removed it, so it helps to apply it again."""


class Backend(Protocol):
    """It gets the rules of all formats, and has three duties toward those that it takes.

    A rule applies only to its `Policy.destinations_of`, and never to what is trusted.
    It must expire on time even if the service has died. And every call must end in bounded time.
    """

    def can_express(self, rule: Rule) -> bool:
        """It passes over the rules that it cannot."""
        ...

    def render(self, rules: Expiries, now: float) -> str:
        """As text, for loading by hand."""
        ...

    def apply(self, rules: Expiries, now: float) -> dict[Rule, str]:
        """Put these rules in force and no others. Returns those that are not, each with the cause.

        If it could change nothing, it raises `InputError`, and no other error.
        """
        ...

    def read_back(self, rules: Expiries, now: float) -> dict[Rule, Effect]:
        """Of those that it can express. It raises `InputError` if it cannot tell."""
        ...
