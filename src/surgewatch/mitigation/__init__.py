"""From an incident's evidence to rules, and from rules to text that filters can load.

`services` says what must keep working on a target. `derivation` splits the attack into families,
and picks among each one's `candidates` the match that covers most of it and spares those services.
The `policy` says where rules may apply. `nftables` and `bgp` render them. Nothing here does I/O.
"""
