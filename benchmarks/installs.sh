#!/usr/bin/env bash
# As a new user: benchmarks/installs.sh PYTHON [REQUIREMENT]...
# Installs from a local git URL and from a wheel into empty environments, and runs every command of
# the operators' tutorial; it needs softflowd and curl. With a requirement such as torch, it then adds
# the extras, and runs the researchers' tutorial too.
set -euo pipefail
repository=$(git rev-parse --show-toplevel)
python=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

tutorial() {
    page=$repository/docs/tutorial-$1.md
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$page" > "$1.sh"
    { echo "python - <<'END'"; sed -n '/^```python$/,/^```$/{/^```/!p}' "$page"; echo END; } >> "$1.sh"
    (cd "$(mktemp -d -p .)" && PATH="$scratch/environment/bin:$PATH:/usr/sbin" bash -e "../$1.sh")
}

"$python" -m pip wheel --quiet --no-deps --wheel-dir . "$repository"
for source in "git+file://$repository" surgewatch-*.whl; do
    "$python" -m venv --clear environment
    environment/bin/pip install --quiet "$source"
    tutorial operators
done
if (($#)); then
    environment/bin/pip install --quiet "$@" "$source[train,ray]" pandas
    tutorial researchers
fi
echo "The tutorials ran on $("$python" --version)."
