"""Flow records in, verdicts on windows out, with no I/O and no clock of its own.

`partitions` steers each record to the partitions of its two ends, and `clock` cuts the stream into
ticks. An `aggregator` holds the `state` of some partitions: it follows connections (`conntrack`),
and `counting` gathers each of its `targets`' traffic into a window. At a tick, the `windows` that
are due close and leave as plain data, beside each target's `tick_counters`.

A window's records wait in the `record_log`, and `holds` turn long records into a present rate.

`features` turns closed windows into the input of the `classifier`. Its scores become `marks` on the
samples, and `attribution` extends those to all records. `verdicts` sums them up, with their `onset`
and the `attack_samples` for rules. The `safety_net` marks surges and traffic over a limit, also on
`totals`. `baselines` and `long_baselines` learn from the windows that were calm, and `scans` counts
the scanners in them.

Every table has a bounded size, so no sender chooses our cost.
"""
