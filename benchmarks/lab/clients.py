"""Clients of the three services, through the kernel's own TCP and UDP."""

import asyncio
import random
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.lab.site import GAME_PORT, SERVER

SERVICES = ("web", "dns", "game")
REGULARS = [f"198.19.{number}.9" for number in range(100)]
_PER_SECOND, _NEW_PER_SECOND = 20, 2
_PATIENCE_SECONDS = 2


@dataclass(frozen=True)
class Attempt:
    time: float
    service: str
    address: str
    is_served: bool


def _request(service: str, rng: random.Random) -> tuple[int, bytes]:
    name = b"a" * rng.randint(3, 30)
    if service == "web":
        page = b"GET /%b HTTP/1.1\r\nHost: example\r\nConnection: close\r\nCookie: %b\r\n\r\n"
        return 80, page % (name, b"a" * rng.randint(1, 500))
    if service == "dns":
        return 53, b"\0\1\1\0\0\1" + bytes(6) + bytes([len(name)]) + name + b"\7example\0\0\1\0\1"
    return GAME_PORT, b"move" + bytes(rng.randint(20, 200))


async def _attempt(service: str, address: str, rng: random.Random) -> Attempt:
    """A datagram is sent once, and TCP retries as it likes within the client's patience."""
    loop, began, answer = asyncio.get_running_loop(), time.time(), b""
    port, request = _request(service, rng)
    with socket.socket(type=socket.SOCK_STREAM if service == "web" else socket.SOCK_DGRAM) as own:
        own.setblocking(False)
        own.bind((address, 0))
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await loop.sock_connect(own, (SERVER, port))
                await loop.sock_sendall(own, request)
                answer = await loop.sock_recv(own, 4096)
        except OSError:
            answer = b""
    is_served = answer.startswith(b"HTTP/1.1 200") if service == "web" else bool(answer)
    return Attempt(began, service, address, is_served)


async def visits(seconds: float, seed: int, has_new: Callable[[], bool]) -> list[Attempt]:
    """The regulars take turns. While it `has_new` clients, those come too, each of them once."""
    rng, began, attempts = random.Random(seed), time.monotonic(), []
    for step in range(int(seconds * _PER_SECOND)):
        await asyncio.sleep(began + (step + rng.random()) / _PER_SECOND - time.monotonic())
        addresses = [REGULARS[step % len(REGULARS)]]
        if has_new() and not step % (_PER_SECOND // _NEW_PER_SECOND):
            addresses.append(f"198.19.{100 + step % 150}.{1 + step // 150}")
        attempts += [
            asyncio.create_task(_attempt(service, address, rng))
            for service in SERVICES
            for address in addresses
        ]
    return await asyncio.gather(*attempts)
