"""Counters of all traffic, attack or not, for the console, the metrics and the history."""
