"""The application behind nginx, which has four workers, and a game that answers each datagram."""

import random
import socket
import sys
import time
from contextlib import suppress
from threading import Thread

_HEAD = b"HTTP/1.0 200 OK\r\n\r\n"


def _work(listener: socket.socket) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as client:
            time.sleep(0.1 if b"/search" in client.recv(4096) else 0.002)
            client.sendall(_HEAD + bytes(random.randint(100, 1200)))


if __name__ == "__main__":
    application = socket.create_server(("127.0.0.1", 8000), backlog=1024)
    for _ in range(4):
        Thread(target=_work, args=[application], daemon=True).start()
    with socket.socket(type=socket.SOCK_DGRAM) as game:
        game.bind(("", int(sys.argv[1])))
        while True:
            move, player = game.recvfrom(2048)
            with suppress(OSError):
                if move.startswith(b"move"):
                    game.sendto(move, player)
