"""Verdicts over time become incidents. Nothing here knows the aggregators or the model.

The `tracker` keeps a score for each of its `suspects`, and at an alarm opens an `open_incident`,
which sums up verdicts: their `volume`, their `vectors`, and the `attacked_hosts`. From the volume
come its `peaks`, its other `figures`, and the `ranges` of those that are estimates.

`carpets` groups a prefix's incidents into one, and `backscatter` recognises a victim's own replies.
`updates` paces what a live service hears, and `evidence` gathers what rules are derived from.
"""
