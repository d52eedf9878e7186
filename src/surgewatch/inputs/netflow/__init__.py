"""NetFlow v5 and v9, IPFIX and sFlow v5.

The `collector` takes batches of datagrams and does no I/O. It walks their headers in Python, which
keeps each `exporter`'s `templates`, sampling rates and health in wire order, and leaves the records
to the kernels of `data_sets` and `sflow`. Records come out as they were exported; `conversion`
makes observations of them, and `frames` a table. `agent_drops` allows for what sFlow agents drop.
"""
