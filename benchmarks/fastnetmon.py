"""FastNetMon with its default thresholds. Start it only where loopback is the only interface."""

import socket
import subprocess
from pathlib import Path

SFLOW_PORT, NETFLOW_PORT = 6343, 2055
_SETTINGS = """
disable_usage_report = on
enable_ban = on
ban_time = 1900
process_incoming_traffic = on
process_outgoing_traffic = on
check_period = 1
average_calculation_time = 5
speed_calculation_delay = 1
ban_details_records_count = 20
ban_for_pps = on
ban_for_bandwidth = on
threshold_pps = 20000
threshold_mbps = 1000
monitor_local_ip_addresses = off
netflow_sampling_ratio = {1}
sflow = on
sflow_host = 127.0.0.1
sflow_port = 6343
netflow = on
netflow_host = 127.0.0.1
netflow_port = 2055
networks_list_path = {0}/networks
notify_script_path = {0}/notify
cli_stats_file_path = {0}/stats
cli_stats_ipv6_file_path = {0}/stats6
"""


def started(folder: Path, networks: list[str], sampling_rate: int = 1) -> subprocess.Popen:
    """It adds each address that it bans to the file "alerted"."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    (folder / "networks").write_text("\n".join([*networks, ""]))
    (folder / "notify").write_text(f'#!/bin/sh\necho "$1" >> {folder}/alerted\ncat > /dev/null\n')
    (folder / "notify").chmod(0o755)
    (folder / "settings").write_text(_SETTINGS.format(folder, sampling_rate))
    call = ["fastnetmon", "--configuration_file", folder / "settings", "--disable_pid_logic"]
    call += ["--log_file", folder / "log"]
    return subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
