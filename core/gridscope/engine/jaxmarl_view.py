"""What a scope tells `gs.jaxmarl_env`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gridscope.arrays.tree import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class JaxMarlView:
    """How a scope that JaxMARL also has should look to scripts that were written for JaxMARL.

    A scope gives one with `Scope(jaxmarl=lambda world: gs.JaxMarlView(...))`.

    Args:
        warning: shown once in a process, for a scope that is not the game that JaxMARL knows by
            the same name.
        attributes: further attributes of the env, which those scripts read.
        codes: for each field of the state that JaxMARL packs into one number, the function that
            packs it. Comparing that field with a JAX scalar then compares the packed number.
    """

    warning: str = ""
    attributes: Mapping[str, object] = field(default_factory=dict)
    codes: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
