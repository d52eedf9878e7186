"""Feeds as they come: exports on a `udp` socket, and packets in an `interface`'s `ring_blocks`.

A thread for each does nothing but empty the kernel's buffer into a bounded `backlog`. `feeds` joins
the backlogs into one input, by a `clock` that cannot be set.
"""
