"""Find the rules that the episodes never reached, and so that no check has tried."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

from gridscope.arrays.checks import is_trial
from gridscope.arrays.running import as_rules
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.offers import Offer
from gridscope.engine.pipeline import Pipeline
from gridscope.testing.compare import Mismatch
from gridscope.testing.episodes import Episode, actions_of, key_of
from gridscope.testing.generators import seeded_globals
from gridscope.testing.subject import Subject


def rules(subject: Subject, episode: Episode) -> Iterator[None]:
    """Every rule can run."""
    if problems := pipeline_of(subject.numpy).unreachable:
        raise Mismatch("phases", {}, " ".join(problems))
    yield


def unfired(plays: Iterable[tuple[Subject, Episode]]) -> str:
    """Name the plugins' handlers and events that fired in none of the episodes."""
    declared: set[str] = set()
    fired: set[str] = set()
    for subject, episode in plays:
        env = _watched(subject.numpy, declared, fired)
        pipeline = pipeline_of(env)
        step = pipeline.entry(pipeline.step)
        # What goes wrong here is for the other checks to report.
        with contextlib.suppress(Exception), seeded_globals():
            state, _ = env.reset(key_of(episode.seed))
            for actions in actions_of(episode, env):
                state, *_, info = step(state, env.world.actions.coerce(actions), events=True)
                fired.update(f"event {n!r}" for n, counts in info["events"].items() if counts.any())
    missing = sorted(declared - fired, key=lambda rule: (rule.startswith("event"), rule))
    return f"never fired in random play: {', '.join(missing)}" if missing else ""


def _watched(env: AnyEnv, declared: set[str], fired: set[str]) -> AnyEnv:
    """Return a twin of `env` whose handlers add their names to `fired`."""
    pipeline = pipeline_of(env)

    def watch(offer: Offer) -> Offer:
        plugin, handler = offer
        if plugin.source is pipeline.strategy.standard_plugin:
            return offer
        title = f"handler {handler.name!r}"
        declared.update([title, *(f"event {name!r}" for name in handler.events)])

        def fn(state: object, second: object) -> object:
            if not is_trial():
                fired.add(title)
            return handler.fn(state, second)

        return Offer(plugin, dataclasses.replace(handler, fn=fn))

    declared.update(f"event {name!r}" for name in env.definition.events)
    parts = pipeline.parts._replace(handlers=[watch(offer) for offer in pipeline.parts.handlers])
    with seeded_globals():
        return Env(as_rules(Pipeline, {})(pipeline.strategy, pipeline.world, parts))
