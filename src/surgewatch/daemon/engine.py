"""The detection loop."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from threading import Event as Flag
from weakref import WeakKeyDictionary

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet, longest_match, parsed
from surgewatch.core.background import in_background
from surgewatch.core.baseline import Baselines, LongBaselines
from surgewatch.core.flow import FLOW, Flows
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import Event, Incident, moment
from surgewatch.core.thresholds import Limit, Thresholds
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import counted, duration
from surgewatch.daemon.counters.link_rates import LinkRates
from surgewatch.daemon.counters.top_targets import TopTargets
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.history.recorder import Recorder
from surgewatch.daemon.setup import Setup
from surgewatch.daemon.status import ExporterStatus, FeedStatus, Status
from surgewatch.daemon.storage.writer import Snapshot
from surgewatch.detection.classifier import FixedVerdict
from surgewatch.detection.partitions import Steerings
from surgewatch.detector import Detector
from surgewatch.inputs.inside_interfaces import InsideInterfaces
from surgewatch.inputs.live.backlog import STALL_NS
from surgewatch.inputs.live.feeds import LiveInput
from surgewatch.inputs.live.overload import OverloadSampler
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.netflow.conversion import observations_from
from surgewatch.inputs.netflow.exporter import Exporter
from surgewatch.inputs.netflow.records import Fault
from surgewatch.inputs.once import CountOnce
from surgewatch.inputs.origins import Origins
from surgewatch.inputs.pcap.datagrams import DATAGRAM, Datagrams
from surgewatch.tracking.tracker import may_be_hidden, pause_ns

_CYCLE_SECONDS = 0.025
_BASELINE_SECONDS = 10
_LONG_BASELINE_SECONDS = 900
_RUNNING_SECONDS = 30
_STRANGER_NS = 600 * NANOSECONDS


class Engine:
    def __init__(
        self, setup: Setup, live_input: LiveInput, dispatcher: Dispatcher, recorder: Recorder
    ) -> None:
        self._settings = settings = setup.settings
        self._live_input, self._dispatcher, self._recorder = live_input, dispatcher, recorder
        _compile(has_exports=bool(settings.listen))
        self._new_setups: deque[Setup] = deque(maxlen=1)
        self._interfaces_heard_ns: dict[str, int] = {}
        self._top_targets = TopTargets()
        self._detector = Detector(
            setup.model,
            new_key(),
            settings.protected,
            workers=settings.workers,
            judges_aside=settings.workers > 1,
            is_live=True,
            on_counters=self._top_targets.add,
            thresholds=settings.thresholds(),
            interface_names=live_input.inside.names,
        )
        self._excused: set[str] = set()
        self._saved_revisions: WeakKeyDictionary[Exporter, int] = WeakKeyDictionary()
        self._name_of = lru_cache(4096)(self._exporter_name)
        self._started_ns = time.time_ns()
        self._reported_ns = live_input.clock.now_ns()
        self._said_lost = dict.fromkeys(live_input.backlogs, 0)
        self.status = Status(self._started_ns)
        self.traffic = LinkRates()

    def run(
        self, stopping: Flag, baselines: Baselines | None, long_baselines: LongBaselines | None
    ) -> None:
        self._detector.advance(self._live_input.drained_ns)
        if baselines is not None:
            self._detector.restore(baselines)
        if long_baselines is not None:
            self._detector.restore_long(long_baselines)
        reported = saved = saved_long = began = time.monotonic()
        while not stopping.wait(max(began + _CYCLE_SECONDS - time.monotonic(), 0)):
            began = time.monotonic()
            self._cycle()
            if began - reported >= 1:
                self._report(began - reported)
                self._say_stalls()
                with_baselines = began - saved >= _BASELINE_SECONDS
                with_long = began - saved_long >= _LONG_BASELINE_SECONDS
                self._dispatcher.writer.add_snapshot(self._snapshot(with_baselines, with_long))
                saved_long = began if with_long else saved_long
                self._excuse_false_incidents()
                ahead_ns = self._live_input.clock.system_ahead_ns
                lost_ns = [each - ahead_ns for each in self.status.lost_feeds_ns]
                self._detector.wait_for_feeds(lost_ns)
                second = self._detector.clock.now_ns // NANOSECONDS
                self._dispatcher.enforcer.review(self._detector.clients, second)
                reported, saved = began, began if with_baselines else saved
        self._cycle()
        self._dispatcher.writer.add_snapshot(self._snapshot(with_baselines=True, with_long=True))
        for event in self._detector.finish():
            is_running = event.kind == "end" and self._may_be_running(event.incident)
            self._pass_on([replace(event, interrupted=is_running)])

    def _may_be_running(self, incident: Incident) -> bool:
        """A router may still be holding its next record back."""
        longest_ns = pause_ns(incident.estimated, round(incident.peak_seconds * NANOSECONDS))
        silence_ns = _RUNNING_SECONDS * NANOSECONDS + longest_ns - tuning.PAUSE_NS
        return incident.end > moment(self._live_input.clock.now_ns() - silence_ns)

    def follow(self, setup: Setup) -> None:
        """From the next cycle on. Any thread may call this."""
        self._new_setups.append(setup)

    def _take_up(self, setup: Setup) -> None:
        self._settings = settings = setup.settings
        live_input = self._live_input
        live_input.collector.reconfigure(settings.senders, settings.protected)
        if settings.listen:
            live_input.collector.expect_named()
        live_input.once.count_at(settings.count_at)
        live_input.inside.protected = settings.protected.ranges
        self._name_of.cache_clear()
        thresholds = settings.thresholds()
        self._pass_on(self._detector.reconfigure(setup.model, settings.protected, thresholds))

    def _cycle(self) -> None:
        if self._new_setups:
            self._take_up(self._new_setups.popleft())
        if step_ns := self._live_input.clock.take_step_ns():
            self._follow_system_clock(step_ns)
        for flows, steerings in in_background(self._prepared(), 2, self._settings.workers):
            self._pass_on(self._detector.add(flows, steerings))
            self._recorder.add(flows, self._live_input.clock.system_ahead_ns)
        self._pass_on(self._detector.advance(self._live_input.drained_ns))

    def _prepared(self) -> Iterator[tuple[Flows, Steerings]]:
        """Under load a cycle has several batches, and the next is decoded beside the workers."""
        for flows in self._live_input.batches():
            self.traffic.add(flows)
            yield flows, self._detector.steerings_of(flows)

    def _excuse_false_incidents(self) -> None:
        marked = self._dispatcher.writer.false_incidents
        self._detector.excuse([each for each in marked if each.id not in self._excused])
        self._excused = {each.id for each in marked}

    def _pass_on(self, events: list[Event]) -> None:
        """With their times by the system's clock as it is now."""
        if ahead_ns := self._live_input.clock.system_ahead_ns:
            events = [replace(each, incident=each.incident.shifted(ahead_ns)) for each in events]
        self._dispatcher.inbox.put(*map(self._with_lost_feed, events))

    def _with_lost_feed(self, event: Event) -> Event:
        last_ns = event.incident.end.timestamp() * 1e9
        if event.kind == "end" and may_be_hidden(last_ns, self.status.lost_feeds_ns):
            return replace(event, interrupted=True, feed_lost=True)
        return event

    def _feeds_heard(self, now_ns: int) -> tuple[list[int], list[int]]:
        """When each feed was last heard: those that work, and those that are lost."""
        working: list[int] = []
        lost: list[int] = []
        limit = min(self._settings.silent_seconds, tuning.LOST_FEED_SECONDS)
        for exporter in self._live_input.collector.exporters.values():
            is_lost = self._silence_seconds(exporter) > limit
            (lost if is_lost else working).append(exporter.heard_ns or self._started_ns)
        for feed in (each.feed for each in self._live_input.backlogs):
            if feed.name in self._settings.interfaces:
                if not feed.is_down:
                    self._interfaces_heard_ns[feed.name] = now_ns
                heard_ns = self._interfaces_heard_ns.get(feed.name, self._started_ns)
                (lost if feed.is_down else working).append(heard_ns)
        return working, lost

    def _follow_system_clock(self, step_ns: int) -> None:
        self._started_ns += step_ns
        for exporter in self._live_input.collector.exporters.values():
            if exporter.heard_ns:  # or it would seem to have been silent
                exporter.heard_ns += step_ns
        way, length = "forward" if step_ns > 0 else "back", duration(abs(step_ns) / NANOSECONDS)
        self._dispatcher.outbox.put(
            f"The system's clock was set {way} by {length}. Open incidents go on, by the new time."
        )

    def _snapshot(self, with_baselines: bool, with_long: bool) -> Snapshot:
        snapshot = Snapshot(baselines=self._detector.baselines() if with_baselines else None)
        if with_long and self._settings.state:
            snapshot.long_baselines = self._detector.long_baselines()
        for exporter in self._live_input.collector.exporters.values():
            if exporter.datagrams and self._saved_revisions.get(exporter) != exporter.revision:
                snapshot.exporters[exporter.address] = exporter.heard_ns, exporter.saved()
                self._saved_revisions[exporter] = exporter.revision
            if exporter.datagrams and with_baselines:
                snapshot.heard_ns[exporter.address] = exporter.heard_ns
        return snapshot

    def _exporter_name(self, address: str) -> str:
        sender = longest_match(self._settings.exporters, parsed(address))
        return sender.name if sender else ""

    def _silence_seconds(self, exporter: Exporter) -> float:
        heard_ns = (exporter.heard_ns or self._started_ns) - self._live_input.clock.system_ahead_ns
        return self._live_input.silence_ns(heard_ns) / NANOSECONDS

    def _say_stalls(self) -> None:
        for backlog, said in self._said_lost.items():
            if lost := backlog.lost_in_stalls - said:
                self._said_lost[backlog] += lost
                amount = counted(lost, backlog.feed.unit.removesuffix("s"))
                self._dispatcher.outbox.put(
                    f"The service was held up, and lost {amount} on {backlog.feed.name}. "
                    "Volumes lack that traffic."
                )

    def _report(self, seconds: float) -> None:
        live_input, counts, before = self._live_input, self._detector.counts, self.status
        now_ns, traffic = time.time_ns(), self.traffic
        # What waited during a stall may be read after the report that follows it.
        seconds = max(seconds, (live_input.latest_ns - self._reported_ns - STALL_NS) / NANOSECONDS)
        self._reported_ns = live_input.latest_ns
        pps, bps = traffic.close_second(seconds)
        faults = (Fault.NOT_AN_EXPORT, Fault.NOT_ALLOWED, Fault.TOO_MANY_EXPORTERS)
        working_ns, lost_ns = self._feeds_heard(now_ns)
        if working_ns:
            self._recorder.note_heard(max(working_ns) / NANOSECONDS)
        attacked = (each.protected_side for each in self._dispatcher.announced.open.copy().values())
        prefixes = map(parsed, filter(None, attacked))
        self._recorder.attacked_hosts = [each for each in prefixes if each.num_addresses == 1]
        self.status = Status(
            time_ns=now_ns,
            lost_feeds_ns=lost_ns,
            is_blind=not working_ns,
            records=traffic.records,
            packets=traffic.packets,
            ip_bytes=traffic.ip_bytes,
            records_per_second=round((traffic.records - before.records) / seconds),
            pps=pps,
            bps=bps,
            lag_seconds=round(live_input.worst_lag_seconds, 3),
            overload_sampling=round(live_input.worst_sampling, 2),
            windows_judged=counts.windows_judged,
            dropped={fault.name.lower(): live_input.collector.faults[fault] for fault in faults}
            | {
                "records_sampled_out": live_input.sampled_out,
                "flows_forgotten": live_input.once.forgotten,
                "windows_over_budget": counts.windows_over_budget,
                "windows_too_thin": counts.windows_too_thin,
                "targets_displaced": counts.targets_displaced,
                "connections_evicted": counts.connections_evicted,
                "records_without_room": counts.records_without_room,
                "records_not_in_history": self._recorder.records_dropped,
            },
            strangers=[
                address
                for address, heard_ns in live_input.collector.strangers.items()
                if now_ns - heard_ns < _STRANGER_NS
            ],
            feeds=[FeedStatus.of(each) for each in live_input.backlogs],
            exporters=[
                ExporterStatus.of(
                    each,
                    self._name_of(each.address),
                    self._silence_seconds(each),
                    self._settings.silent_seconds,
                )
                for each in live_input.collector.exporters.values()
            ],
            miscounts=live_input.once.warnings(),
            top_targets=self._top_targets.busiest(),
        )
        live_input.worst_lag_seconds, live_input.worst_sampling = 0, 1
        self._dispatcher.inbox.put(self.status)


