"""Flow records in, incidents out, with no I/O and no clock.

`sensor` follows `conversations` and gathers each of its `targets`' traffic into a window: counters
by kind of traffic, and three samples. At each tick, `features` turns the windows that are due into
the model's input. `attribution` names what the model marked, and `incidents` adds verdicts up over
time. `detector` ties these together. Every table has a fixed size, so no sender chooses our cost.
"""
