"""The detector's tuning: every number that decides what is judged, and what becomes an incident.

A name ends in its unit, unless it is a count. The values under "Windows" and "Samples" shape the
model's input, so a change to them needs a new traffic model.
"""

from surgewatch.core.units import NANOSECONDS

# --- Time ---

TICK_NS = NANOSECONDS // 2
"""Windows close at ticks. Two a second keep the first alert under one second."""
ROUND_NS = 16 * NANOSECONDS
"""On recorded input, workers wait for each other once in so long, and not at every tick."""
DISORDER_NS = 2 * NANOSECONDS
"""Records may be out of order by this much, as when several queues feed one capture."""
STEP_BACK_RECORDS = 64
"""So many late records in a row mean that the input's time has stepped back."""
LONGEST_STEP_BACK_NS = 600 * NANOSECONDS
"""After a longer step back, what follows is another recording. Archives rotate every 5 minutes."""
LASTING_RECORD_SECONDS = 2
"""From this length on, a flow record counts at its own mean rate and not as a burst."""
LONGEST_ACTIVE_TIMEOUT_SECONDS = 3600
"""No router waits longer to report a flow that goes on. Cisco's default is half of it."""
HOLD_LIMITS_SECONDS = (16, 128)
"""Long records are held apart by their length, so that a slow one does not delay a quick one."""

# --- Capacity ---

PARTITIONS = 16
"""Fixed, so that results do not depend on the workers. A /20 has a subnet for each."""
MAX_TARGETS = 1 << 15
"""Hosts and prefixes that are watched at once, in all partitions. The next four grow with it."""
CONNECTIONS_PER_TARGET = 64
"""It gives one partition room for a busy server's connections, beside a forged flood."""
CROWDED_EVICTIONS = 32
"""So many in one tick show that a partition's connections are full, and not just one set."""
CANDIDATES_PER_TARGET = 8
"""Addresses with a few packets, which may become targets."""
LONG_BASELINES_PER_TARGET = 4
"""Twice the hosts of a /16, so that all of them find room."""
CLIENTS_PER_TARGET = 8
"""Peers that are remembered, in regions of the size below."""
MAX_KNOWN_CLIENTS = 4096
LOGGED_RECORDS_PER_TARGET = 32
"""Each partition may log so many: a million, or one tick of two million records a second."""
SUSPECT_ACTIVITY_FACTOR = 4
"""In a full table, a suspect counts as so much more active, so that its incident goes on."""
WINDOWS_PER_TICK = 64
"""What the model may judge of one partition at one tick, so that it never falls behind."""
MAX_SUSPECTS = 8192
"""Beyond this, those with the lowest scores are forgotten."""
TURNS_PER_TICK = 16
"""Incidents that get their reasons and rules at one tick of a live feed: 100 in four seconds."""
TURNS_BY_SIZE = 4
"""Those of the turns that go to the largest incidents, however many others wait."""
MAX_OPEN_INCIDENTS = 2048
"""Beyond this, the slowest are ended early, which bounds the tracker's memory."""

# --- Connections ---

CONNECTION_TIMEOUT_NS = 120 * NANOSECONDS
"""A silent connection is forgotten after this. Slow attacks send something more often."""
ESTABLISHED_BONUS_NS = 60 * NANOSECONDS
"""In a full table, an established connection counts as so much younger, to outlast a flood."""

# --- Windows. The triples are for a host, a subnet and a network's slice. ---

ADMISSION_PACKETS = (4, 32, 16)
"""Packets that make a target; the first number must be observed. Replies to forged sources stay
below it."""
BUSY_PACKETS = (32, 1024, 0)
"""Observed packets in a window, above which a target no longer feeds the prefix around it."""
FLOOR_FACTORS = (1.0, 25.0, 600 / PARTITIONS)
"""A prefix needs so many times a host's traffic, since every address draws stray packets."""
OUTSIDE_FLOOR_FACTOR = 10
"""So does an address that is not protected, since every client of our servers is one."""
MIN_OBSERVED_PACKETS = 10
"""A window with fewer is too thin to judge, however much each sampled packet stands for."""
MIN_PPS = 6
"""Slower traffic to a host is not judged. Slow attacks stay just above it."""
FULL_WINDOW_PACKETS = 150
"""With so many, a window is judged at the next tick."""
SLOW_WINDOW_SECONDS = 4
"""A window that is not full is judged at this age, if it averages `MIN_PPS`."""
LONGEST_WINDOW_SECONDS = 16
"""A window waits this long at most for enough observed packets."""
SHORTEST_WINDOW_SECONDS = 0.001
"""Rates are never taken over less, as packets may bear the same time."""
ROUTINE_WEIGHT = 1 / 64
"""What a packet of a transfer that the target takes part in counts toward filling a window."""
ROUTINE_GAP_SECONDS = 1
"""A peer that pauses for longer is holding a connection, and not transferring."""
THIN_WARNING_PPS = 100
"""From this rate on, the user hears of a window that sampling left too thin to judge."""

