#!/usr/bin/env bash
# As a new user: benchmarks/installs.sh [PYTHON]
# Installs from a wheel and from a local git URL into empty environments, without the extras and with
# them, and runs every command of the tutorials. It needs softflowd and curl.
set -euo pipefail
repository=$(git rev-parse --show-toplevel)
python=${1:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

tutorial() {
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$repository/docs/tutorial-$1.md" > "$1.sh"
    (cd "$(mktemp -d -p .)" && PATH="$scratch/environment/bin:$PATH:/usr/sbin" bash -e "../$1.sh")
}

"$python" -m venv environment
environment/bin/pip wheel --quiet --no-deps --wheel-dir . "$repository"
for source in "git+file://$repository" surgewatch-*.whl; do
    "$python" -m venv --clear environment
    environment/bin/pip install --quiet "$source"
    tutorial operators
done
environment/bin/pip install --quiet ${TORCH:-} "$source[train,ray]"
tutorial researchers
echo "The tutorials ran on $("$python" --version)."
