"""From an incident's evidence to rules, and from rules to filters in force.

`services` says what must keep working on a target, and `culprits` which sources may be named.
`derivation` splits the attack into families, and picks among each one's `candidates` the match that
covers most of it and spares those services. Where none does, nftables has other `defences`.

The `policy` says where rules may apply, and the `manager` which are in force. Its `trials` find
the filters that cut off clients. Only the `backends` do I/O.
"""