# --- Samples ---

BY_PACKET = 12
"""Samples drawn by packet. They give the attack's share of each traffic class."""
BY_FLOW = 12
"""Samples drawn by flow, evenly among the classes. They find a small attack on a busy host."""
RECENT = 7
"""Samples of flows that began lately, looked up again now. They show connections left hanging."""
RECENT_FLOW_SECONDS = 5
"""The time constant with which new flows replace those samples."""
STALE_SAMPLE_NS = 60 * NANOSECONDS
"""An older one says nothing about now."""
CONNECTION_COUNT_SECONDS = 30
"""The time constant of the counts of a target's connections: opened, served, closed, two-way."""

# --- Baselines ---

BASELINE_SECONDS = 60
"""A baseline is the mean of about this much calm traffic."""
TRUSTED_BASELINE_SECONDS = 10
"""A jump from a shorter baseline counts for less."""
SHORTEST_BASELINE_SECONDS = 2
"""A shorter one is reported as unknown."""
BASELINE_FREEZE_NS = 30 * NANOSECONDS
"""After a suspect window nothing is learned for so long, in case the next one is misjudged."""
PROFILE_SIZE = 12
"""Services that are remembered for one target."""
CLEARED_LOG_ODDS = -3
"""During an attack, only a sample that the model puts below this adds to the service profile."""
PROVEN_SERVICE_NS = 10 * NANOSECONDS
"""A service that has been in use for so long is real, even if no answer was seen."""
PROVEN_BONUS_NS = 3600 * NANOSECONDS
"""In a full profile, a proven service counts as so much younger, to outlast a scan."""

# --- Long baselines ---

FIRST_SIGHT_NS = 3 * NANOSECONDS
"""Traffic that began so soon after the first record may always have been there."""
FIRST_SIGHT_HALF_LIFE_MINUTES = 2
"""It may also be an attack, so it is soon forgotten once it stops."""
RECENT_HALF_LIFE_MINUTES = 120
"""The latest peaks fade at this pace. After that, they count only at their time of day."""
DOUBLING_MINUTES = 240
"""A peak that could hide a surge rises no faster, so that a slow ramp is never learned."""
DAILY_GROWTH = 4
"""Such a peak of one hour may also be so many times that of the day before."""

# --- A target's clients ---

CLIENT_TIMEOUT_SECONDS = 600
"""A client that has been silent for longer gives way to a new one."""
USAGE_SECONDS = 8
"""How much a target serves its clients is measured over so long."""
OUTAGE_SECONDS = 4
"""And whether that has fallen, over so long."""
OUTAGE_WATCH_SECONDS = 300
"""Later than this in an attack, the old clients may simply have gone."""

# --- The safety net ---

EXCESS_SECONDS = 1
"""A threshold fires once the traffic above it adds up to so many seconds of it."""
EXCESS_SAMPLES = 50
"""And to so many observed packets, which the luck of sampling does not give."""
LASTING_SURGE_SHARE = 0.25
"""A surge that has begun goes on while it stays above this share of its threshold."""
ANSWERED_SHARE = 0.25
"""A target that sends so many packets for each one of their protocol takes part in them."""
LEAST_ANSWER_SHARE = 0.005
"""Or so many in one connection. A receiver of QUIC acknowledges far more often."""
MAX_STREAMS = 256
"""Flows with fewer answers are transfers only if so few of their size make up their class."""
SILENT_SHARE = 0.02
"""A target that is seen to send TCP, but under this share of what it gets, takes no part."""
SEEN_SENDING_SAMPLES = 20
"""It is seen to send once so many of its packets have been observed lately."""
BULK_PAYLOAD_BYTES = 1000
"""With one direction alone, a flow of such packets is taken for a download,"""
BULK_SAMPLES = 2
"""once it has been seen so often, which a forged one never is."""
LEAST_SURGE_SECONDS = 0.05
"""A window with less of a surge than this holds only the target's ordinary clients."""
BYSTANDER_FACTOR = 100
"""So are flows that are so many times smaller than those of the surge."""

