"""`watch` under load, with reloads, restarts and `kill -9`: python -m benchmarks.restarts [RUNS]

One attack goes on throughout. It must stay one incident, with a script's bans and unbans in turn.
"""

import random
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import requests

from benchmarks.common import heading, isolate, row
from benchmarks.watch_load import Router, process_figures
from tests.live import Process, amplification, eventually
from tests.packet_builders import SERVER

_RATE, _PORT = 50_000, 2055
_SETTINGS = f"""
listen = "127.0.0.1:{_PORT}"
protect = ["203.0.113.0/24", "198.18.0.0/15"]
state = "state"
scripts = [{{path = "script"}}]
[http]
address = "127.0.0.1:0"
[response]
mode = "automatic"
via = "flowspec"
routes_file = "routes"
"""


def _run(folder: Path, router: Router, rng: random.Random) -> set[str]:
    ending = rng.choice([signal.SIGTERM, signal.SIGKILL])
    with Process("--config", folder / "watch.toml") as watch:
        for _ in range(3):
            router.send(_PORT, _RATE, rng.uniform(1, 5))
            watch.popen.send_signal(signal.SIGHUP)
        own = eventually(lambda: {e["id"] for e in watch.events if e["target"] == SERVER})
        problems = requests.get(watch.url("/api/status")).json()["problems"]
        memory, status = process_figures(watch)[0], watch.end(ending)
        row(ending.name, status, f"{memory:.0f} MiB", bool(watch.said("Traceback")), problems)
    return own


if __name__ == "__main__":
    isolate(__spec__.name)
    with tempfile.TemporaryDirectory() as name:
        folder, router, rng, incidents = Path(name), Router(), random.Random(0), set()
        (folder / "watch.toml").write_text(_SETTINGS)
        (folder / "script").write_text(f"#!/bin/sh\n[ $1 != {SERVER} ] || echo $4 >> {name}/runs\n")
        (folder / "script").chmod(0o700)
        heading("Ended by", "Status", "Memory", "Traceback", "Problems")
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 20):
            with amplification(_PORT):
                incidents |= _run(folder, router, rng)
        print("Incidents:", len(incidents), "The script:", *(folder / "runs").read_text().split())
        for path in folder.glob("state/*.sqlite"):
            with closing(sqlite3.connect(path)) as database:
                print(path.name, *database.execute("PRAGMA integrity_check").fetchone())
