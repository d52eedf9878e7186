"""CICFlowMeter's flow tables.

`reader` streams any CICFlowMeter table as batches under one set of column names, and keeps a
`TableNotes` of all that it skipped, repaired or learned about the meter. Labels and times stay text
until a job needs them (`labels`, `times`), because scoring needs neither.
"""

import surgewatch.core.polars_signals  # noqa: F401