# --- From the model's scores to attack traffic ---

DOWNLOAD_PPS = 500
"""A transfer in one connection is a download from this rate on,"""
DOWNLOAD_SAMPLES = 10
"""once so many of its packets have been observed,"""
MAX_DOWNLOADS = 16
"""if so few of its size make up its class. More may be acknowledged, or from one peer."""
SURGE_FACTOR = 4
"""A traffic class at so many times its baseline has surged."""
CONTINUITY_LOG_ODDS = 3.5
"""Added where a suspect's surge goes on. It keeps the figures whole, and raises no alarm."""
CONFIRMING_MARKS = 3
"""Marked samples that make a traffic class part of the attack."""
BY_FLOW_WEIGHT = 0.02
"""Beside a sample by packet. One by flow only stands in for a class that the others missed."""
MAIN_CLASS_SHARE = 0.2
"""Of the largest class. Smaller ones may be marked by mistake, and do not set the times."""
LIKE_SOURCE_FACTOR = 8
"""A source is like the marked ones if its packets are within this factor of theirs."""
ORDINARY_FACTOR = 2
"""Records unlike the marked ones are attack too, if they are so many times the ordinary traffic."""
STRAY_SHARE = 0.02
"""Of a window's attack. Less does not set its times, and may be the target's own clients."""
HELD_CONNECTION_SECONDS = 2
"""A marked connection that lasts longer is being held open."""
FASTEST_DRIP_PPS = 1000
"""Above this, data without a handshake is an ACK flood and not a slow attack's drip."""
ATTACK_SAMPLES_PER_WINDOW = 256
"""Enough not to miss a vector of a few percent."""
ATTACK_SAMPLES_PER_INCIDENT = 768
"""Enough to estimate a rule's coverage within about two points."""

SCAN_SAMPLES = 8
"""Of a calm window's flows. So many from one source, each to another place, are a scan."""
SCAN_ATTEMPTS = 3
"""A scanner sends no more packets to one port."""
MAX_SCANNERS = 1 << 16
"""Those that are told apart for the summary."""

# --- Alarms. The score is a cumulative sum of log-odds (Page's CUSUM). ---

DRIFT_LOG_ODDS = 1.5
"""Taken off each window's log-odds, so that doubtful windows never add up."""
ALARM_SCORE = 5.0
"""One clear window reaches it, or a few likely ones in a row."""
ALARM_SAMPLES = 25
"""No incident rests on fewer observed packets, however many each stands for."""
ALARM_SAMPLES_PER_SECOND = 0.2
"""They must also come at this pace in some window. Over hours, any trickle adds up to 25."""
HEAVY_WINDOW_PPS = 4000
"""A window counts once for each such rate of its attack, as a miss costs more with each.
It also needs `ALARM_SAMPLES` for each."""
LIKELY_SCORE = 1.0
"""It is enough where no more windows can come, as at the end of the input."""
LIKELY_PACKETS = 400
"""It then needs so many packets."""
SUSPECT_TIMEOUT_NS = 20 * NANOSECONDS
"""A score without new windows is forgotten after this, and the time until a next record is due."""
NEIGHBOURING_SUSPECTS = 16
"""So many likely ones in a subnet confirm each other, as a router may report each only once."""
BURST_WINDOW_SECONDS = 4
"""A router's burst of records counts as one window for each such span, as the next is far off."""
BURST_WINDOW_SOURCES = 500
"""Each of those windows also needs so many new sources."""
MAX_WINDOW_WEIGHT = 3
"""A burst or a heavy window is still one verdict, so it counts as no more."""
SLICE_WEIGHT = 0.25
"""What the verdict on one slice counts toward its network's score: four must agree."""

# --- Incidents ---

