"""Flow records that a collector or a sensor has kept in files.

`recognition` tells the formats by their first bytes, and `reader` makes one ordered stream of any
number of files. Each format gives arrays of `ARCHIVED` (`records`), a row with both directions:

- `nfcapd`, with its `blocks` and their `lz` compressions, and `nfdump_text`. `nfdump` undoes what
  that program has done to the counters of both.
- `zeek` and `argus`. They share `text` and `text_columns` with `nfdump_text`.

`ipfix` leaves the decoding to the collector in `netflow`.
"""
