"""From an incident's evidence to rules, and from rules to filters in force.

`services` says what must keep working on a target. `derivation` splits the attack into families,
and picks among each one's `candidates` the match that covers most of it and spares those services.
The `policy` says where rules may apply, and the `manager` which are in force. Only the `backends`
do I/O.
"""
