"""The rules of many incidents as one text, for loading by hand."""

import logging
from collections.abc import Sequence

from surgewatch.core.incident import Incident
from surgewatch.core.rule import Rule, RuleFormat
from surgewatch.mitigation.backends.selection import backend_for_text
from surgewatch.mitigation.policy import Policy

log = logging.getLogger(__name__)


def rules_text(
    incidents: Sequence[Incident], policy: Policy, format: RuleFormat, now: float
) -> str:
    """The largest incidents come first. Comments say what has no rule, and why."""
    backend = backend_for_text(format, policy)
    rules: dict[str, Rule] = {}
    remarks, room, over = [], policy.max_rules, 0
    for incident in sorted(incidents, key=lambda each: -each.peak_pps):
        own = list(filter(backend.can_express, policy.rules_for(incident, [format])))
        for rule in (each for each in own if each.id not in rules):
            if policy.size_of(rule, [format]) > room:
                over += 1
                continue
            rules[rule.id], room = rule, room - policy.size_of(rule, [format])
            if rule.needs_approval:
                log.warning("Check before loading, for %s: %s. %s", rule.target, rule, rule.note)
            if format != "nftables":
                remarks.append(f"{rule.target}: {rule}; {rule.estimates}. {rule.note}".strip())
        if format == "rtbh":
            notes = [] if own else ["No black hole: it is a prefix, or is to be spared."]
        else:
            notes = [n for n in incident.rule_notes if format == "flowspec" or "FlowSpec" not in n]
        remarks += [f"{incident.target}: {note}" for note in notes if not over]
    remarks += [f"{over:,} more rules are over the cap of {policy.max_rules}."] * bool(over)
    head = "".join(f"# {remark}\n" for remark in remarks)
    if not rules:
        return head
    return head + backend.render(dict.fromkeys(rules.values(), now + policy.rule_seconds), now)
