"""What every mitigation back end has in common."""

from collections.abc import Mapping
from typing import Protocol

from surgewatch.core.rule import Rule

Expiries = Mapping[Rule, float]
"""Rules, each with the time that it expires, in seconds since 1970."""


class Backend(Protocol):
    def can_express(self, rule: Rule) -> bool:
        """It passes over the rules that it cannot."""
        ...

    def render(self, rules: Expiries, now: float) -> str:
        """As text, for loading by hand."""
        ...

    def apply(self, rules: Expiries, now: float) -> dict[Rule, str]:
        """Put these rules in force and no others. Returns those that are not, each with the cause.

        It raises `InputError` if it could change nothing.
        """
        ...
