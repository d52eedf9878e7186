"""Record real programs on the loopback of a network namespace of our own. Needs root.

unshare --net python training/record.py FOLDER

Every load is bounded, stops by itself, and can reach nothing but that loopback.
"""

import contextlib
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVER = "127.0.0.2"
NGINX = """daemon off; pid nginx.pid; error_log /dev/null; events { worker_connections 900; }
http { access_log off; server { listen 80; return 200 "%s"; } }""" % ("page " * 600)


@contextlib.contextmanager
def running(*command: object):
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        time.sleep(0.7)
        try:
            yield
        finally:
            time.sleep(0.3)
            process.terminate()


def run(*command: str) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=30)


def held_connections(drip: bytes) -> None:
    sockets = []
    for _ in range(300):
        sockets.append(socket.create_connection((SERVER, 80), timeout=5))
        sockets[-1].sendall(b"GET / HTTP/1.1\r\nHost: test\r\n" if drip else b"")
        time.sleep(0.005)
    for _ in range(4):
        time.sleep(3)
        for connection in sockets:
            connection.sendall(drip)


def abandoned_requests() -> None:
    for _ in range(1000):
        with socket.create_connection((SERVER, 80), timeout=5) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        time.sleep(0.005)


def dns_clients() -> None:
    for number in range(12_000):
        name = b"host%d" % (number * 7919 % 10 ** (1 + number % 7))
        question = bytes([len(name)]) + name + b"\4test\0\0\1\0\1"
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.settimeout(2)
            client.bind((f"127.1.{number % 7}.{1 + number % 199}", 0))
            client.sendto(struct.pack(">6H", number, 0x100, 1, 0, 0, 0) + question, (SERVER, 53))
            client.recv(512)
        time.sleep(0.0003)


def main(folder: Path) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("run this under 'unshare --net', where loopback is the only interface")
    run("ip", "link", "set", "lo", "up", "mtu", "1500")
    folder.mkdir(parents=True, exist_ok=True)
    wrk = "wrk", "-t1", "-c50", "-d2s", f"http://{SERVER}/"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "nginx.conf").write_text(NGINX)
        nginx = "nginx", "-p", scratch, "-c", "nginx.conf", "-e", "/dev/null"
        dnsmasq = "dnsmasq", "-kRh", "-C", "/dev/null", "--pid-file", "--address=/test/192.0.2.1"
        # A name that starts with a vector is an attack: its connections are held idle or abandoned.
        loads = {
            "benign-wrk": (nginx, lambda: run(*wrk)),
            "benign-wrk-close": (nginx, lambda: run(*wrk, "-H", "Connection: close")),
            "benign-iperf3": (("iperf3", "-s"), lambda: run("iperf3", "-c", SERVER, "-t4", "-b1G")),
            "benign-dns": (dnsmasq, dns_clients),
            "slow_connections-drip": (nginx, lambda: held_connections(b"X-a: b\r\n")),
            "slow_connections-idle": (nginx, lambda: held_connections(b"")),
            "connection_flood-abandoned": (nginx, abandoned_requests),
        }
        for name, (server, load) in loads.items():
            tcpdump = "tcpdump", "-Z", "root", "-i", "lo", "-s", 96, "-B", 65536, "-c", 300_000
            with (
                running(*server),
                running(*tcpdump, "--immediate-mode", "-w", folder / f"{name}.pcap"),
            ):
                load()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
