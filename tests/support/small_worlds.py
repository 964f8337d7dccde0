"""Grid worlds made in one call, for tests of what is seen in them."""

import gridscope as gs

BOX = gs.ObjectType("box", char="b", color="peru", on_top=True, max_state=2, see_through=False)
PAD = gs.ObjectType("pad", char="_", color="teal", can_overlap=True)
GEM = gs.ObjectType("gem", char="g", color="red", can_pick_up=True)


def small_world(rows, *, parts=(), make=None, **fields):
    """Return an env without the preset, and its first state. `parts` are further hooks."""
    fields = {"preset": None, "objects": [BOX, PAD, GEM], **fields}

    @gs.hookimpl
    def gridscope_scopes():
        yield gs.GridScope("small", layouts={"only": rows}, **fields)

    env = gs.make("small", plugins=[gridscope_scopes, *parts], **(make or {}))
    return env, env.reset(0)[0]
