"""Make a one-off grid scope from its map and a few rules."""

import gridscope as gs
from stepping import as_numpy, compiled, numbers


def grid(rows, *, handlers=(), make=None, **scope):
    """`handlers` is a list, or a function of the world that gives one."""
    settings = {"preset": None, "features": ["agent_pos"], "layouts": {"map": rows}} | scope
    if settings.get("facing", True):
        settings.setdefault("start_facing", "right")

    @gs.hookimpl
    def gridscope_scopes():
        yield gs.GridScope("small", **settings)

    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        yield from handlers(world) if callable(handlers) else handlers

    return gs.make(
        "small", plugins=[gridscope_scopes, gridscope_interaction_handlers], **make or {}
    )


def after(env, *joint_actions, **arranged):
    """Return the state after strings such as "up noop", from the start as `arranged`."""
    state = gs.arrange(env, env.reset(0)[0], **arranged)
    for names in joint_actions:
        state = env.step(state, numbers(env, *names.split())).state
    return state


def places(env, state, name):
    return env.world.xp.argwhere(env.world.where(state, name)).tolist()


def stepper(env, backend):
    """Return a NumPy env's `step` as another backend takes it, with NumPy's arrays out."""
    twin = env if backend == "numpy" else gs.make(env.config, backend=backend)
    step = compiled(twin, twin.step) if backend == "jax" else twin.step
    return lambda state, actions: as_numpy(step(state, actions))
