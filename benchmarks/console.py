"""The console and the history of a large provider: python -m benchmarks.console [pages | load]

"load" sends 500,000 records a second for 150 s while a browser has the console open, and reloads
the settings on the way. It needs root and Chromium.
"""

import shutil
import signal
import statistics
import sys
import time
from threading import Timer

import requests
from playwright.sync_api import sync_playwright

from benchmarks.common import heading, isolate, row
from benchmarks.large_state import FOLDER, large_state
from benchmarks.watch_load import Router, process_figures
from tests.live import TOKEN, Process

_RATE, _SECONDS, _REPEATS = 500_000, 150, 7
_CUSTOMER = "customer-123"


def _get(watch: Process, path: str) -> requests.Response:
    answer = requests.get(watch.url(path), auth=("", TOKEN))
    answer.raise_for_status()
    return answer


def _paths(incident: str) -> list[str]:
    periods = [f"since={each}" for each in ("1h", "24h", "7d", "90d")]
    filters = [
        "",
        f"customer={_CUSTOMER}",
        "target=198.18.5.0/24",
        "search=syn+198.19",
        "since=30d",
    ]
    filters += ["until=80d&severity=high&vector=ack_flood", "search=nothing"]
    return [
        *(f"/?{each}" for each in ("", *periods)),
        *(f"{path}?{each}" for path in ("/incidents", "/api/incidents") for each in filters),
        "/incidents?page=1999",
        *(f"/incidents/{incident}{each}" for each in ("", "/report")),
        f"/api/incidents/{incident}/sources.csv",
        *(f"/customer?name={_CUSTOMER}&{each}" for each in periods),
        *(f"/target?address=198.18.9.7&{each}" for each in periods),
        *(f"/api/history?customer={_CUSTOMER}&{each}" for each in periods),
        f"/customer/report?name={_CUSTOMER}&since=90d",
        *["/customers", "/mitigations", "/feeds", "/metrics", "/api/status", "/api/rules"],
    ]


def _time_pages(watch: Process, repeats: int) -> None:
    times: dict[str, list[float]] = {}
    for path in _paths(_get(watch, "/api/incidents?limit=1").json()[0]["id"]):
        for _ in range(repeats):
            began = time.perf_counter()
            _get(watch, path)
            times.setdefault(path, []).append(1000 * (time.perf_counter() - began))
    heading(f"The slowest of {len(times)} paths", "Median", "Longest")
    for path in sorted(times, key=lambda each: -max(times[each]))[:8]:
        row(path, f"{statistics.median(times[path]):.0f} ms", f"{max(times[path]):.0f} ms")


def pages(watch: Process) -> None:
    time.sleep(2)
    _time_pages(watch, _REPEATS)
    print(
        *(f"{each.name}: {each.stat().st_size / 1e6:,.0f} MB." for each in FOLDER.glob("*.sqlite"))
    )


def load(watch: Process) -> None:
    router = Router()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": "", "password": TOKEN})
        page.goto(watch.url("/"))
        before = _get(watch, "/api/history?since=15m").json()
        Timer(_SECONDS / 2, watch.popen.send_signal, [signal.SIGHUP]).start()
        used, rates, lags = process_figures(watch)[1], [], []
        for _ in range(_SECONDS // 5):
            rates.append(router.send(watch.port, _RATE, 5))
            lags.append(_get(watch, "/api/status").json()["lag_seconds"])
        memory, total = process_figures(watch)
        assert page.locator("#stale").is_hidden()
    time.sleep(3)
    status = _get(watch, "/api/status").json()
    after = _get(watch, f"/api/history?since={before['times'][0]}").json()
    counted = sum(
        after[each]["packets"] - before[each]["packets"] for each in ("inbound", "outbound")
    )
    heading("Sent a second", "Not judged", "Worst lag", "Cores", "Memory", "History over the feed")
    row(
        f"{statistics.mean(rates):,.0f}",
        f"{router.sent - status['records']:,} of {router.sent:,}",
        f"{max(lags):.2f} s",
        f"{(total - used) / _SECONDS:.2f}",
        f"{memory:.0f} MiB",
        f"{counted / status['packets']:.4f}",
    )
    print(f"Incidents: {sum(each['event'] == 'start' for each in watch.events)}.", *watch.log[2:])


if __name__ == "__main__":
    isolate(__spec__.name)
    for part in sys.argv[1:] or ("pages", "load"):
        with Process("--listen", "127.0.0.1:0", "--config", large_state()) as service:
            {"pages": pages, "load": load}[part](service)
            service.end()
