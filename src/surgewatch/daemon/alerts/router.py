"""Who hears what. It remembers whom it has told of an incident, and tells just those of its end."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from surgewatch.config import Settings
from surgewatch.core.addresses import contains, parsed, text_of
from surgewatch.core.incident import SEVERITIES, Event, Incident
from surgewatch.core.wording import some_of
from surgewatch.daemon.alerts.messages import (
    Message,
    Told,
    message_for_script,
    message_on_false_mark,
    message_on_incident,
    message_on_rule,
)
from surgewatch.daemon.alerts.receiver import Receiver
from surgewatch.daemon.alerts.scripts import ScriptChannel
from surgewatch.daemon.alerts.subscriptions import Subscription
from surgewatch.mitigation.managed import AuditEntry, RuleNews

Alerts = list[tuple[Receiver, Message]]
_SEPARATOR = ","
_DIRECTIONS = {"inbound": "incoming", "outbound": "outgoing"}


class Router:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.receivers: dict[str, Receiver] = {}
        self.told: dict[str, Told] = {}
        """By open incident."""
        self._failed_rules: set[str] = set()
        self._failed_scripts: set[str] = set()

    def follow(self, settings: Settings, subscriptions: list[Subscription]) -> list[Receiver]:
        """Returns those that are gone. One that is owed an end stays until the next change."""
        self._settings, self._policy = settings, settings.policy()
        self._by_customer: defaultdict[str | None, list[Subscription]] = defaultdict(list)
        kept = {}
        for each in subscriptions:
            self._by_customer[each.customer].append(each)
            if each.receiver not in kept:
                new = Receiver(each.name, each.receiver, each.channel, self._say)
                kept[each.receiver] = receiver = self.receivers.get(each.receiver, new)
                receiver.name, receiver.channel = each.name, each.channel
        owed = {name for told in self.told.values() for name in told}
        for name, receiver in self.receivers.items():
            if name in owed and (_is_script(receiver) or not receiver.problem):
                kept.setdefault(name, receiver)
        gone = [each for name, each in self.receivers.items() if name not in kept]
        self.receivers = kept
        self._failed_scripts &= kept.keys()
        return gone

    def resume(self, incident: Incident, told: Told | None) -> None:
        """One that an earlier run left open. If that run kept no list, it told all who hear."""
        heard = [each for each in self._hearing(incident) if not each.is_script]
        assumed: Told = {each.receiver: incident.severity for each in heard}
        self.told[incident.id] = assumed if told is None else told

    def _subscribed(self, customers: list[str]) -> list[Subscription]:
        return [each for name in (None, *customers) for each in self._by_customer.get(name, ())]

    def _hearing(self, incident: Incident) -> list[Subscription]:
        settings, hearing = self._settings, []
        alert_from = settings.of_incident(incident).alert_from
        for each in self._subscribed(settings.ownership.of(incident)):
            least = [each.severity]
            if not each.is_script:
                least.append(alert_from)
                least += [settings.customers[each.customer].alert_from] if each.customer else []
            if SEVERITIES.index(incident.severity) >= max(map(SEVERITIES.index, least)):
                hearing.append(each)
        return hearing

    def _name_for(self, receiver: str, incident: Incident) -> str:
        """A customer's receiver learns no other customer's name."""
        customers = self._settings.ownership.of(incident)
        own = [each.customer for each in self._subscribed(customers) if each.receiver == receiver]
        names = customers if None in own else list(filter(None, dict.fromkeys(own)))
        return some_of(names)

    def on_incident(self, event: Event, is_muted: bool) -> Alerts:
        """An incident is news when it reaches a receiver's severity, rises, and ends."""
        incident, alerts = event.incident, []
        told = self.told.setdefault(incident.id, {})
        if event.kind == "end":
            self._hand_on_bans(told, event.absorbed_by)
            alerts = self._last_words(incident, lambda name: message_on_incident(event, name))
            del self.told[incident.id]
            return alerts
        for each in () if is_muted else self._hearing(incident):
            receiver, earlier = self.receivers[each.receiver], told.get(each.receiver)
            if each.is_script:
                alerts += self._ban(receiver, incident, each.customer)
            elif earlier not in SEVERITIES[SEVERITIES.index(incident.severity) :]:
                told[receiver.id] = incident.severity
                own = replace(event, kind="update" if earlier else "start")
                name = self._name_for(receiver.id, incident)
                alerts.append((receiver, message_on_incident(own, name)))
        return alerts

    def on_false_mark(self, incident: Incident) -> Alerts:
        return self._last_words(incident, lambda name: message_on_false_mark(incident, name))

    def forget(self, incident: Incident) -> None:
        """Its next event is news to all."""
        self.told.pop(incident.id, None)

    def _hand_on_bans(self, told: Told, absorbed_by: str | None) -> None:
        """The attack on a host goes on within a carpet, and so does its ban."""
        if absorbed_by in self.told:
            for name in [name for name, what in told.items() if what not in SEVERITIES]:
                carpet = self.told[absorbed_by]
                carpet[name] = _SEPARATOR.join(_sides(carpet, name) | _sides(told, name))

    def _last_words(self, incident: Incident, message_for: Callable[[str], Message]) -> Alerts:
        told, alerts = self.told.get(incident.id, {}), []
        for name, what in list(told.items()):
            if what not in SEVERITIES:
                alerts += self._unban(name, incident)
            elif receiver := self.receivers.get(name):
                alerts.append((receiver, message_for(self._name_for(name, incident))))
        return alerts

    def _unban(self, name: str, incident: Incident) -> Alerts:
        told, alerts = self.told[incident.id], []
        sides = _sides(told, name)
        del told[name]
        for side in (each for each in sides if not self._is_banned(name, each)):
            if script := self.receivers.get(name):
                alerts.append((script, message_for_script(incident, side, "unban")))
            else:
                text = f"{side} is still banned, by a script that the settings no longer name."
                self._say(text)
                alerts += self.on_service(Message.notice("script_failed", text, script=name))
        return alerts

    def _ban(self, script: Receiver, incident: Incident, customer: str | None) -> Alerts:
        """Again if the incident has grown to a wider prefix."""
        told, alerts = self.told[incident.id], []
        for address in self._to_ban(incident, customer):
            side = f"{address} {_DIRECTIONS[incident.direction]}"
            if not self._is_banned(script.id, side):
                alerts.append((script, message_for_script(incident, side, "ban")))
            told[script.id] = _SEPARATOR.join(_sides(told, script.id) | {side: None})
        return alerts

    def _to_ban(self, incident: Incident, customer: str | None) -> list[str]:
        """A script may black-hole all that it is given, so it gets only what a rule may cover."""
        if not incident.protected_side:
            return []
        whole, ownership = parsed(incident.protected_side), self._settings.ownership
        parts = [whole]
        if customer and ownership.owner_of_all(whole) != customer:
            inside = (each for each in ownership.prefixes[customer] if contains(whole, each))
            parts = [each for each in inside if ownership.owner_of_all(each) == customer]
        return [text_of(e) for e in parts if self._policy.pieces_of(text_of(e)) == [e]]

    def _is_banned(self, script: str, side: str) -> bool:
        """A host that floods two victims has two incidents, and one ban."""
        return any(side in _sides(told, script) for told in self.told.values())

    def on_rule(self, news: RuleNews, incident: Incident | None, is_muted: bool) -> Alerts:
        """To those who hear of its incident. The operator also hears of each failure and ban."""
        if incident:
            hearing = [] if is_muted else self._hearing(incident)
            chosen = [each.receiver for each in hearing] + list(self.told.get(incident.id, ()))
        else:
            customers = self._settings.ownership.within(parsed(news.target))
            chosen = [each.receiver for each in self._subscribed(customers)]
        if news.mitigation.state == "failed" or news.mitigation.id in self._failed_rules:
            chosen += [each.receiver for each in self._subscribed([])]
        self._failed_rules.discard(news.mitigation.id)
        if news.mitigation.state == "failed":
            self._failed_rules.add(news.mitigation.id)
        return self._to(chosen, message_on_rule(news))

    def on_service(self, message: Message) -> Alerts:
        """Customers do not hear of the operator's own troubles."""
        return self._to([each.receiver for each in self._subscribed([])], message)

    def _to(self, names: list[str], message: Message) -> Alerts:
        receivers = (self.receivers.get(name) for name in dict.fromkeys(names))
        return [(each, message) for each in receivers if each and not _is_script(each)]

    def on_scripts(self) -> Alerts:
        """Each failure, and the first success after one."""
        notices = []
        for script in filter(_is_script, self.receivers.values()):
            while script.given_up:
                self._failed_scripts.add(script.id)
                notices.append(("script_failed", script.given_up.popleft(), script.name))
            if script.id in self._failed_scripts and not script.problem:
                self._failed_scripts.remove(script.id)
                notices.append(("script_back", f"{script.name} works again.", script.name))
        messages = (Message.notice(event, text, script=name) for event, text, name in notices)
        return [alert for each in messages for alert in self.on_service(each)]

    def take_script_runs(self) -> list[AuditEntry]:
        entries = []
        for script in filter(_is_script, self.receivers.values()):
            while script.settled:
                message, when, has_worked = script.settled.popleft()
                outcome = "was run" if has_worked else "failed"
                text, incident = (
                    f"A script {outcome}: {message.text}",
                    message.payload["input"]["id"],
                )
                entries.append(
                    AuditEntry(when, "script", script.name, incident=incident, text=text)
                )
        return entries


def _sides(told: Told, script: str) -> dict[str, None]:
    """What the script has banned for one incident, in order."""
    return dict.fromkeys(told[script].split(_SEPARATOR)) if script in told else {}


def _is_script(receiver: Receiver) -> bool:
    return isinstance(receiver.channel, ScriptChannel)
