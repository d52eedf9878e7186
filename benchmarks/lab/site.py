"""A server behind a narrow link, the router before that link, and the outside."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.namespaces import Namespace, namespace

SERVER, ATTACKER, GAME_PORT = "203.0.113.7", "198.19.255.1", 27015
_NGINX = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
error_log /dev/null;
events {{ worker_connections 512; }}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    server {{ listen 80; location / {{ proxy_pass http://127.0.0.1:8000; }} }}
}}
"""
_DNSMASQ = "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --address=/example/192.0.2.1"


@dataclass(frozen=True)
class Site:
    outside: Namespace
    router: Namespace
    server: Namespace


@contextmanager
def running(space: Namespace, *call: object) -> Iterator[subprocess.Popen]:
    """For five minutes at most."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([*space.prefix, "timeout", "300", *map(str, call)], **quiet) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def site(folder: Path, link_mbit: int) -> Iterator[Site]:
    with ExitStack() as stack:
        outside, router, server = (stack.enter_context(namespace()) for _ in range(3))
        outside.join(router, "out0", "in0")
        router.join(server, "down0", "up0")
        outside.ip(
            "addr add 10.0.0.1/24 dev out0",
            "route add default via 10.0.0.2",
            "route add local 198.19.0.0/16 dev lo",
            f"route add {SERVER} via 10.0.0.2 src {ATTACKER}",
        )
        router.ip(
            "addr add 10.0.0.2/24 dev in0",
            "addr add 203.0.113.1/24 dev down0",
            "route add default via 10.0.0.1",
        )
        server.ip(f"addr add {SERVER}/24 dev up0", "route add default via 203.0.113.1")
        router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        narrow = f"tc qdisc add dev down0 root tbf rate {link_mbit}mbit burst 10k limit 10k"
        router.run(*narrow.split())
        (folder / "nginx.conf").write_text(_NGINX.format(folder=folder))
        for call in (
            ["nginx", "-e", "/dev/null", "-c", folder / "nginx.conf"],
            _DNSMASQ.split(),
            [sys.executable, Path(__file__).with_name("services.py"), GAME_PORT],
        ):
            stack.enter_context(running(server, *call))
        yield Site(outside, router, server)
