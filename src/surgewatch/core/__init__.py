"""The plain data that stages pass to each other, and the tools that all of them use.

In the order of the data's way: `packet`, `flow`, `verdict`, `incident`, `evidence` and `rule`.
The detector's numbers are in `tuning`. `rates` turns a record into traffic over time, and
`forensics` sums up records in three sketches: `timeline`, `distinct` and `heavy_hitters`.
"""
