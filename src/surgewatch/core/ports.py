"""UDP services that attackers use as reflectors, by the port that their answers come from."""

REFLECTORS = {
    7: "echo",
    17: "qotd",
    19: "chargen",
    53: "dns",
    69: "tftp",
    111: "portmap",
    123: "ntp",
    137: "netbios",
    161: "snmp",
    177: "xdmcp",
    389: "cldap",
    427: "slp",
    500: "isakmp",
    520: "rip",
    623: "ipmi",
    1194: "openvpn",
    1434: "mssql",
    1900: "ssdp",
    3283: "ard",
    3389: "rdp",
    3478: "stun",
    3702: "ws-discovery",
    5060: "sip",
    5093: "sentinel",
    5351: "nat-pmp",
    5353: "mdns",
    5683: "coap",
    10001: "ubiquiti",
    10074: "tp240",
    11211: "memcached",
    27015: "steam",
    27960: "quake",
    32414: "plex",
    33848: "jenkins",
    37810: "dahua",
    47808: "bacnet",
}
# Syslog, SNMP traps, flow exports, StatsD, RTP and iperf: they take a stream and never answer.
COLLECTOR_PORTS = (514, 162, 2055, 4739, 6343, 9995, 9996, 8125, 1234, 5004, 5001, 5201)
# IP in IP, GRE, ESP and AH; and IGMP, EIGRP, OSPF, PIM and VRRP.
TUNNEL_PROTOCOLS = (4, 41, 47, 50, 51)
ROUTING_PROTOCOLS = (2, 88, 89, 103, 112)
# IPsec, OpenVPN, L2TP, VXLAN, Geneve, GTP, Tailscale and WireGuard.
TUNNEL_PORTS = (4500, 1194, 1701, 4789, 6081, 2152, 41641, 51820)
LOWEST_CLIENT_PORT = 1024
WEB_PORTS = (80, 443, 8000, 8080, 8443)
