"""The collision rules against plain-Python models, and the fairness of those that draw lots."""

import functools
import itertools
from collections import Counter

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from hypothesis import example, given, settings
from hypothesis import strategies as st
from small_grids import grid
from stepping import numbers

STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "noop": (0, 0)}
ROOM = list(itertools.product(range(2), range(5)))
QUEUE = [((0, 0), "right"), ((0, 1), "right"), ((0, 2), "right"), ((0, 3), "noop")]
CYCLE = [((0, 0), "right"), ((0, 1), "down"), ((1, 1), "left"), ((1, 0), "up")]
SWAP = [((0, 0), "right"), ((0, 1), "left"), ((1, 4), "left")]
REFILL = [((0, 0), "right"), ((0, 1), "down"), ((0, 2), "left")]


def crowds(most):
    agent = st.tuples(st.sampled_from(ROOM), st.sampled_from(list(STEPS)))
    return st.lists(agent, min_size=1, max_size=most, unique_by=lambda each: each[0])


@functools.cache
def room(rule, n_agents):
    env = grid([" " * 5] * 2, collisions=rule, n_agents=n_agents)
    return env, env.reset(0)[0]


def settled(rule, crowd, seed=0):
    env, state = room(rule, len(crowd))
    here, actions = zip(*crowd, strict=True)
    state = state.replace(agent_pos=here, rng_key=np.array([0, seed]))
    after = env.phases["move"](state, numbers(env, *actions))
    return tuple(map(tuple, after.agent_pos.tolist()))


def aims(crowd):
    here = [cell for cell, _ in crowd]
    ahead = [(r + STEPS[action][0], c + STEPS[action][1]) for (r, c), action in crowd]
    return here, [new if new in ROOM else old for old, new in zip(here, ahead, strict=True)]


def swappers(here, cells):
    pairs = itertools.permutations(range(len(here)), 2)
    return {a for a, b in pairs if cells[a] == here[b] and cells[b] == here[a]}


def everyone_stays(here, wanted):
    return tuple(here if len(set(wanted)) < len(wanted) or swappers(here, wanted) else wanted)


def sole_claim(here, cells):
    return tuple(old if cells.count(new) > 1 else new for old, new in zip(here, cells, strict=True))


def swaps_allowed(here, cells):
    while len(set(cells)) < len(cells):
        cells = sole_claim(here, cells)
    return tuple(cells)


def involved_stay(here, cells):
    cells = swaps_allowed(here, cells)
    return tuple(here[i] if i in swappers(here, cells) else cells[i] for i in range(len(here)))


def outcomes_by_order(here, wanted):
    """Count the outcomes over all orders in which the agents can take their turns."""
    outcomes = Counter()
    for order in itertools.permutations(range(len(here))):
        cells = list(here)
        for agent in order:
            if wanted[agent] not in cells:
                cells[agent] = wanted[agent]
        outcomes[tuple(cells)] += 1
    return outcomes


@settings(max_examples=150)
@example(crowd=QUEUE)
@example(crowd=QUEUE[1:])
@example(crowd=CYCLE)
@example(crowd=SWAP)
@given(crowd=crowds(8))
def test_the_rules_without_chance_match_their_models(crowd):
    assert settled("everyone_stays", crowd) == everyone_stays(*aims(crowd))
    assert settled("involved_stay", crowd) == involved_stay(*aims(crowd))
    assert settled("swaps_allowed", crowd) == swaps_allowed(*aims(crowd))
    assert settled("sole_claim", crowd) == sole_claim(*aims(crowd))
    assert settled("shared_cells", crowd) == tuple(aims(crowd)[1])


def priority(here, wanted):
    cells = list(here)
    for agent, cell in enumerate(wanted):
        if cell not in cells:
            cells[agent] = cell
    return tuple(cells)


def block_both(here, wanted):
    pairs = zip(here, wanted, strict=True)
    return tuple(old if new in here or wanted.count(new) > 1 else new for old, new in pairs)


def soft(here, wanted):
    agents = range(len(here))
    staying = swappers(here, wanted)
    staying |= {i for i in agents if wanted[i] == here[i] or wanted[i] in wanted[:i]}
    for _ in agents:
        staying |= {i for i in agents if wanted[i] in {here[other] for other in staying}}
    return tuple(here[i] if i in staying else wanted[i] for i in agents)


@settings(max_examples=100)
@example(crowd=QUEUE)
@example(crowd=QUEUE[2::-1])
@example(crowd=[*CYCLE, ((0, 2), "left")])
@example(crowd=[((0, 2), "left"), *CYCLE])
@example(crowd=SWAP)
@given(crowd=crowds(10))
def test_the_rules_that_go_by_index_match_their_models(crowd):
    for model in (priority, block_both, soft):
        assert settled(model.__name__, crowd) == model(*aims(crowd))


