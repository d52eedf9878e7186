"""Traffic over 90 days: the `recorder` counts it, the `database` keeps it, `traffic` reads it.

It has a thread and a file of its own, so that no alert ever waits for it.
"""
