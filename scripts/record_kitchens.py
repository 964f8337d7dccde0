"""Record what the published kitchens do on scripted play, for tests that run without them.

uv run --group peers python scripts/record_kitchens.py
"""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "support"))

import gridscope as gs  # noqa: E402
from gridscope_overcooked import build_state  # noqa: E402
from kitchen_peers import (  # noqa: E402
    Cogrid,
    JaxmarlV1,
    JaxmarlV1AsOriginal,
    JaxmarlV2,
    without_contests,
)
from kitchen_play import cook  # noqa: E402
from kitchen_traces import checksum  # noqa: E402

RECORDINGS = ROOT / "plugins" / "overcooked" / "tests" / "recordings.jsonl.gz"
STEPS = 300
ORDERS = [{"ingredients": ["onion"] * 3}, {"ingredients": ["onion", "tomato"]}]
ORIGINAL_GAMES = {
    "cramped": {"layout": ["XXPXX", "O  2O", "X1  X", "XDXSX"], "start_all_orders": ORDERS[:1]},
    "bonus": {
        "layout": ["XXPPXX", "O 2  T", "X  1 X", "XDXXSX"],
        "start_all_orders": ORDERS,
        "start_bonus_orders": ORDERS[:1],
        **{"onion_value": 7, "tomato_value": 4, "onion_time": 3, "tomato_time": 5},
    },
}


def play(make: dict[str, Any], start: dict[str, Any], *, contests: bool) -> list[list[int]]:
    env, rng, plan = gs.make(**make), random.Random(0), []
    state = build_state(env, **start)
    for _ in range(STEPS):
        actions = cook(env, state, rng)
        plan.append(actions if contests else without_contests(env, state, actions))
        state = env.step(state, plan[-1]).state
    return plan


def record(name: str, peer: Any) -> dict[str, Any]:
    start, _ = peer.reset(1)
    steps = []
    for actions in play(peer.make, start, contests=not isinstance(peer, Cogrid)):
        obs, terms = peer.step(actions)
        terms = {term: values.tolist() for term, values in terms.items()}
        steps.append({"actions": actions, "obs_crc32": checksum(obs), "terms": terms})
    return {"name": name, "make": peer.make, "start": start, "steps": steps}


def record_original(name: str, game: dict[str, Any]) -> dict[str, Any]:
    """Overcooked-AI needs NumPy 1, so it runs in an environment of its own."""
    make = {"id": "overcooked_ai", "horizon": STEPS, **game}
    request = json.dumps([game, play(make, {}, contests=True)])
    packages = ["--with=overcooked-ai==1.1.0", "--with=numpy<2", "--with=scipy"]
    script = Path(__file__).resolve().with_name("record_overcooked_ai.py")
    command = ["uv", "run", "--isolated", "--no-project", "--python=3.11", *packages, str(script)]
    # Inside the project, uv would leave out Overcooked-AI's dependencies.
    answer = subprocess.run(
        command, input=request, stdout=subprocess.PIPE, text=True, check=True, cwd=script.anchor
    )
    steps = json.loads(answer.stdout.splitlines()[-1])
    return {"name": f"overcooked-ai 1.1.0 {name}", "make": make, "start": {}, "steps": steps}


def main() -> None:
    hidden = {"agent_view_size": 2, "negative_rewards": True, "indicate_successful_delivery": True}
    peers = {
        "cogrid 0.3.2 cramped": Cogrid("CrampedRoom", "cramped_room"),
        "cogrid 0.3.2 asymmetric": Cogrid("AsymmetricAdvantages", "asymmetric_advantages"),
        "jaxmarl 0.2.0 v1": JaxmarlV1AsOriginal("cramped_room", "cramped_room"),
        "jaxmarl 0.2.0 v1 ring": JaxmarlV1("coord_ring", random_reset=True, max_steps=STEPS),
        "jaxmarl 0.2.0 v2 cramped": JaxmarlV2("cramped_room_v2", start_cooking_interaction=True),
        "jaxmarl 0.2.0 v2 hidden": JaxmarlV2(
            "grounded_coord_simple", op_ingredient_permutations=[0, 1, 2], **hidden
        ),
    }
    episodes = [record(name, peer) for name, peer in peers.items()]
    episodes += [record_original(name, game) for name, game in ORIGINAL_GAMES.items()]
    text = "".join(json.dumps(episode) + "\n" for episode in episodes)
    RECORDINGS.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