PAUSE_NS = 120 * NANOSECONDS
"""An incident ends after so long without its attack, so that pulses wake the operator once."""
EXPORT_DELAY_NS = 60 * NANOSECONDS
"""Added to that for samples and flow records, which a router may hold back. Longer records add
their own length."""
LOST_FEED_SECONDS = 90
"""A feed that is silent for so long may hide an attack. It is under the pause and over a minute."""
LONGEST_BLIND_NS = 3600 * NANOSECONDS
"""An incident waits so long for a lost feed, and then ends with its outcome unknown."""
BACKSCATTER_FACTOR = 8
"""Replies are at most so many times what caused them. Linux sends a SYN-ACK six times."""
PEAK_HALF_LIFE_NS = 12 * NANOSECONDS
"""A cause fades at this pace, which still explains the last of those SYN-ACKs, after 31 s."""
LEAST_CAUSE_SHARE = 0.05
"""A vector explains fragments or errors only if it has this share of their packets."""
TRICKLE_SHARE = 0.002
"""What trickles in after a flood, below this share of one second of it, does not prolong it."""
TRICKLE_NS = 30 * NANOSECONDS
"""What goes on for longer, or is heavy in itself, is no trickle."""
MIN_VECTOR_SHARE = 0.03
"""Smaller vectors are mostly wrong marks, and are not named."""
FLOOD_CONNECTIONS_PER_SECOND = 200
"""From this rate of new ones, held connections are a flood that has stalled its server."""
OPENING_SECONDS = 10
"""That rate is taken over at least this, as a slow attack opens its connections at once."""
FIRST_UPDATE_NS = NANOSECONDS
"""Live updates come soon at first, while the figures still change much."""
UPDATE_NS = 10 * NANOSECONDS
"""Their pause doubles up to this."""
SAMPLE_FADING = 0.25
"""What older attack samples count after each update, so that live rules follow a change."""
REQUEST_SHARE = 0.4
"""With so many of its connections getting answers, a flood of them is one of requests."""
ANSWERED_QUERY_SHARE = 0.02
"""A DNS server that answers so many of a flood's datagrams takes them for questions."""
REFLECTOR_PORT_SHARE = 0.8
"""A UDP flood is reflected if so much of it comes from one port,"""
LEAST_REFLECTORS = 40
"""from so many addresses,"""
ANSWERS_PER_REFLECTOR = 1.5
"""and each is seen so often, which forged ones never are."""

# --- An incident's figures ---

PEAK_SECONDS = 1
"""The interval of a peak, unless sampling or long records need a longer one."""
PEAK_STANDARD_ERROR = 0.02
"""That interval grows until it is so exact, since the noisiest of many short ones would win."""
EXTRAPOLATION_PACKETS = 1000
"""An attack that is over within a second needs so many observed packets to have a rate."""
SHORTEST_PEAK_SECONDS = 0.01
"""No rate is extrapolated from less, as that is how long a queue may take to empty."""
START_SAMPLES = 16
"""The pace of an attack's first samples tells how long it may have gone unsampled."""

# --- Carpets ---

SPREAD_HOSTS = (1, 4, 16)
"""Quiet hosts that an alarm on a prefix needs, since a victim's first packets feed it too."""
WINDOW_SPREAD_HOSTS = (1, 4, 2)
"""Those that each of its verdicts must show. A slice sees only a sixteenth of them."""
PLAIN_SPREAD_HOSTS = (1, 16, 128)
"""With so many, the alarm does not wait to see whether they get verdicts of their own."""
CARPET_COVERED_SHARE = 0.9
"""A carpet's prefix holds this share of its hosts. The rest may be wrong marks."""
HEAVY_HOST_PPS = 500
"""From this rate on, a host is worth an incident and rules of its own."""
STANDOUT_FACTOR = 8
"""Inside a carpet, it also needs so many times the median host's rate."""
LUCK_ERRORS = 2.5
"""The standard errors by which sampling may overstate one of many hosts."""
QUIET_HOST_SAMPLES_PER_SECOND = 0.2
"""What a quiet host is taken to get at least, so that none stands out by the luck of sampling."""
CARPET_HOSTS = 4
"""Attacked hosts that make a carpet of their subnet, if they are light or side by side."""
HEAVY_CARPET_HOSTS = 16
"""So many do in any case, since nobody wants an alert for each."""
SCATTERED_HOSTS = 128
"""So many make a carpet, even if each is alone in its subnet."""
SCATTERED_LIGHT_IPV6_HOSTS = 16
"""So many light ones do in IPv6, where a subnet often has just one host."""
WIDEST_HEAVY_CARPET_LENGTH = 22
"""Of an IPv4 prefix. By default a wider target gets no rules, and heavy hosts need them."""
TOO_MANY_HOSTS = 256
"""So many make a wider carpet all the same. It is far more than could have rules each."""
MAX_CARPET_HOSTS = 4096
"""Those whose rates one incident remembers, which is plenty for their median."""
CARPET_FILL_SHARE = 0.25
"""Subnets join into a wider prefix if they fill this share of it."""
