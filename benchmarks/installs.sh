#!/usr/bin/env bash
# Install from a built wheel and from a local git URL, each into an empty environment, and run there.
set -euo pipefail
repository=$(git rev-parse --show-toplevel)
data=$(realpath "${SURGEWATCH_DATA:-$repository/../shared/data}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m pip wheel --quiet --no-deps --wheel-dir . "$repository"
for source in surgewatch-*.whl "git+file://$repository"; do
    python3 -m venv --clear environment
    environment/bin/pip install --quiet "$source"
    echo "From $source:"
    environment/bin/surgewatch score "$data/tables/cic-ddos2019/01-12/DrDoS_NTP.head.csv" -o scores.csv
    environment/bin/surgewatch detect "$data/captures/attack/snmp-amplification.pcapng"
done
