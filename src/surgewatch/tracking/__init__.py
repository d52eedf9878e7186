"""Verdicts over time become incidents. Nothing here knows the aggregators or the model.

The `tracker` keeps a score for each of its `suspects`, and at an alarm opens an `open_incident`,
which sums up verdicts: their `volume`, their `vectors`, and the `attacked_hosts`. `carpets` groups
a prefix's incidents into one, and `backscatter` recognises a victim's own replies. `updates` paces
what a live service hears, and `evidence` gathers what rules are derived from.
"""
