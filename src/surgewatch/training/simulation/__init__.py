"""Made-up traffic, labelled. It is kept in memory or written to a file, and never transmitted.

An activity (`legitimate`, `sessions`, `floods`, `heavy_floods`, `connection_attacks`) puts
connections on a `wire` at given times. A `stream` gives it a rate over time, `scenarios` and
`network` combine streams, and `views` shows the result as a tap, a sampler or a router would.

`lookalikes` and `one_sided` are legitimate scenarios that resemble attacks, `close_calls` lie on
both sides of the line, and `overlay` lays an attack over any other traffic.
"""
