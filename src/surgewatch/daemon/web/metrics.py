"""The service's status for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from surgewatch.core.addresses import parsed
from surgewatch.core.incident import SEVERITIES, VectorName
from surgewatch.core.rule import RuleState
from surgewatch.core.series import DIRECTIONS, customer_series
from surgewatch.core.wording import some_of
from surgewatch.daemon.components import Components

ByLabels = Mapping[Any, float]
"""By the values of the labels."""


def registry_of(daemon: Components) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Metrics(daemon))
    return registry


def _family(name: str, about: str, labels: str, samples: ByLabels) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"surgewatch_{name}", about, labels=labels.split())
    for values, number in samples.items():
        family.add_metric(values, number)
    return family


class _Metrics(Collector):
    def __init__(self, daemon: Components) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        yield from self._of_traffic()
        yield from self._of_incidents()
        yield from self._of_rules()
        yield from self._of_customers()
        yield from self._of_exporters()

    def _of_traffic(self) -> Iterator[Metric]:
        daemon, status = self._daemon, self._daemon.engine.status
        for name, about, number in (
            ("records_total", "Flow records and packets given to the detector.", status.records),
            ("traffic_packets_total", "Packets watched, with sampling undone.", status.packets),
            ("traffic_bytes_total", "IP bytes watched, with sampling undone.", status.ip_bytes),
            ("windows_judged_total", "Windows that the model judged.", status.windows_judged),
            (
                "lag_seconds",
                "Longest wait for the detector in the last second.",
                status.lag_seconds,
            ),
            ("overload_sampling", "One record in so many is judged.", status.overload_sampling),
            ("feeds_lost", "Exporters and interfaces that are lost.", len(status.lost_feeds_ns)),
            ("reload_failing", "1 if the last reload was refused.", daemon.has_reload_failed),
            ("history_failing", "1 if history cannot be saved.", bool(daemon.recorder.problem)),
            ("status_timestamp_seconds", "When the detector last reported.", status.time_ns / 1e9),
            (
                "state_errors_total",
                "Failed writes of the state.",
                daemon.dispatcher.writer.failed_writes,
            ),
        ):
            yield _family(name, about, "", {(): number})
        received = {(feed.name, feed.unit): feed.received for feed in status.feeds}
        yield _family("received_total", "Datagrams or packets read.", "feed unit", received)
        dropped = {(reason, ""): count for reason, count in status.dropped.items()}
        dropped["events_unread", ""] = (
            daemon.dispatcher.outbox.dropped + daemon.dispatcher.inbox.dropped
        )
        for feed in status.feeds:
            dropped |= {("kernel", feed.name): feed.kernel_drops, ("shed", feed.name): feed.shed}
            dropped["undecoded", feed.name] = feed.undecoded
        for each in status.exporters:
            dropped |= {(reason, each.address): count for reason, count in each.faults.items()}
        dropped |= {("not_forwarded", to): n for to, n in daemon.forwarder.dropped.copy().items()}
        about = "What was dropped or used in part only, by reason and by feed or exporter."
        yield _family("dropped_total", about, "reason source", dropped)
        yield _family(
            "target_packets_per_second",
            "The busiest targets.",
            "target",
            {(each.target,): each.pps for each in status.top_targets},
        )

    def _of_incidents(self) -> Iterator[Metric]:
        dispatcher, receivers = (
            self._daemon.dispatcher,
            self._daemon.dispatcher.router.receivers.values(),
        )
        still_open = Counter(
            incident.severity for incident in dispatcher.announced.open.copy().values()
        )
        yield _family(
            "incidents_open",
            "Incidents that have not ended.",
            "severity",
            {(severity,): still_open[severity] for severity in SEVERITIES},
        )
        yield _family(
            "incidents_total",
            "Incidents begun, by main vector.",
            "vector",
            {(str(vector),): dispatcher.started[vector] for vector in VectorName},
        )
        yield _family(
            "alerts_total",
            "Alerts sent or dropped, and failed attempts.",
            "receiver outcome",
            {(each.name, what): n for each in receivers for what, n in each.outcomes.items()},
        )
        waiting = {(each.name,): len(each.waiting) for each in receivers}
        yield _family("alerts_waiting", "Alerts not yet delivered.", "receiver", waiting)
        silences = sum(each.until > time.time() for each in dispatcher.writer.silences)
        yield _family("silences", "Silences in force.", "", {(): silences})

    def _of_customers(self) -> Iterator[Metric]:
        customers, totals = self._daemon.archive.customers, self._daemon.recorder.totals.copy()
        for column, unit in enumerate(("packets", "bytes")):
            samples = {
                (name, direction): totals[series][row, column] if series in totals else 0
                for name, series in ((each, customer_series(each)) for each in customers.prefixes)
                for row, direction in enumerate(DIRECTIONS)
            }
            about = f"A customer's {unit}, with sampling undone."
            yield _family(f"customer_{unit}_total", about, "customer direction", samples)
        still_open = Counter(
            (name, incident.severity)
            for incident in self._daemon.dispatcher.announced.open.copy().values()
            for name in customers.of(incident)
        )
        about = "A customer's incidents that have not ended."
        yield _family("customer_incidents_open", about, "customer severity", still_open)

    def _of_rules(self) -> Iterator[Metric]:
        entries, customers = self._daemon.enforcer.entries(), self._daemon.archive.customers
        for column, unit in enumerate(("packets", "bytes")):
            samples = {
                (rule.id, rule.target, some_of(customers.within(parsed(rule.target)))): dropped[
                    column
                ]
                for rule, dropped in ((each.rule, each.dropped) for each in entries)
                if dropped
            }
            about = f"The {unit} that a rule has dropped, where its back end counts them."
            yield _family(f"rule_dropped_{unit}_total", about, "rule target customer", samples)
        states = Counter(entry.state for entry in entries)
        shown: list[RuleState] = ["in force", "proposed", "pending", "failed"]
        rules = {(each.replace(" ", "_"),): states[each] for each in shown}
        yield _family("rules", "Filter rules.", "state", rules)
        is_failing = {(): bool(self._daemon.enforcer.problem)}
        yield _family("enforcement_failing", "1 if rules cannot be put in force.", "", is_failing)

    def _of_exporters(self) -> Iterator[Metric]:
        exporters = self._daemon.engine.status.exporters
        for name, field, about in (
            ("datagrams_total", "datagrams", "Datagrams of this exporter."),
            ("records_total", "records", "Records and samples decoded."),
            ("silent", "is_silent", "1 if it has sent nothing for too long."),
            ("sampling_rate", "sampling_rate", "One packet in so many is exported."),
            ("clock_skew_seconds", "clock_skew_seconds", "How far its clock is ahead."),
            (
                "delay_seconds",
                "delay_seconds",
                "Mean time from a flow's last packet to its export.",
            ),
            ("lost_ratio", "lost_share", "Share lost on the way, by its sequence numbers."),
        ):
            samples = {(each.address, each.name): getattr(each, field) for each in exporters}
            yield _family(f"exporter_{name}", about, "exporter name", samples)
