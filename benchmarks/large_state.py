"""The state of a large provider after 90 days, made up: python -m benchmarks.large_state

Every customer and 200 hosts have traffic of all classes in both directions at all times, which
compresses worse than real traffic does.
"""

import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from benchmarks.common import WORK
from surgewatch.config import read_settings
from surgewatch.core.incident import SEVERITIES, Event, Vector, VectorName
from surgewatch.core.series import COLUMNS, LINK, SHAPE, WATCHED, customer_series, target_series
from surgewatch.daemon.counters.series import BUSY_HOSTS, Block
from surgewatch.daemon.history.database import TIERS, HistoryDatabase
from surgewatch.daemon.sources import sources_of
from surgewatch.daemon.storage.store import Store
from surgewatch.daemon.storage.stored_incident import StoredIncident
from surgewatch.inputs.origins import Origins
from surgewatch.inputs.source_networks import new_source_networks
from tests.live import WITH_TOKEN
from tests.traffic_builders import Traffic, events_in

CUSTOMERS, INCIDENTS, _DAYS = 500, 100_000, 90
FOLDER = WORK / "large-state"
SETTINGS = FOLDER / "settings.toml"
_CLASS_SHARES = np.array([0.7, 0.03, 0.02, 0.01, 0.03, 0.2, 0.002, 0.005, 0.003])


def _settings() -> str:
    text = 'protect = "198.18.0.0/15"\nstate = "."\n' + WITH_TOKEN
    for number in range(CUSTOMERS):
        prefixes = f"198.{18 + number // 256}.{number % 256}.0/24", f"2001:db8:{number:x}::/48"
        text += f"[customers.customer-{number}]\nprefixes = {list(prefixes)}\n"
    return text


def _an_end() -> Event:
    traffic = Traffic()
    traffic.web(0, 90, 20, 7)
    traffic.amplification(30, 90, 3000, 7)
    traffic.syn_flood(30, 90, 1000, 7)
    return events_in(traffic.flows())[-1]


def _fill_incidents(rng: np.random.Generator) -> None:
    end, settings = _an_end(), read_settings(SETTINGS, {})
    model = settings.policy().with_rules(replace(end.incident, target="198.18.0.7"), end.evidence)
    sources = sources_of(end.evidence, Origins([], new_source_networks()))
    with closing(Store(FOLDER)) as store, store.transaction():
        for number, days in enumerate(np.linspace(_DAYS - 0.1, 0.01, INCIDENTS)):
            shift = time.time() - timedelta(days).total_seconds() - model.end.timestamp()
            subnet = "198.{}.{}".format(*divmod(18 * 256 + int(rng.integers(CUSTOMERS)), 256))
            incident = replace(
                model.shifted(int(shift * 1e9)),
                id=rng.bytes(6).hex(),
                target=f"{subnet}.{rng.integers(256)}" if number % 20 else f"{subnet}.0/24",
                severity=SEVERITIES[rng.integers(3)],
                vectors=[Vector(list(VectorName)[rng.integers(len(VectorName))], None, 1)],
            )
            store.put_incidents([StoredIncident(incident, is_open=False)])
            if number >= INCIDENTS - 12_000:
                store.put_sources(incident.id, sources)
                store.put_windows(incident.id, end.evidence.windows)
        store.forget(0)


def _fill_history(rng: np.random.Generator) -> None:
    names = [LINK, *(customer_series(f"customer-{each}") for each in range(CUSTOMERS))]
    names += [target_series(f"198.18.{each}.7") for each in range(BUSY_HOSTS)]
    now = int(time.time())
    with closing(HistoryDatabase(FOLDER)) as database:
        for name in names:
            level = 2e5 if name == LINK else rng.uniform(100, 2000)
            for tier in TIERS:
                seconds = np.arange((now - tier.kept_seconds) // tier.step, now // tier.step)
                seconds *= tier.step
                pps = level * (1.5 + np.sin(2 * np.pi * seconds / 86_400))
                amounts = rng.gamma(100, 0.01, (len(seconds), *SHAPE)) * [1, 700]
                amounts *= tier.step * pps[:, None, None, None] * _CLASS_SHARES[:, None]
                points = np.full((len(seconds), COLUMNS), tier.step, np.float32)
                points[:, :WATCHED] = amounts.reshape(len(seconds), -1)
                size = tier.chunk_points
                for at in range(0, len(seconds), 20 * size):
                    block = Block(name, tier.step, int(seconds[at]), points[at : at + 20 * size])
                    database.add(block, [tier])
            database.commit()


def large_state() -> Path:
    """Its settings file. It is made once."""
    if not (FOLDER / "done").exists():
        FOLDER.mkdir(exist_ok=True)
        SETTINGS.write_text(_settings())
        rng = np.random.default_rng(0)
        _fill_incidents(rng)
        _fill_history(rng)
        (FOLDER / "done").touch()
    return SETTINGS


if __name__ == "__main__":
    large_state()
