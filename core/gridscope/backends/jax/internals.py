"""All that depends on JAX's version, its meshes, or more than its stable interface."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.extend.core
import jax.extend.random
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from gridscope.arrays.tree import Array

T = TypeVar("T")

# Older compilers fuse across `optimization_barrier`.
BARRIER_STOPS_FUSION = jax.__version_info__ >= (0, 12)


@contextlib.contextmanager
def outside_any_trace() -> Iterator[None]:
    """Compute at once, on the default device, though the caller is tracing or has set a mesh."""
    with jax.core.eval_context(), contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            # `jax.set_mesh(None)` would do this, but refuses to under vmap.
            from jax._src import mesh, sharding_impls

            stack.enter_context(jax.sharding.use_abstract_mesh(mesh.empty_abstract_mesh))
            no_mesh = sharding_impls._internal_use_concrete_mesh  # noqa: SLF001
            stack.enter_context(no_mesh(mesh.empty_concrete_mesh))
        yield


def current_trace() -> object:
    """Return a value that is equal only within one jit, vmap, loop body or branch."""
    return jax.extend.core.get_opaque_trace_state()


def is_tracing() -> bool:
    """Tell whether this code runs inside jit, vmap or another transformation."""
    current = current_trace()
    with jax.core.eval_context():
        return current != current_trace()


def is_checking_leaks() -> bool:
    return jax.config.jax_check_tracer_leaks  # type: ignore[attr-defined]


def manual_axes() -> tuple[str, ...]:
    """Return the axes of the enclosing shard_map."""
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def varying(tree: T) -> T:
    """Inside shard_map, mark constants as per-device values, as loop carries must be."""
    axes = manual_axes()

    def mark(leaf: Array) -> Array:
        missing = tuple(a for a in axes if a not in jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(jnp.asarray(leaf), missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree) if axes else tree


def on_every_device(fn: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Return `fn`, from one int32 to another, such that each device runs its callbacks.

    In a program that `jit` has sharded, only the first device would. If the callback raised, the
    others would wait for that device for ever. How many there are is known only on lowering.
    """
    primitive = Primitive("on_every_device")
    primitive.def_impl(fn)
    primitive.def_abstract_eval(lambda number: number)

    def lower(context: Any, number: object) -> Any:
        count, mapped = device_count(context), fn
        if count > 1:
            mesh, whole = context.avals_in[0].sharding.mesh, jax.P()
            mesh = mesh if mesh.size == count else jax.sharding.AbstractMesh((count,), ("device",))
            mapped = jax.shard_map(fn, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
        # Only `fn` is traced here, and what Equinox keeps of it is no leak of the user's.
        with jax.check_tracer_leaks(False):
            return mlir.lower_fun(mapped, multiple_results=False)(context, number)

    mlir.register_lowering(primitive, lower)
    return primitive.bind


def split_by_batch(context: Any, depth: int) -> dict[str, Any]:
    """Return the attributes by which each device runs a custom call on its share of a batch."""
    if device_count(context) == 1 or not depth:
        return {}
    from jax._src.custom_partitioning_sharding_rule import sdy_sharding_rule_to_mlir as to_mlir
    from jax._src.custom_partitioning_sharding_rule import str_to_sdy_sharding_rule as read_rule

    names, sides = (f"n{number}" for number in itertools.count()), []
    for forms in (context.avals_in, context.avals_out):
        axes = [["...", *itertools.islice(names, form.ndim - depth)] for form in forms]
        sides.append(", ".join(map(" ".join, axes)))
    types: Any = [
        [mlir.ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in forms]
        for forms in (context.avals_in, context.avals_out)
    ]
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(depth)}),
        "sdy.sharding_rule": to_mlir(read_rule(" -> ".join(sides)), *types),
    }


def device_count(context: Any) -> int:
    """Return how many devices will run the program that is being lowered."""
    return getattr(context.module_context.axis_context, "num_devices", 1)


def lowered(fn: Callable[..., Any], context: Any, *values: object) -> Any:
    return mlir.lower_fun(fn)(context, *values)


def over_axes(fn: Callable[..., Any], depth: int, **settings: Any) -> Callable[..., Any]:
    """Return `fn` under `depth` vmaps."""
    return functools.reduce(lambda inner, _: jax.vmap(inner, **settings), range(depth), fn)


