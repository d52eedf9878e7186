"""The share of real clients' requests that succeed: python -m benchmarks.lab [RUNS [ATTACK...]]

Each attack runs without a defence, and against `watch` in automatic mode with otherwise default
settings. It needs root, nginx, dnsmasq, hping3, slowhttptest and wrk.
"""

import asyncio
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import surgewatch
from benchmarks.common import SURGEWATCH, heading, row
from benchmarks.lab.clients import REGULARS, SERVICES, Attempt, visits
from benchmarks.lab.site import GAME_PORT, SERVER, running, site
from tests.live import Process

_CALM_SECONDS, _ATTACK_SECONDS, _SETTLING_SECONDS = 16, 36, 5
_FORGED = f"hping3 {SERVER} --quiet --numeric --rand-source --interval u150"
_SLOW = f"slowhttptest -u http://{SERVER}/ -c 1000 -r 200 -p 100 -l 100"


@dataclass(frozen=True)
class Attack:
    call: str
    service: str = "web"
    link_mbit: int = 1


ATTACKS = {
    "syn": Attack(f"{_FORGED} --syn -p 80"),
    "syn-options": Attack(f"{_FORGED} --syn -p 80 --tcp-mss 1460 --tcp-timestamp"),
    "ack": Attack(f"{_FORGED} --ack -p 80"),
    "reflection": Attack(f"{_FORGED} --udp --baseport 123 --keep -p 40000 --data 440", "dns", 5),
    "game-port": Attack(f"{_FORGED} --udp -p {GAME_PORT} --data 100", "game"),
    "slowloris": Attack(f"{_SLOW} -H", link_mbit=20),
    "slow-post": Attack(f"{_SLOW} -B", link_mbit=20),
    "costly": Attack(f"wrk -t1 -c150 -d100 --timeout 60 http://{SERVER}/search", link_mbit=20),
}
# It leaves the clients alone, so only the rule can harm them.
_HARMLESS = Attack(f"{_FORGED} --syn -p 80", link_mbit=100)


@dataclass(frozen=True)
class Outcome:
    attack_start: float
    attempts: list[Attempt]
    audit: list[dict[str, str]]

    def time_of(self, action: str) -> float | None:
        times = [each["time"] for each in self.audit if each["action"] == action]
        return datetime.fromisoformat(times[0]).timestamp() if times else None

    def success(self, service: str, of_regulars: bool = True) -> float:
        """From 5 s after the first rule, or else after the attack's start."""
        since = (self.time_of("applied") or self.attack_start) + _SETTLING_SECONDS
        served = [
            each.is_served
            for each in self.attempts
            if (each.service, each.address in REGULARS) == (service, of_regulars)
            and each.time > since
        ]
        return sum(served) / max(len(served), 1)

    @property
    def clients_named(self) -> set[str]:
        named = re.findall(r"[\d.]{7,}", " ".join(each["text"] for each in self.audit))
        return {each.address for each in self.attempts} & set(named)


def run(attack: Attack, seed: int, program: list | None, settings: str = "") -> Outcome:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        at = stack.enter_context(site(folder, attack.link_mbit))
        text = f'protect = "{SERVER}"\n[response]\nmode = "automatic"\n{settings}'
        (folder / "settings").write_text(text)
        if program:
            options = "--interface", "in0", "--config", folder / "settings", "--state", folder
            stack.enter_context(Process(*options, prefix=at.router.prefix, program=program))
        start = time.time() + _CALM_SECONDS

        def visit() -> list[Attempt]:
            with at.outside.entered():
                seconds = _CALM_SECONDS + _ATTACK_SECONDS
                return asyncio.run(visits(seconds, seed, lambda: time.time() > start))

        visiting = stack.enter_context(ThreadPoolExecutor(1)).submit(visit)
        time.sleep(_CALM_SECONDS)
        with running(at.outside, *attack.call.split()):
            attempts = visiting.result()
        return Outcome(start, attempts, surgewatch.Rules(folder).audit() if program else [])


def _shares(values) -> str:
    return ", ".join(f"{each:.1%}" for each in values)


def report(runs: int, names: list[str]) -> None:
    heading(
        "Attack",
        "No defence",
        "Automatic, the worst service",
        "New clients",
        "Seconds to the rule",
        "Clients named",
        "Rules",
    )
    for name in (each for each in names if each in ATTACKS):
        attack = ATTACKS[name]
        with ThreadPoolExecutor(1) as beside:  # two sites at once, to halve the wait
            undefended = beside.map(run, [attack] * runs, range(runs), [None] * runs)
            defended = [run(attack, seed, [SURGEWATCH]) for seed in range(runs)]
        delays = [
            (each.time_of("applied") or float("nan")) - each.attack_start for each in defended
        ]
        texts = {
            re.sub(r"^\S+ |, for \S+ s$", "", entry["text"])
            for each in defended
            for entry in each.audit
        }
        row(
            name,
            _shares(each.success(attack.service) for each in undefended),
            _shares(min(map(each.success, SERVICES)) for each in defended),
            _shares(each.success(attack.service, of_regulars=False) for each in defended),
            ", ".join(f"{each:.1f}" for each in delays),
            sum(len(each.clients_named) for each in defended),
            "; ".join(sorted(texts)),
        )
    for seed in range(runs * ("harmful" in names)):
        program = [sys.executable, "-m", "benchmarks.lab.harmful"]
        outcome = run(_HARMLESS, seed, program, 'severity = "low"')
        applied, lifted = map(outcome.time_of, ("applied", "withdrawn"))
        held = f"{lifted - applied:.1f} s" if applied and lifted else "never"
        print(f"A harmful rule was lifted after {held}:", *(e["action"] for e in outcome.audit))


if __name__ == "__main__":
    report(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or [*ATTACKS, "harmful"])
