"""How late are the steps of many browser games on one core? It needs Linux.

The server runs on one core and the players on the others, over loopback. Each player plays one
recorded game beside a trained policy, and presses a key at half of its steps. A step's lateness is
how long after its place in the game's schedule its frame reached the player.
"""

import argparse
import asyncio
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect

POLICY = Path(__file__).parents[1] / "tests" / "across" / "policies" / "cramped_room_v1.npz"
ENV = "overcooked_ai/cramped_room", "--set=old_dynamics=true"
FPS, JOINING_SECONDS, LATE_SECONDS = 10, 2, 0.05


async def play(address: str, number: int, n_steps: int) -> tuple[np.ndarray, int]:
    """Return each step's lateness, and the bytes received."""
    draws, arrivals, n_bytes, origin = random.Random(number), [], 0, np.inf
    await asyncio.sleep(draws.uniform(0, JOINING_SECONDS))
    async with connect(f"ws://{address}/play", proxy=None) as socket:
        await socket.send(json.dumps({"type": "hello", "token": secrets.token_hex(16)}))
        async for text in socket:
            now, message, n_bytes = time.monotonic(), json.loads(text), n_bytes + len(text)
            if message.get("name") == "welcome":
                await socket.send(json.dumps({"type": "start", "page": message["number"]}))
            elif message.get("name") == "game":
                origin, n_actions = now + message["countdown"], len(message["actions"])
            elif message.get("name") == "result":
                break
            elif message["type"] == "frame":
                # A step whose frame was overtaken arrives with the next.
                arrivals += [now] * (message["step"] - len(arrivals))
                if len(arrivals) >= n_steps:
                    await socket.send(json.dumps({"type": "leave"}))
                elif draws.random() < 0.5:
                    action = draws.randrange(n_actions)
                    await socket.send(json.dumps({"type": "act", "action": action}))
    if len(arrivals) < n_steps:
        raise RuntimeError(f"Game {number} ended after {len(arrivals)} steps.")
    offsets = np.array(arrivals[:n_steps]) - np.arange(1, n_steps + 1) / FPS
    return offsets - min(origin, offsets.min()), n_bytes


async def play_all(address: str, n_games: int, n_steps: int) -> list[tuple[np.ndarray, int]]:
    async with asyncio.timeout(60 + n_steps / FPS):
        return await asyncio.gather(*(play(address, n, n_steps) for n in range(n_games)))


def seconds_of(pid: int) -> np.ndarray:
    """Return a process's time on a core, and its main thread's time waiting for one."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    waits = Path(f"/proc/{pid}/schedstat")
    waited = int(waits.read_text().split()[1]) / 1e9 if waits.exists() else np.nan
    return np.array([sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), waited])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=100, choices=range(1, 501), metavar="N")
    parser.add_argument("--steps", type=int, default=300, choices=range(1, 401), metavar="N")
    parser.add_argument("--backend", default="auto")
    given = parser.parse_args()
    own, *others = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gridscope", "serve", *ENV, f"--with={POLICY}"]
        command += [f"--fps={FPS}", "--port=0", f"--record={folder}"]
        command += [f"--max-games={given.games}", f"--backend={given.backend}"]
        os.sched_setaffinity(0, [own])
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                os.sched_setaffinity(0, others or [own])
                assert server.stdout
                address = server.stdout.readline().split("/")[2]
                before = seconds_of(server.pid)
                games = asyncio.run(play_all(address, given.games, given.steps))
                used, waited = seconds_of(server.pid) - before
            finally:
                server.terminate()
        n_saved = len([*Path(folder).glob("*.rec")])
    late = np.concatenate([lateness for lateness, _ in games])
    median, high, most = 1000 * np.percentile(late, [50, 99, 100])
    print(f"{given.games} games at {FPS} steps a second: {late.size:,} steps, {n_saved} saved")
    print(f"under {1000 * LATE_SECONDS:.0f} ms late: {np.mean(late < LATE_SECONDS):.2%} of steps")
    print(f"lateness: median {median:.1f} ms, 99th percentile {high:.1f} ms, most {most:.1f} ms")
    share = used / late.size * given.games * FPS
    print(f"server: {1e6 * used / late.size:.0f} us of CPU a step, {share:.0%} of its core")
    print(f"other work kept the server waiting for its core for {waited:.1f} s")
    print(f"sent: {sum(n for _, n in games) / late.size:,.0f} bytes a step, sprites included")


if __name__ == "__main__":
    main()