def test_an_option_chooses_among_its_rules():
    def moved(*choices, **given):
        options = [gs.Option("traffic", "soft", choices=choices)]
        env = grid(["++ "], collisions="traffic", options=options, make=given)
        return env.step(env.reset(0)[0], numbers(env, "right", "right")).state.events["moved"]

    assert moved("soft", "priority").tolist() == [1, 1]
    assert moved("soft", "priority", traffic="priority").tolist() == [0, 1]
    with pytest.raises(gs.PluginError, match="'hard' in collisions"):
        moved("soft", "hard")


def longest_queue_outcomes(here, wanted):
    """Return every outcome: all loops turn, and one longest queue goes to each free cell."""
    looping, queues = set(), {}
    for last in range(len(here)):
        queue = [last]
        while wanted[queue[-1]] in here and here.index(wanted[queue[-1]]) not in queue:
            queue.append(here.index(wanted[queue[-1]]))
        if wanted[queue[-1]] not in here:
            queues.setdefault(wanted[queue[-1]], []).append(queue)
        elif wanted[queue[-1]] == here[last] and len(queue) > 2:
            looping.add(last)
    longest = [[q for q in own if len(q) == max(map(len, own))] for own in queues.values()]
    moving = (looping.union(*chosen) for chosen in itertools.product(*longest))
    return {tuple(wanted[i] if i in own else here[i] for i in range(len(here))) for own in moving}


@settings(max_examples=150)
@example(crowd=[*CYCLE, ((0, 2), "left")], seed=0)
@example(crowd=[*QUEUE[:3], ((1, 3), "up")], seed=0)
@given(crowd=crowds(10), seed=st.integers(0, 2**32 - 1))
def test_longest_queue_matches_its_model(crowd, seed):
    assert settled("longest_queue", crowd, seed) in longest_queue_outcomes(*aims(crowd))


def test_equally_long_queues_are_equally_likely():
    forked = [
        ((0, 1), "right"),
        ((0, 0), "right"),
        ((1, 1), "up"),
        ((0, 3), "left"),
        ((0, 4), "left"),
    ]
    seen = Counter(settled("longest_queue", forked, seed) for seed in range(450))
    assert seen.keys() == longest_queue_outcomes(*aims(forked))
    assert (len(seen), min(seen.values()) > 110) == (3, True)


@settings(max_examples=100)
@given(crowd=crowds(6), seed=st.integers(0, 2**32 - 1))
def test_random_priority_is_the_outcome_of_some_order(crowd, seed):
    assert settled("random_priority", crowd, seed) in outcomes_by_order(*aims(crowd))


SITUATIONS = {
    "two contest a cell": [((0, 0), "right"), ((0, 2), "left")],
    "three contest a cell": [((0, 0), "right"), ((0, 2), "left"), ((1, 1), "up")],
    "the second follows the first": [((0, 1), "right"), ((0, 0), "right")],
    "the first follows the second": [((0, 0), "right"), ((0, 1), "right")],
    "a chain of three": QUEUE[:3],
    "two want a cell as it is left": REFILL,
    "a queue behind one who waits": QUEUE,
    "a cycle": CYCLE,
    "a swap": SWAP,
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_every_order_of_the_agents_is_equally_likely(situation):
    """So contests are fair, and following succeeds half the time."""
    crowd = SITUATIONS[situation]
    expected = outcomes_by_order(*aims(crowd))
    trials = 1000 if len(expected) > 1 else 60
    seen = Counter(settled("random_priority", crowd, seed) for seed in range(trials))
    assert seen.keys() == expected.keys()
    for outcome, orders in expected.items():
        chance = orders / expected.total()
        assert abs(seen[outcome] / trials - chance) <= 4 * (chance * (1 - chance) / trials) ** 0.5


def test_each_step_of_an_episode_draws_a_fresh_order():
    env = gs.make(
        "yard", layout=["+ +"], max_steps=2000, features="agent_pos", plugins=[toy_scopes]
    )
    state, _ = env.reset(0)
    home, wins = state.agent_pos, []
    for _ in range(600):
        state = env.step(state.replace(agent_pos=home), numbers(env, "right", "left")).state
        wins.append(state.agent_pos[0, 1])
    assert 0.42 < np.mean(wins) < 0.58
    assert 0.42 < np.mean(np.diff(wins) == 0) < 0.58
