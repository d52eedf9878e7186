"""Rules in several back ends at once, of which any may fail."""

import time

from surgewatch.core.errors import InputError
from surgewatch.core.rule import Rule
from surgewatch.mitigation.backends.base import Backend, Effect, Expiries

Causes = dict[Rule, str]


def apply_all(backends: list[Backend], rules: Expiries) -> tuple[list[str], dict[Backend, Causes]]:
    """The failures of whole back ends, and the rules that each does not hold."""
    failures, left_out = [], {}
    for backend in backends:
        try:
            left_out[backend] = backend.apply(rules, time.time())
        except InputError as error:
            failures.append(str(error))
            left_out[backend] = dict.fromkeys(filter(backend.can_express, rules), str(error))
    return failures, left_out


def effects_of(left_out: dict[Backend, Causes], rules: Expiries) -> dict[str, Effect]:
    """By the rules' IDs. A rule is in force only if it is so in all of its back ends."""
    effects: dict[str, Effect] = {}
    for backend, causes in left_out.items():
        try:
            found = backend.read_back(rules, time.time())
        except InputError as error:
            found = dict.fromkeys(
                filter(backend.can_express, rules), Effect(str(error), is_unknown=True)
            )
        for rule, own in found.items():
            if rule in causes:  # an earlier version of it may still be there, until it expires
                own = Effect(causes[rule], is_unknown=not (own.problem or own.is_pending))
            other = effects.get(rule.id, Effect())
            effects[rule.id] = Effect(
                problem=other.problem or own.problem,
                is_pending=other.is_pending or own.is_pending,
                is_unknown=other.is_unknown or own.is_unknown,
                dropped=other.dropped or own.dropped,
                is_lost=other.is_lost or own.is_lost,
            )
    return effects
