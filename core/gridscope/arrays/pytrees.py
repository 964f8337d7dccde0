"""Tell JAX of our classes as soon as the program imports it, whether before or after us."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TypeVar

from wrapt import when_imported

C = TypeVar("C", bound=type)

_uses: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def register_record(cls: type, arrays: Sequence[str], statics: Sequence[str]) -> None:
    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        jax.tree_util.register_dataclass(cls, list(arrays), list(statics))
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=_export_name(cls),
            serialize_auxdata=lambda values: json.dumps(values).encode(),
            deserialize_auxdata=lambda data: _as_tuples(json.loads(data)),
        )


def exportable(cls: C) -> C:
    """Let `jax.export` serialise a function that takes or returns this named tuple."""

    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        jax.export.register_namedtuple_serialization(cls, serialized_name=_export_name(cls))

    return cls


def _export_name(cls: type) -> str:
    # A notebook may define a class again, and JAX takes each name once.
    name = f"{cls.__module__}.{cls.__qualname__}"
    return name + "'" * next(_uses[name])


def _as_tuples(value: object) -> object:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
