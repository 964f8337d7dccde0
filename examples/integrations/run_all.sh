#!/bin/sh
# Run every integration example, in an environment of their own that the first call makes.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root="$here/../.."
venv="${INTEGRATIONS_VENV:-$root/.venv-integrations}"

[ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --no-compile -r "$here/requirements.txt" \
    -e "$root" -e "$root/plugins/overcooked" -e "$root/examples/goal_seeking"

for example in sb3_ppo torchrl_rollout rllib_ppo; do
    echo "== $example"
    "$venv/bin/python" "$here/$example.py"
done
