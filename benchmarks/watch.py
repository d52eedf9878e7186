"""Every figure of `watch`: python -m benchmarks.watch [exporters|replay|latency|load|soak]

It needs root, softflowd, pmacct, tcpreplay and fastnetmon. All traffic stays in network namespaces
of its own, which lead nowhere.
"""

import sys

from benchmarks import watch_exporters, watch_latency, watch_load
from benchmarks.common import isolate

PARTS = {
    "exporters": watch_exporters.exporters,
    "replay": watch_exporters.replay,
    "latency": watch_latency.report,
    "load": watch_load.load,
    "soak": watch_load.soak,
}

if __name__ == "__main__":
    isolate(__spec__.name)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
