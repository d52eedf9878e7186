"""What the operator should hear about the feeds, said once and not every second."""

from collections.abc import Iterator
from itertools import islice

from surgewatch.core.wording import duration
from surgewatch.daemon.alerts.messages import Message
from surgewatch.daemon.status import ExporterStatus, Status
from surgewatch.inputs.netflow.records import Fault, fault_text

_REPEAT_NS = 3600 * 10**9
_CHANGE_NS = 60 * 10**9
_MOST_SAID = 50_000
_ADVICE = {
    Fault.REDEFINED: " If two routers share this address and port, give each its own domain ID.",
    Fault.NO_SAMPLING_RATE: ' Set sampling_rate under [exporters."{}"].',
    Fault.NO_TEMPLATE: " If this goes on, have it send its templates more often.",
}


def problems_of(status: Status) -> list[str]:
    problems = [
        f"Exporter {each.label} has been silent for {duration(each.silence_seconds)}."
        for each in status.exporters
        if each.is_silent
    ]
    problems += [f"Interface {feed.name} is down." for feed in status.feeds if feed.is_down]
    if status.overload_sampling > 1:
        problems.append(_overload(status))
    return problems + status.miscounts + [_stranger(address) for address in status.strangers[-3:]]


def _overload(status: Status) -> str:
    return (
        f"Overloaded: judging 1 record in {status.overload_sampling:.3g}, "
        "with rates scaled to match."
    )


def _stranger(address: str) -> str:
    return (
        f"Ignoring exports from {address}. If it is your router, give --exporter {address}, "
        f'or add [exporters."{address}"] to the settings.'
    )


class Health:
    def __init__(self, known_silent: set[str]) -> None:
        self._silent = known_silent
        self._said: dict[tuple[str, str], tuple[object, int]] = {}
        self._down: set[str] = set()
        self._now_ns = 0

    def review(self, status: Status) -> Iterator[str | Message]:
        """Lines for the log, and messages that are alerts as well."""
        self._now_ns = status.time_ns
        if len(self._said) > _MOST_SAID:  # senders come and go
            self._said.clear()
        untold = (each for each in status.strangers if self._is_news(each, "stranger", True, 0))
        yield from map(_stranger, islice(untold, 1))  # one a second, whatever comes
        yield from (each for each in status.miscounts if self._is_news(each, "count", True, 0))
        for feed in status.feeds:
            if feed.is_down != (feed.name in self._down):
                self._down ^= {feed.name}
                event, state = (
                    ("interface_down", "down") if feed.is_down else ("interface_up", "up")
                )
                yield Message.notice(
                    event, f"Interface {feed.name} is {state}.", interface=feed.name
                )
        if status.overload_sampling > 1 and self._is_news(
            "", "overload", status.time_ns, _CHANGE_NS
        ):
            yield _overload(status)
        for fault in (Fault.NOT_AN_EXPORT, Fault.TOO_MANY_EXPORTERS):
            count = status.dropped.get(fault.name.lower())
            if count and self._is_news("", fault.name, count, _REPEAT_NS):
                yield f"{fault_text(fault, count)}."
        for exporter in status.exporters:
            yield from self._of_exporter(exporter)

    def _of_exporter(self, exporter: ExporterStatus) -> Iterator[str | Message]:
        address, label = exporter.address, exporter.label
        if exporter.is_silent and address not in self._silent:
            self._silent.add(address)
            text = f"Exporter {label} has sent nothing for {duration(exporter.silence_seconds)}."
            yield Message.notice("exporter_silent", text, exporter=address)
        elif address in self._silent and exporter.datagrams and not exporter.is_silent:
            self._silent.remove(address)
            yield Message.notice(
                "exporter_back", f"Exporter {label} sends again.", exporter=address
            )
        state = (
            exporter.formats,
            exporter.sampling,
            exporter.clock,
            round(100 * exporter.lost_share),
        )
        if exporter.records and self._is_news(address, "health", state, _CHANGE_NS):
            yield (
                f"Exporter {label}: {' and '.join(exporter.formats)}; "
                f"sampling {exporter.sampling}; clock {exporter.clock}; "
                f"delay {duration(exporter.delay_seconds)}; {exporter.lost_share:.1%} lost."
            )
        for name, count in exporter.faults.items():
            if self._is_news(address, name, count, _REPEAT_NS):
                fault = Fault[name.upper()]
                advice = _ADVICE.get(fault, "").format(address)
                yield f"From {label}, {fault_text(fault, count)}.{advice}"

    def _is_news(self, who: str, what: str, state: object, pause_ns: int) -> bool:
        said, said_ns = self._said.get((who, what), (None, 0))
        if state == said or abs(self._now_ns - said_ns) < pause_ns:
            return False
        self._said[who, what] = state, self._now_ns
        return True
