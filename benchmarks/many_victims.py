"""How soon `watch` has rules for 100 victims at once: python -m benchmarks.many_victims"""

import time

import numpy as np

from benchmarks.common import heading, isolate, row
from surgewatch.core.addresses import contains, parsed
from tests.export_builders import sflow
from tests.live import Process, reflected, send

LAYOUTS = {
    "in 100 networks": [f"{11 + n}.1.1.7" for n in range(100)],
    "in one /16": [f"198.18.{n}.7" for n in range(100)],
    "in one /24": [f"198.18.0.{2 * n}" for n in range(100)],
}
_SECONDS, _SAMPLES_A_SECOND = 15, 20


def seconds_to_rules(victims: list[str]) -> tuple[int, list[float]]:
    """Each gets 20,000 NTP answers a second, as sFlow at 1:1000."""
    rng, since = np.random.default_rng(0), {}
    rounds = [
        [
            sflow(*(reflected(rng, v) for v in victims[at : at + 10]), rate=1000)
            for at in range(0, 100, 10)
        ]
        for _ in range(_SECONDS * _SAMPLES_A_SECOND)
    ]
    with Process("--listen", "127.0.0.1:0") as watch:
        began, read = time.monotonic(), 0
        for number, datagrams in enumerate(rounds):
            time.sleep(max(began + number / _SAMPLES_A_SECOND - time.monotonic(), 0))
            send(watch.port, *datagrams)
            events, read = watch.events[read : (end := len(watch.events))], end
            for target in (parsed(event["target"]) for event in events if event["rules"]):
                covered = [each for each in victims if contains(target, parsed(each))]
                since = dict.fromkeys(covered, time.monotonic() - began) | since
        return len({event["id"] for event in watch.events}), list(since.values())


if __name__ == "__main__":
    isolate("benchmarks.many_victims")
    heading("Victims", "Incidents", "With rules", "The first after", "The last after")
    for name, victims in LAYOUTS.items():
        incidents, seconds = seconds_to_rules(victims)
        row(name, incidents, len(seconds), f"{min(seconds):.1f} s", f"{max(seconds):.1f} s")
