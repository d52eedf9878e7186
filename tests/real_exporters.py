"""softflowd and pmacct, exporting a capture to a port on loopback."""

import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

SOFTFLOWD = {"NetFlow v5": "5", "NetFlow v9": "9", "IPFIX": "10"}
FORMATS = (*SOFTFLOWD, "sFlow")


def export(kind, capture, port, folder, *options):
    """All at once, as fast as the exporter reads the capture."""
    if kind in SOFTFLOWD:
        call = ["softflowd", "-d", "-c", "none", "-6", "-v", SOFTFLOWD[kind], *options]
        call += ["-r", capture, "-n", f"127.0.0.1:{port}"]
    else:
        call = pmacct(port, folder, f"pcap_savefile: {capture}", "pcap_savefile_delay: 1")
    # pmacctd sometimes ends with a failure once its plugin has finished.
    subprocess.run(call, check=kind in SOFTFLOWD, capture_output=True, timeout=120)


def pmacct(port, folder, *lines):
    settings = ["plugins: sfprobe", f"sfprobe_receiver: 127.0.0.1:{port}", "sampling_rate: 1"]
    settings += ["sfprobe_agentip: 127.0.0.1", "plugin_pipe_size: 200000000", *lines]
    (folder / "pmacct.conf").write_text("\n".join(settings) + "\n")
    return ["pmacctd", "-f", folder / "pmacct.conf"]


def recorded(send):
    """The datagrams that `send(port)` causes, each with its time."""
    with socket.socket(type=socket.SOCK_DGRAM) as inbox, ThreadPoolExecutor(1) as pool:
        with suppress(PermissionError):
            inbox.setsockopt(socket.SOL_SOCKET, 33, 1 << 27)  # SO_RCVBUFFORCE
        inbox.bind(("127.0.0.1", 0))
        inbox.settimeout(0.02)
        sending, datagrams, began = pool.submit(send, inbox.getsockname()[1]), [], time.time()
        while True:
            was_done = sending.done()
            try:
                datagram = inbox.recv(1 << 16)
            except TimeoutError:
                if was_done:
                    sending.result()
                    return datagrams
            else:
                datagrams.append((time.time() - began, datagram))
