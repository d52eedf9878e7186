"""Captures, flow exports, archives, tables and live feeds, as one ordered stream of flow records.

Whatever feeds the detector is an `Input`. `formats` picks the one for some files by their content,
`mixed` joins captures and archives, `merging` interleaves files that overlap in time, and `sorting`
orders what is out of order. `zones` turns local times into UTC. `sources` gives the unpacked bytes
of one file, and `summary` counts what was read.

Each direction of a router's `two_way` record is first an `observation`, and `once` makes flows of
those. It looks each up in `flow_memory`, undoes `running_counters`, drops `duplicates`, and notices
the `overlap` of samplers.
"""
