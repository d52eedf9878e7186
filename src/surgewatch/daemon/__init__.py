"""The live service.

The `engine` thread decodes and detects, and touches no disk, pipe or network, so none of them can
stall it. Its events go to the `dispatcher` thread, which hands them to the `enforcer` and to
`storage`, and only then announces them: to the caller, and to each receiver of `alerts`. The `web`
server reads the engine's latest `status`, and commands come through the `control` socket.
`lifecycle` starts and stops them all.
"""
