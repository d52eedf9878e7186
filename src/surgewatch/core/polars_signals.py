"""Imported wherever Polars works on input from a pipe, to keep Ctrl-C working."""

import signal

import polars  # noqa: F401

# Polars installs a handler under which Ctrl-C no longer ends a wait on a silent pipe.
signal.siginterrupt(signal.SIGINT, True)
