"""What a scope tells the JaxMARL adapter. Plugins make these as they load, so it stays light."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gridscope.arrays.tree import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class JaxMarlView:
    """How a scope that JaxMARL also has should look to scripts that were written for JaxMARL.

    A scope gives one with `adapters={"jaxmarl": lambda world: gs.JaxMarlView(...)}`. One that does
    not depend on the world can be given as it is.

    Args:
        instead: the scope that JaxMARL knows by this scope's name, which `gs.jaxmarl_env` then
            makes for that name. It is read before there is a world, so give such a view as it is.
        attributes: further attributes of the env, which those scripts read.
        codes: for each field of the state that JaxMARL packs into one number, the function that
            packs it. Comparing that field with a JAX scalar then compares the packed number.
    """

    instead: str = ""
    attributes: Mapping[str, object] = field(default_factory=dict)
    codes: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)

    def __call__(self, world: object) -> "JaxMarlView":
        """Return this view, so that it serves as its own function of the world."""
        return self
