#!/bin/sh
# Test gridscope against PyTorch's libraries and run the examples, in an environment of their own
# that the first call makes. With the argument "tests", leave out the examples and Ray.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root="$here/../.."
venv="${INTEGRATIONS_VENV:-$root/.venv-integrations}"
python="$venv/bin/python"

[ -x "$python" ] || "${PYTHON:-python3}" -m venv "$venv"
"$python" -m pip install --quiet --no-compile -r "$here/requirements.txt" \
    -e "${root}[native,testing]" -e "$root/plugins/overcooked" -e "$root/plugins/foraging" \
    -e "$root/plugins/warehouse" -e "$root/plugins/arc" -e "$root/examples/goal_seeking"
PYTHONPATH="$here" "$python" -m pytest --quiet "$here/test_libraries.py" "$here/test_parts.py"
[ "${1:-}" = tests ] && exit

"$python" -m pip install --quiet --no-compile -r "$here/requirements.txt" "ray[rllib]~=2.61.0"
for example in sb3_ppo torchrl_rollout torchrl_mappo rllib_ppo; do
    echo "== $example"
    "$python" "$here/$example.py"
done
