"""Roles, each of which stands in for a tool."""

import gridscope as gs
import numpy as np

TOOL_OF = {"medic": "medkit", "engineer": "pickaxe"}
# The layouts' default. It takes turns through a team of any size, so `n_agents=` needs no more.
MEDIC_AND_ENGINEER = ("medic", "engineer")


def _parse_roles(value: object) -> list[str | None] | None:
    if value is None:
        return None
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if not isinstance(value, list | tuple):
        raise ValueError(f"{value!r:.80} is not a list like ['medic', 'engineer', None]")
    for role in value:
        if role is not None and not (isinstance(role, str) and role in (*TOOL_OF, "none")):
            raise ValueError(
                f"there is no role {role!r:.80}. {gs.suggest(role, [*TOOL_OF, 'none'])}"
            )
    return [None if role == "none" else role for role in value] or None


ROLES = gs.Option(
    "roles",
    None,
    "For each agent, medic, engineer or None.",
    parse=_parse_roles,
    per_layout=True,
)


def roles_in(world: gs.GridWorld, layout_index: int) -> tuple[str | None, ...]:
    """Return each agent's role on one of the env's layouts."""
    roles = world.layout_options[layout_index]["roles"]
    if roles is None:
        return (None,) * world.n_agents
    if roles == MEDIC_AND_ENGINEER:
        return tuple(roles[agent % 2] for agent in range(world.n_agents))
    if len(roles) != world.n_agents:
        raise gs.ConfigError(
            f"`roles` has {len(roles)} entries, but there are {world.n_agents} agents. Give one "
            "for each agent, with None for no role, or set `n_agents=`."
        )
    return tuple(roles)


class Roles:
    """Who has which role, as lookups that rules can trace."""

    def __init__(self, world: gs.GridWorld) -> None:
        self._world = world
        teams = np.array([roles_in(world, n) for n in range(len(world.layout_maps))], object)
        self.has = {role: world.per_layout(teams == role) for role in TOOL_OF}

    def can_act_as(self, role: str, state: gs.GridState, contact: gs.Contact) -> gs.Array:
        holds_tool = contact.held == self._world.ids[TOOL_OF[role]]
        return holds_tool | self.has[role](state, contact.agent)