def _compile(has_exports: bool) -> None:
    """Kernels load at their first call, which must not be in the first attack."""
    classifier = FixedVerdict(10)  # an attack leads through all of them
    thresholds = Thresholds(limits=(Limit(pps=10), Limit(per="total", pps=10)))
    detector = Detector(
        classifier, new_key(), targets=128, on_counters=TopTargets().add, thresholds=thresholds
    )
    flows = np.zeros(200, FLOW)
    flows["arrival_ns"] = flows["end_ns"] = time.time_ns()
    flows["packets"] = flows["sampling_rate"] = flows["ip_bytes"] = 1
    LinkRates().add(flows)
    detector.add(flows)
    detector.reconfigure(classifier, PrefixSet([]), thresholds)
    detector.excuse([each.incident for each in detector.finish()])
    detector.restore_long(detector.long_baselines())
    detector.restore(detector.baselines())
    collector = Collector({})
    Origins([], collector.source_networks).of([])
    if has_exports:
        decoded = collector.decode(Datagrams(np.empty(0, np.uint8), np.empty(0, DATAGRAM)))
        once = CountOnce(inside=InsideInterfaces(PrefixSet(["::/0"])))
        once.flows(observations_from(decoded, once.number_of))
    OverloadSampler().sample(np.zeros(1, FLOW), 2)
