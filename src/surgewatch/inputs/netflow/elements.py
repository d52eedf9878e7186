"""The information elements that are read, by their numbers in IANA's IPFIX registry.

NetFlow v9 uses the same numbers. A record's wanted fields are first loaded into slots.
"""

(
    SOURCE_V4,
    DESTINATION_V4,
    SOURCE_HIGH,
    SOURCE_LOW,
    DESTINATION_HIGH,
    DESTINATION_LOW,
    SOURCE_PORT,
    DESTINATION_PORT,
    PROTOCOL,
    FLAGS,
    REVERSE_FLAGS,
    ICMP_TYPE,
    ICMP_TYPE_AND_CODE,
    PACKETS,
    BYTES,
    REVERSE_PACKETS,
    REVERSE_BYTES,
    OUT_PACKETS,
    OUT_BYTES,
    START,
    END,
    DURATION_MS,
    BOOT_MS,
    INTERFACE,
    EGRESS_INTERFACE,
    DIRECTION,
    BIFLOW_DIRECTION,
    FIREWALL_EVENT,
    NAT_SOURCE_V4,
    NAT_DESTINATION_V4,
    NAT_SOURCE_HIGH,
    NAT_SOURCE_LOW,
    NAT_DESTINATION_HIGH,
    NAT_DESTINATION_LOW,
    NAT_SOURCE_PORT,
    NAT_DESTINATION_PORT,
    SAMPLER,
    INTERVAL,
    TAKEN,
    SKIPPED,
    POPULATION,
    FRAME,
    IP_HEADER,
    FRAME_BYTES,
    SOURCE_NETWORK,
    SLOTS,
) = range(46)

# How START and END are written.
UPTIME_MS, SECONDS, MILLISECONDS, NTP, MICROSECONDS_AGO = range(5)

REVERSE = 29305 << 16
"""Added to an element's number for the other direction of a two-way record (RFC 5103)."""

# Of the elements that a template has for one slot, the first named here is taken.
SOURCES = {
    SOURCE_V4: (8,),
    DESTINATION_V4: (12,),
    SOURCE_HIGH: (27,),
    DESTINATION_HIGH: (28,),
    SOURCE_PORT: (7, 180, 182),
    DESTINATION_PORT: (11, 181, 183),
    PROTOCOL: (4, 193),
    FLAGS: (6,),
    REVERSE_FLAGS: (REVERSE + 6,),
    ICMP_TYPE: (176, 178),
    ICMP_TYPE_AND_CODE: (32, 139),
    PACKETS: (2, 298, 86),
    BYTES: (1, 231, 352, 85),
    REVERSE_PACKETS: (REVERSE + 2, 299, REVERSE + 86),
    REVERSE_BYTES: (REVERSE + 1, 232, REVERSE + 85),
    OUT_PACKETS: (24,),
    OUT_BYTES: (23,),
    START: (156, 154, 152, 22, 150, 158),
    END: (157, 155, 153, 21, 151, 159, 325, 324, 323, 322),
    DURATION_MS: (161,),
    BOOT_MS: (160,),
    INTERFACE: (10,),
    EGRESS_INTERFACE: (14,),
    DIRECTION: (61,),
    BIFLOW_DIRECTION: (239,),
    FIREWALL_EVENT: (233, 40005),
    NAT_SOURCE_V4: (225, 40001),
    NAT_DESTINATION_V4: (226, 40002),
    NAT_SOURCE_HIGH: (281,),
    NAT_DESTINATION_HIGH: (282,),
    NAT_SOURCE_PORT: (227, 40003),
    NAT_DESTINATION_PORT: (228, 40004),
    SAMPLER: (48, 302),
    INTERVAL: (50, 34),
    TAKEN: (305, 309, 307),
    SKIPPED: (306, 308),
    POPULATION: (310,),
    FRAME: (315, 104),
    IP_HEADER: (313,),
    FRAME_BYTES: (312, 103),
    SOURCE_NETWORK: (16,),
}
TIME_FORMS = {
    **dict.fromkeys((21, 22), UPTIME_MS),
    **dict.fromkeys((150, 151, 322), SECONDS),
    **dict.fromkeys((152, 153, 323), MILLISECONDS),
    **dict.fromkeys((154, 155, 156, 157, 324, 325), NTP),
    **dict.fromkeys((158, 159), MICROSECONDS_AGO),
}
TOTAL_COUNTERS = 85, 86
INITIATOR_COUNTERS = 231, 298
SAMPLING_INTERVAL = 34
PACKET_INTERVAL = 305
TEMPLATE_ID = 145
SAMPLE_SIZE = 309
PROBABILITY = 311