batch_first = batching.bdim_at_front


def primitive_without_gradient(name: str, run: Any, batch: Any, prune: Any, lower: Any) -> Any:
    """Return a primitive with many results, given its rules: eager, vmap, dead code and XLA."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    def constant(values: Any, tangents: Any, **params: Any) -> Any:
        results = primitive.bind(*values, **params)
        return results, [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]

    def pruned(is_used: list[bool], *rest: Any) -> Any:
        # Newer versions of JAX pass a further argument.
        equation = next(each for each in rest if isinstance(each, JaxprEqn))
        if not any(is_used):
            return [False] * len(equation.invars), None
        return prune(is_used, equation)

    primitive.def_impl(run)
    ad.primitive_jvps[primitive], batching.primitive_batchers[primitive] = constant, batch
    partial_eval.dce_rules[primitive] = pruned
    mlir.register_lowering(primitive, lower)
    return primitive


def intercept_scans(platform: str, rewrite: Callable[..., Callable[..., Any] | None]) -> None:
    """On one platform, lower a scan as `rewrite(context, scan)`, unless that is None."""
    from jax._src.interpreters.mlir import _lowerings

    def lower(context: Any, *values: Any, **params: Any) -> Any:
        if fn := rewrite(context, ScanParts.of(params, context.avals_in, context.avals_out)):
            return lowered(fn, context, *values)
        return _lowerings[lax.scan_p].rule(context, *values, **params)

    mlir.register_lowering(lax.scan_p, lower, platform=platform)


# Two primitives that only the native compiler runs.
FAIL_IF, UNSPECIFIED = Primitive("fail_if"), Primitive("unspecified")
FAIL_IF.multiple_results = True
FAIL_IF.def_abstract_eval(lambda failed: [])
batching.primitive_batchers[FAIL_IF] = lambda values, _: (FAIL_IF.bind(jnp.any(*values)), [])
UNSPECIFIED.def_abstract_eval(lambda shape, dtype: jax.core.ShapedArray(shape, dtype))


# Reading jaxprs.

Literal, threefry = jax.extend.core.Literal, jax.extend.random.threefry_prng_impl
# These parameters are new objects in each trace. They repeat a jaxpr, or say how to transform it.
RULE_PARAMETERS = {"computation", "rule", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


CALLS = {"call", "closed_call", "eval_jaxpr", "jit"}


class ScanParts(NamedTuple):
    """A scan's parameters. It takes its constants, then what it carries, then what it scans."""

    body: Any
    n_constants: int
    n_carried: int
    settings: dict[str, Any]

    @classmethod
    def of(cls, params: Mapping[str, Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> Self:
        # Each version of JAX has its own parameters for these counts, but the ranks tell them.
        def unsliced(outer: Sequence[Any], inner: Sequence[Any]) -> int:
            return sum(len(a.shape) == b.aval.ndim for a, b in zip(outer, inner, strict=True))

        body = opened(params["jaxpr"])[0]
        carried = unsliced(outputs, body.outvars)
        settings = {name: params[name] for name in ("length", "reverse", "unroll")}
        return cls(params["jaxpr"], unsliced(inputs, body.invars) - carried, carried, settings)


def called_by(equation: JaxprEqn) -> Any:
    return equation.params["jaxpr" if "jaxpr" in equation.params else "call_jaxpr"]


def equations_of(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Yield a jaxpr's equations, with those of the functions that it calls in their places."""
    for equation in opened(jaxpr)[0].eqns:
        is_call = equation.primitive.name in CALLS
        yield from equations_of(called_by(equation)) if is_call else [equation]


def run_replacing(
    closed: Any, primitive: Primitive, replacement: Callable[..., Any], *arguments: Any
) -> list[Any]:
    """Run a jaxpr, but call `replacement` where `equations_of` has the primitive."""
    jaxpr, constants = opened(closed)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        own, inputs, origin = equation.primitive, read(equation.invars), equation.source_info
        inner = equations_of(called_by(equation)) if own.name in CALLS else ()
        place = source_info_util.user_context(origin.traceback, name_stack=origin.name_stack)
        with place, equation.ctx.manager:
            if any(each.primitive is primitive for each in inner):
                outputs = run_replacing(called_by(equation), primitive, replacement, *inputs)
            else:
                bind = replacement if own is primitive else own.bind
                outputs = bind(*inputs, **own.get_bind_params(equation.params))
        known.update(
            zip(equation.outvars, outputs if own.multiple_results else [outputs], strict=True)
        )
    return read(jaxpr.outvars)


def is_jaxpr(value: object) -> bool:
    return isinstance(value, ClosedJaxpr | Jaxpr)


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """Return a jaxpr's program and its constants. Some versions keep them apart."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def run_jaxpr(jaxpr: Any, *leaves: Any) -> Sequence[Any]:
    return jax.extend.core.jaxpr_as_fun(jaxpr)(*leaves)


def is_library(jaxpr: Any) -> bool:
    """Tell whether a jaxpr is that of one of JAX's own functions."""
    return (opened(jaxpr)[0].debug_info.func_filename or "").startswith(jax.__path__[0])


def closure_converted(
    fn: Callable[..., T], *arguments: object
) -> tuple[Callable[..., T], list[Array], int]:
    """Trace `fn`. Return it as `pure(captured, *arguments)`, the arrays that it captured, and
    roughly how many values it computes."""
    program, shapes = jax.make_jaxpr(lambda *given: fn(*given), return_shape=True)(*arguments)
    jaxpr, structure = program.jaxpr, jax.tree.structure(shapes)

    def pure(captured: list[Array], *given: object) -> T:
        outputs = jax.core.eval_jaxpr(jaxpr, captured, *jax.tree.leaves(given))
        return jax.tree.unflatten(structure, outputs)

    return pure, list(program.consts), _work_of(jaxpr)


def _work_of(jaxpr: Jaxpr) -> int:
    total = 0
    for step in jaxpr.eqns:
        inner = sum(map(_work_of, jax.extend.core.jaxprs_in_params(step.params)))
        own = sum(getattr(result.aval, "size", 0) for result in step.outvars)
        total += inner * step.params.get("length", 1) if inner else own
    return total


def source_lines(equation: JaxprEqn) -> list[tuple[str, int]]:
    """Return the file and line of each call that led to a jaxpr's equation, innermost first."""
    traceback = equation.source_info.traceback
    return [(frame.file_name, frame.line_num) for frame in traceback.frames] if traceback else []


def expansion_of(equation: JaxprEqn) -> Callable[..., Any] | None:
    """Return the function that says a high-level primitive, such as `searchsorted`, in others."""
    if equation.primitive.name != "call_hi_primitive":
        return None
    return functools.partial(equation.primitive.to_lojax, **equation.params)


# Run rules on arrays whose types carry their sharding, as those of `jax.make_mesh` do.
#
# Under such *explicit* axes every gather must name the sharding of its result, which a rule that is
# written for one env cannot do. So the compiler is left to choose inside the rules, and the results
# are sharded as the batch was.


def call_with_auto_axes(fn: Callable[..., T], *arguments: object) -> T:
    leaves, structure = jax.tree.flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
    meshes = (jax.typeof(leaves[place]).sharding.mesh for place in places)
    mesh = next((each for each in meshes if each.explicit_axes), None)
    if mesh is None:
        return fn(*arguments)

    def of_tracers(*tracers: Array) -> T:
        given = dict(enumerate(leaves)) | dict(zip(places, tracers, strict=True))
        return fn(*jax.tree.unflatten(structure, given.values()))

    return _automatic(of_tracers, mesh, ())(*(jax.lax.stop_gradient(leaves[p]) for p in places))


def _automatic(fn: Callable[..., T], mesh: AbstractMesh, batch_axes: tuple[Any, ...]) -> Any:
    @custom_vmap
    def run(*arrays: Array) -> T:
        sharding = NamedSharding(mesh, PartitionSpec(*batch_axes))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(fn, out_sharding=sharding)(*arrays)

    # Only here can one env's step see how its batch is sharded.
    @run.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[T, object]:
        axis = jax.typeof(arrays[batched.index(True)]).sharding.spec[0]
        over_batch = jax.vmap(fn, [0 if is_batched else None for is_batched in batched])
        result = _automatic(over_batch, mesh, (axis, *batch_axes))(*arrays)
        return result, jax.tree.map(lambda _: True, result)

    return run
