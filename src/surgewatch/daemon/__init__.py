"""The live service.

A thread for each `udp` socket and interface `ring` does nothing but empty the kernel's buffer into
a bounded `backlog`. The `engine` thread decodes and detects, and touches no disk, pipe or network,
so none of them can stall it. Its events go to the `journal` thread, which writes them to the
`store` and only then announces them: to the caller, and to a thread for each receiver of `alerts`.
The `web` server reads the engine's latest `status`. `running` starts and stops them all.
"""
