"""Flow tables, and the text that nfdump prints.

`reader` streams any CICFlowMeter table as batches under one set of column names, and keeps a
`TableNotes` of all that it skipped, repaired or learned about the meter. Labels and times stay text
until a job needs them (`labels`, `times`), because scoring needs neither.
"""

import signal

import polars  # noqa: F401

# Polars installs a handler under which Ctrl-C no longer ends a wait on a silent pipe.
signal.siginterrupt(signal.SIGINT, True)
