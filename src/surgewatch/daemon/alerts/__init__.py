"""Telling others. The `router` decides who gets which of the `messages`. Each `receiver` has a
queue of its own before one of the `channels` or `scripts`, so a dead one delays no other.
"""
