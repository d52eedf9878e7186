"""Packets to CICFlowMeter tables.

`table` assigns packets to flows and decides when a flow ends, `statistics` keeps what a flow has
seen, `features` derives the columns, and `frames` makes Polars frames of them. `flow_meter` drives
the four. The cic2019 dialect is the same meter: its departures stand beside the rule they bend.
"""
