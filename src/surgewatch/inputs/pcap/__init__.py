"""Captures to batches of packet headers.

A container (`classic`, `pcapng`) finds the frames in a buffer, `decode` turns frames into `PACKET`
records, and `capture` runs both over files and pipes. `tunnels` says which inner headers count.
The bytes come from attackers and Numba does not check bounds: every read follows a test against the
end of its frame.
"""
