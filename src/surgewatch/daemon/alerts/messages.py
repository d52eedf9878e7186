"""What receivers are told."""

import time
from dataclasses import asdict, dataclass
from typing import Any

from surgewatch.core.incident import Event, Incident
from surgewatch.mitigation.managed import RuleNews
from surgewatch.report.incident_text import headline_of, subject_of, summary_of

Told = dict[str, str]
"""By receiver: the severity that it has heard of, or for a script, what it has banned."""
_WARNINGS = ("exporter_silent", "interface_down", "rule_failed", "script_failed", "reload_failed")
_ALL_CLEAR = ("end", "marked_false", "exporter_back", "interface_up", "script_back", "reloaded")
_RULE_EVENTS = {"in force": "rule_applied", "failed": "rule_failed", "lifted": "rule_lifted"}


@dataclass(frozen=True)
class Message:
    key: str
    """The same if it is sent again."""
    made: float
    title: str
    text: str
    payload: dict[str, Any]

    @classmethod
    def notice(cls, event: str, text: str, **details: object) -> Message:
        payload = {"event": event, "message": text, **details}
        return cls(f"{event}-{time.time_ns()}", time.time(), "surgewatch", text, payload)

    @property
    def urgency(self) -> str:
        """One of Apprise's types."""
        event = self.payload["event"]
        if event in ("start", "update"):
            return "failure" if self.payload["severity"] == "high" else "warning"
        if event in _WARNINGS or "interrupted" in self.payload:
            return "warning"
        return "success" if event in _ALL_CLEAR else "info"

    @property
    def resolves(self) -> bool:
        """What a pager holds open under its `subject` is over."""
        is_over = self.payload["event"] in (*_ALL_CLEAR, "rule_applied", "rule_lifted")
        return is_over and "interrupted" not in self.payload

    @property
    def subject(self) -> str:
        """The same for a problem and for its end."""
        if "rule" in self.payload:
            return f"rule-{self.payload['rule']['id']}"
        kinds = ("id", "incident", "exporter", "interface", "script")
        return str(next((self.payload[each] for each in kinds if each in self.payload), "settings"))

    @property
    def topic(self) -> str:
        """Messages of one topic keep their order."""
        if "arguments" in self.payload:
            return str(self.payload["arguments"][0])
        return str(self.payload.get("incident") or self.subject)


def message_on_incident(event: Event, name: str) -> Message:
    incident = event.incident
    payload = event.as_dict() | ({"name": name} if name else {})
    # After a restart, an incident can start and end again.
    key = f"{incident.id}-{event.kind}-{incident.severity}-{incident.end.timestamp():.0f}"
    return Message(key, time.time(), headline_of(event, name), summary_of(incident), payload)


def message_on_false_mark(incident: Incident, name: str) -> Message:
    text = f"The {subject_of(incident, name)} is marked as a false alarm."
    return Message.notice("marked_false", text, target=incident.target, incident=incident.id)


def message_on_rule(news: RuleNews) -> Message:
    rule = news.mitigation
    details = {"target": news.target, "incident": news.incident, "rule": asdict(rule)}
    text = f"Rule {rule.id} for {news.target}: {rule}."
    return Message.notice(_RULE_EVENTS[rule.state], text, **details)


def message_for_script(incident: Incident, side: str, action: str) -> Message:
    """`side` is the protected address and the direction."""
    arguments = [*side.split(), str(incident.peak_pps), action]
    return Message.notice(
        action, " ".join(arguments), arguments=arguments, input=incident.as_dict()
    )
