"""Independent PPO with one network that all agents share, on Equinox and Optax.

    python examples/ippo.py --out runs/cramped    # overcooked_ai/cramped_room, old dynamics
    python examples/ippo.py search_rescue --steps 1000000 --out runs/rescue
    python examples/ippo.py --resume --out runs/cramped

It needs gridscope's `jax` extra, optax and matplotlib. docs/training.md explains the choices.
"""

import argparse
import csv
import dataclasses
import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import gridscope as gs
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Discrete, flatdim
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from matplotlib.figure import Figure
from rich.progress import Progress

DEFAULT_ENV, DEFAULT_OPTIONS = "overcooked_ai/cramped_room", {"old_dynamics": True}
SURVEYED_VALUES = 10**8
MOST_CATEGORIES = 16
FEWEST_ENVS_PER_DEVICE = 16
SECONDS_BETWEEN_SAVES = 20
EVALUATION_EPISODES = 256
LONGEST_GIF = 400


def setting(default: float, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning})


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = setting(0, "fixes the weights, the episodes and the actions")
    steps: int = setting(3_000_000, "env steps in the whole run")
    n_envs: int = setting(64, "envs played side by side")
    horizon: int = setting(100, "steps in each env between updates")
    epochs: int = setting(4, "passes over each batch")
    minibatches: int = setting(8, "gradient steps in each pass")
    width: int = setting(64, "units in each of the two hidden layers")
    learning_rate: float = setting(1e-3, "at the start; it falls to 0")
    discount: float = setting(0.99, "gamma")
    trace_decay: float = setting(0.95, "lambda of the advantage estimate")
    clip: float = setting(0.2, "how far an action's probability may move in one update")
    value_weight: float = setting(0.5, "of the value loss")
    entropy_weight: float = setting(0.08, "at the start; it falls to 0")
    shaping_fraction: float = setting(0.7, "the part of the run over which shaping falls to 0")

    @property
    def n_updates(self) -> int:
        return -(-self.steps // (self.n_envs * self.horizon))


# The network.


class Encoder(eqx.Module):
    """Turns observations into the network's inputs, and keeps rewards near 1."""

    entry: Array  # For each input, its index in the flat observation.
    is_one_hot: Array  # Whether it tells if that entry equals `value`, or how far above it is.
    value: Array
    span: Array
    reward_unit: Array

    def __call__(self, obs: Array) -> Array:
        """(agents, ...) -> (agents, inputs)"""
        excess = obs.reshape(len(obs), -1)[:, self.entry] - self.value
        return jnp.where(self.is_one_hot, excess == 0, excess / self.span)


def survey(env: gs.Env) -> Encoder:
    """Learn from random play which entries of an observation change, and how."""
    size = flatdim(env.observation_space)
    n_steps = min(env.config.max_steps, 1000)
    n_envs = int(np.clip(SURVEYED_VALUES // (n_steps * env.n_agents * size), 1, 256))
    seen = gs.rollout(env, n_envs=n_envs, n_steps=n_steps, record=["obs", "rewards"]).trajectory
    best_reward = float(np.max(seen["rewards"]))
    inputs: list[tuple[int, bool, float, float]] = []
    for entry, column in enumerate(np.asarray(seen["obs"]).reshape(-1, size).T.copy()):
        values, counts = np.unique(column, return_counts=True)
        low, high = float(values[0]), float(values[-1])
        if 1 < len(values) <= MOST_CATEGORIES and column.dtype.kind != "f":
            inputs += [(entry, True, float(v), 1.0) for v in np.delete(values, counts.argmax())]
        # A constant entry may yet change if random play never got as far as a reward.
        elif low < high or best_reward <= 0 or not inputs:
            inputs.append((entry, False, low, high - low or 1.0))
    entries, is_one_hot, value, span = map(np.array, zip(*inputs, strict=True))
    unit = np.array(best_reward if best_reward > 0 else 1.0)
    return Encoder(*map(jnp.asarray, (entries, is_one_hot, value, span, unit)))


class Network(eqx.Module):
    """Two hidden layers, then a logit for each action and the value."""

    weights: list[Array]
    biases: list[Array]

    def __init__(self, n_inputs: int, width: int, n_actions: int, key: Array) -> None:
        shapes = [(n_inputs, width), (width, width), (width, n_actions + 1)]
        gains = [2**0.5, 2**0.5, 0.01]
        self.weights = [
            jax.nn.initializers.orthogonal(gain)(key, shape)
            for shape, gain, key in zip(shapes, gains, jax.random.split(key, 3), strict=True)
        ]
        self.biases = [jnp.zeros(n_outputs) for _, n_outputs in shapes]

    def __call__(self, inputs: Array) -> tuple[Array, Array]:
        """(..., inputs) -> log-probabilities (..., actions) and values (...)"""
        hidden = inputs.reshape(-1, inputs.shape[-1])
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = jax.nn.relu(hidden @ weight + bias)
        outputs = (hidden @ self.weights[-1] + self.biases[-1]).reshape(*inputs.shape[:-1], -1)
        return jax.nn.log_softmax(outputs[..., :-1]), outputs[..., -1]


def policy(obs: Array, key: Array, params: tuple[Encoder, Network]) -> Array:
    encoder, network = params
    return jax.random.categorical(key, network(encoder(obs))[0])


# One update. Each device plays its own envs, and the devices average their gradients.

OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam(eps=1e-5))
SHARED, SPLIT = Spec(), Spec("devices")


class Learner(NamedTuple):
    encoder: Encoder
    network: Network
    optimizer_state: Any
    updates_done: Array


class Envs(NamedTuple):
    state: Any
    returns: Array  # Of the episodes under way, without shaping.


class Batch(NamedTuple):
    """Every field starts with the axes (time, envs, agents)."""

    inputs: Array
    actions: Array
    log_probs: Array
    values: Array
    rewards: Array  # Shaped, and at a time limit joined by the value of what was cut off.
    active: Array  # The agent had not finished before this step.
    goes_on: Array  # Nor has it after.


@functools.partial(jax.jit, static_argnames=["env", "settings"])
def start(env: gs.Env, settings: Settings, encoder: Encoder) -> tuple[Learner, Envs]:
    network_key, env_key = jax.random.split(jax.random.key(settings.seed))
    state, obs = jax.vmap(env.reset)(jax.random.split(env_key, settings.n_envs))
    n_inputs, n_actions = encoder(obs[0]).shape[1], flatdim(env.action_space)
    network = Network(n_inputs, settings.width, n_actions, network_key)
    learner = Learner(encoder, network, OPTIMIZER.init(network), jnp.int32(0))
    return learner, Envs(state, jnp.zeros(settings.n_envs))


def chosen(log_probs: Array, actions: Array) -> Array:
    # On a CPU this and its gradient are much faster than a gather and a scatter.
    return jnp.sum(log_probs * jax.nn.one_hot(actions, log_probs.shape[-1]), axis=-1)


def collect(
    env: gs.Env, settings: Settings, learner: Learner, envs: Envs, shaping: Array, key: Array
) -> tuple[Envs, Batch, Array, Array]:
    """Also returns the values after the last step, and the ended episodes' (returns, count)."""
    encode, network = jax.vmap(learner.encoder), learner.network
    shaping_terms = [name for name, weight in env.config.rewards.items() if weight == 0]

    def step(carry: tuple[Envs, Array], key: Array) -> Any:
        (before, returns), obs = carry
        inputs = encode(obs)
        log_probs, values = network(inputs)
        actions = jax.random.categorical(key, log_probs)
        state, obs, rewards, done, info = jax.vmap(env.step)(before, actions)

        returns += rewards.mean(axis=1)
        ended = jnp.stack([jnp.sum(returns * done), jnp.sum(done)])
        rewards += shaping * sum(info["reward_terms"][name] for name in shaping_terms)
        # A time limit is not the task's end, so what the agent would still have earned counts.
        # `obs` is already the next episode's, and the extra pass runs only when it is needed.
        cut_off = info["truncated"] & ~info["terminated"]
        forgone = lax.cond(
            cut_off.any(),
            lambda: cut_off * network(encode(info["final_obs"]))[1],
            lambda: jnp.zeros_like(values),
        )
        batch = Batch(
            inputs=inputs,
            actions=actions,
            log_probs=chosen(log_probs, actions),
            values=values,
            rewards=rewards / learner.encoder.reward_unit + settings.discount * forgone,
            active=~(before.terminated | before.truncated),
            goes_on=~(info["terminated"] | info["truncated"]),
        )
        return (Envs(state, returns * ~done), obs), (batch, ended)

    first = envs, jax.vmap(env.observe)(envs.state)
    (envs, obs), (batch, ended) = lax.scan(step, first, jax.random.split(key, settings.horizon))
    return envs, batch, network(encode(obs))[1], ended.sum(axis=0)


def estimate_advantages(settings: Settings, batch: Batch, last_values: Array) -> Array:
    def step_back(later: tuple[Array, Array], now: Batch) -> Any:
        value, advantage = later
        future = settings.discount * now.goes_on * (value + settings.trace_decay * advantage)
        advantage = now.rewards + future - now.values
        return (now.values, advantage), advantage

    return lax.scan(step_back, (last_values, jnp.zeros_like(last_values)), batch, reverse=True)[1]


def loss(
    network: Network, settings: Settings, batch: Batch, advantages: Array, entropy_weight: Array
) -> Array:
    def mean(values: Array) -> Array:
        return jnp.sum(values * batch.active) / jnp.maximum(batch.active.sum(), 1)

    log_probs, values = network(batch.inputs)
    value_error = (values - (batch.values + advantages)) ** 2 / 2
    advantages -= mean(advantages)
    advantages /= jnp.sqrt(mean(advantages**2)) + 1e-8
    ratio = jnp.exp(chosen(log_probs, batch.actions) - batch.log_probs)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    gain = jnp.minimum(ratio * advantages, clipped * advantages)
    entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
    return mean(settings.value_weight * value_error - gain - entropy_weight * entropy)


def update(
    env: gs.Env, settings: Settings, learner: Learner, envs: Envs
) -> tuple[Learner, Envs, Array]:
    progress = learner.updates_done / settings.n_updates
    shaping = jnp.where(
        progress < settings.shaping_fraction, 1 - progress / settings.shaping_fraction, 0
    )
    # Folding in 0 or 1 would repeat the keys that `start` split off.
    key = jax.random.fold_in(jax.random.key(settings.seed), 2 + learner.updates_done)
    play_key, order_key = jax.random.split(jax.random.fold_in(key, lax.axis_index("devices")))
    envs, batch, last_values, ended = collect(env, settings, learner, envs, shaping, play_key)
    advantages = estimate_advantages(settings, batch, last_values)

    # A row holds all the agents of one env at one step.
    rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (batch, advantages))
    n_rows = len(rows[1])
    order = jax.vmap(lambda key: jax.random.permutation(key, n_rows))(
        jax.random.split(order_key, settings.epochs)
    )
    order = order[:, n_rows % settings.minibatches :]

    def descend(carry: tuple[Network, Any], picked: Array) -> Any:
        network, optimizer_state = carry
        minibatch = jax.tree.map(lambda x: x.at[picked].get(mode="promise_in_bounds"), rows)
        entropy_weight = settings.entropy_weight * (1 - progress)
        gradient = lax.pmean(
            jax.grad(loss)(network, settings, *minibatch, entropy_weight), "devices"
        )
        direction, optimizer_state = OPTIMIZER.update(gradient, optimizer_state)
        change = optax.tree.scale(-settings.learning_rate * (1 - progress), direction)
        return (eqx.apply_updates(network, change), optimizer_state), None

    carry = learner.network, learner.optimizer_state
    order = order.reshape(settings.epochs * settings.minibatches, -1)
    (network, optimizer_state), _ = lax.scan(descend, carry, order)
    learner = Learner(learner.encoder, network, optimizer_state, learner.updates_done + 1)
    return learner, envs, lax.psum(ended, "devices")


@functools.partial(jax.jit, static_argnames=["env", "settings", "mesh"])
def sharded_update(
    env: gs.Env, settings: Settings, mesh: Mesh, learner: Learner, envs: Envs
) -> tuple[Learner, Envs, Array]:
    return jax.shard_map(
        functools.partial(update, env, settings),
        mesh=mesh,
        in_specs=(SHARED, SPLIT),
        out_specs=(SHARED, SPLIT, SHARED),
        check_vma=False,
    )(learner, envs)


# The run: devices, checkpoints and reports.


def train(
    env: gs.Env, settings: Settings, out: Path, resume: bool, minutes: float, began: float
) -> tuple[Learner, list[dict[str, float]]]:
    """Return the learner, and a point of the curve for each update in which episodes ended."""
    learner, envs = start(env, settings, survey(env))
    curve: list[dict[str, float]] = []
    earlier_seconds = 0.0
    if resume:
        saved = gs.load(out / "checkpoint", like=(learner, envs.returns))
        learner, envs = saved.extra[0], Envs(saved.state, saved.extra[1])
        curve, earlier_seconds = saved.hyperparameters["curve"], saved.hyperparameters["seconds"]

    most = min(jax.device_count(), max(1, settings.n_envs // FEWEST_ENVS_PER_DEVICE))
    n_devices = max(n for n in range(1, most + 1) if settings.n_envs % n == 0)
    mesh = Mesh(jax.devices()[:n_devices], ("devices",))
    learner = jax.device_put(learner, NamedSharding(mesh, SHARED))
    envs = jax.device_put(envs, NamedSharding(mesh, SPLIT))

    done, saved_at = int(learner.updates_done), time.monotonic()
    with Progress() as bar:
        task = bar.add_task("compiling", total=settings.n_updates, completed=done)
        while done < settings.n_updates:
            learner, envs, ended = sharded_update(env, settings, mesh, learner, envs)
            (total, episodes), done, now = ended.tolist(), done + 1, time.monotonic()
            steps, seconds = (
                done * settings.n_envs * settings.horizon,
                earlier_seconds + now - began,
            )
            if episodes:
                point = {"steps": steps, "seconds": round(seconds, 2), "episodes": int(episodes)}
                curve.append(point | {"mean_return": total / episodes})
                bar.update(task, description=f"{steps:,} steps, return {total / episodes:.2f}")
            bar.update(task, completed=done)
            stopping = done == settings.n_updates or now - began >= 60 * minutes
            if stopping or now - saved_at >= SECONDS_BETWEEN_SAVES:
                notes = {"settings": vars(settings), "curve": curve, "seconds": seconds}
                extra, saved_at = (learner, envs.returns), now
                gs.save(out / "checkpoint", env, envs.state, hyperparameters=notes, extra=extra)
            if stopping:
                break
    return learner, curve


def report(env: gs.Env, learner: Learner, curve: list[dict[str, float]], out: Path) -> None:
    """Score the policy on fresh episodes, and write the curve and a GIF."""
    env = gs.make(env.config, auto_reset=False)
    params = jax.device_get((learner.encoder, learner.network))
    scores = {}
    for name, player in {"random": {}, "trained": {"policy": policy, "params": params}}.items():
        result = gs.rollout(env, n_envs=EVALUATION_EPISODES, seed=1, **player)
        scores[name] = {"mean_return": result.mean_return.mean(), "mean_length": result.mean_length}
        print(f"{name}: return {result.mean_return.mean():.2f} in {result.mean_length:.0f} steps")
    (out / "scores.json").write_text(json.dumps(scores, indent=2))

    with (out / "curve.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["steps", "seconds", "episodes", "mean_return"])
        writer.writeheader()
        writer.writerows(curve)
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="env steps", ylabel="mean return, without shaping")
    axes.plot([p["steps"] for p in curve], [p["mean_return"] for p in curve], label="training")
    axes.axhline(scores["random"]["mean_return"], color="grey", linestyle=":", label="random play")
    axes.legend()
    figure.savefig(out / "curve.png", dpi=150)

    n_steps = min(env.config.max_steps, LONGEST_GIF)
    shown = gs.rollout(env, policy, params=params, n_steps=n_steps, seed=1, record=["state"])
    gs.save_gif(out / "episode.gif", env, shown.episode())
    print(f"Wrote checkpoint, scores.json, curve.csv, curve.png and episode.gif in {out}")


def option(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("env", nargs="?", help=f"scope or scope/layout ({DEFAULT_ENV} with old dynamics)")
    add("--set", type=option, action="append", default=[], metavar="KEY=JSON", help="for gs.make")
    add("--out", type=Path, default=Path("runs/ippo"), help="the run's folder (runs/ippo)")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--minutes", type=float, default=float("inf"), help="stop and save after this long")
    for field in dataclasses.fields(Settings):
        flag, meaning = "--" + field.name.replace("_", "-"), field.metadata["help"]
        add(flag, type=field.type, help=f"{meaning} ({field.default})")
    return parser.parse_args(words)


def configure(arguments: argparse.Namespace) -> tuple[gs.Env, Settings]:
    given = {name: getattr(arguments, name) for name in vars(Settings())}
    given = {name: value for name, value in given.items() if value is not None}
    checkpoint = arguments.out / "checkpoint"
    if arguments.resume:
        saved = gs.load(checkpoint)
        if given or arguments.env or arguments.set:
            print("The env and the settings come from the checkpoint, not from the command.")
        return saved.env, Settings(**saved.hyperparameters["settings"])
    if checkpoint.exists():
        raise gs.ConfigError(f"{checkpoint} exists. Add --resume, or choose another --out.")

    for name, value in given.items():
        least = 1 if isinstance(value, int) and name != "seed" else 0
        if not value >= least:
            raise gs.ConfigError(f"--{name.replace('_', '-')} must be at least {least}.")
    options: dict[str, Any] = ({} if arguments.env else DEFAULT_OPTIONS) | dict(arguments.set)
    options |= {"backend": "jax", "auto_reset": True}
    env = gs.make(arguments.env or DEFAULT_ENV, **options)
    if not isinstance(env.action_space, Discrete):
        raise gs.ConfigError(f"This example needs Discrete actions, not {env.action_space}.")
    settings = Settings(**given)
    if settings.minibatches > settings.horizon:
        raise gs.ConfigError("--minibatches must not be more than --horizon.")
    return env, settings


def use_all_cores() -> None:
    """JAX makes one device of a CPU. One for each core is faster for a network this small."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "device_count" not in flags and "JAX_NUM_CPU_DEVICES" not in os.environ:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", cores or 1)


def main(words: list[str]) -> None:
    began, arguments = time.monotonic(), parse_arguments(words)
    try:
        env, settings = configure(arguments)
        out = arguments.out
        out.mkdir(parents=True, exist_ok=True)
        report(env, *train(env, settings, out, arguments.resume, arguments.minutes, began), out)
    except (gs.GridscopeError, OSError) as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit("Stopped. --resume goes on from the last checkpoint.") from None


if __name__ == "__main__":
    use_all_cores()
    main(sys.argv[1:])
