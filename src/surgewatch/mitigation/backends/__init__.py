"""Where rules take effect. Each is a `Backend`, and `selection` picks them by their formats.

`nftables` keeps a table in the kernel. `bgp` writes FlowSpec and RTBH `routes` to a file, which the
`announcer` passes on to ExaBGP.
"""
