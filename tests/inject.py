"""Sends the frames on standard input out of an interface of a test's own namespace."""

import pickle
import socket
import sys
import time

if __name__ == "__main__":
    interface, frames, per_second, seconds = pickle.load(sys.stdin.buffer)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        began = time.monotonic()
        for number in range(max(len(frames), per_second * seconds)):
            if number % 20 == 0:
                time.sleep(max(began + number / per_second - time.monotonic(), 0))
            wire.sendto(frames[number % len(frames)], (interface, 0))
