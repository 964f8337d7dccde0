"""Have LLVM turn its text into machine code for this processor, or into PTX for a GPU."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from gridscope.backends.executor import COMPILING, KEPT_PROGRAMS
from gridscope.backends.native.compiler import cache, scalars
from gridscope.backends.native.compiler.lanes import LaneCode, Unfit

_LEVEL = 2
# The driver compiles this PTX for whichever later GPU it has.
_OLDEST_GPU = {"cpu": "sm_70", "features": "+ptx70"}
# For Hopper, NVIDIA's assembler 13.0 drops the sign in `max(max(a, -b), c)`. So a negation becomes
# a subtraction from a zero that it cannot see.
_NEGATION = re.compile(r"neg\.s(16|32)\s+(%\w+), (%\w+);")
_SUBTRACTION = r"{ .reg .b\1 zero; mov.u\1 zero, %ctaid.z; sub.s\1 \2, zero, \3; }"


class MachineCode:
    """A compiled module. Its addresses are valid for as long as this object lives."""

    def __init__(self, text: str) -> None:
        with COMPILING:
            target = _target()
            whole = scalars.with_conversions(text)
            code = _cached(
                f"{target.triple, _processor()} {whole}",
                lambda: target.emit_object(_optimised(text, target)),
            )
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with COMPILING:
            return int(self._engine.get_function_address(name))


def compiled(text: str) -> MachineCode:
    """Return the code of `text`, which all that generate the same text share."""
    with COMPILING:
        return _kept(text)


_kept = functools.lru_cache(4 * KEPT_PROGRAMS)(MachineCode)


def ptx(text: str) -> str:
    """Return a kernel as PTX. Its functions of floats come from NVIDIA's library, as XLA's do."""

    def translated() -> bytes:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
        machine, module = target.create_target_machine(**_OLDEST_GPU), llvm.parse_assembly(text)
        if f"@{LaneCode.library}" in text:
            functions = llvm.parse_bitcode(_libdevice().read_bytes())
            module.triple, module.data_layout = functions.triple, functions.data_layout
            module.link_in(functions)
            for function in module.functions:
                if not function.is_declaration and f" @{function.name}(ptr" not in text:
                    function.linkage = "internal"
        return str(machine.emit_assembly(_improved(module, machine))).encode()

    with COMPILING:
        return _NEGATION.sub(_SUBTRACTION, _cached(f"{_OLDEST_GPU} {text}", translated).decode())


def _libdevice() -> Path:
    from cuda import pathfinder

    try:
        return Path(pathfinder.find_bitcode_lib("device"))
    except pathfinder.BitcodeLibNotFoundError:
        raise Unfit("libdevice is neither in JAX's CUDA packages nor under CUDA_HOME") from None


def _cached(key: str, make: Callable[[], bytes]) -> bytes:
    key = f"{llvmlite.__version__, llvm.llvm_version_info, _LEVEL} {key}"
    if (code := cache.read(key)) is None:
        cache.write(key, code := make())
    return code


def optimised_text(text: str) -> str:
    with COMPILING:
        return str(_optimised(text, _target()))


def assembly(text: str) -> str:
    with COMPILING:
        target = _target()
        return str(target.emit_assembly(_optimised(text, target)))


@functools.cache
def _processor() -> dict[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # A processor's name implies features that its system may have turned off.
        return {"cpu": "generic", "features": ""}
    return {"cpu": llvm.get_host_cpu_name(), "features": features}


def _target() -> llvm.TargetMachine:
    processor = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(**processor, opt=_LEVEL, jit=True)


def _optimised(text: str, target: llvm.TargetMachine) -> llvm.ModuleRef:
    return _improved(llvm.parse_assembly(scalars.with_conversions(text)), target)


def _improved(module: llvm.ModuleRef, target: llvm.TargetMachine) -> llvm.ModuleRef:
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=_LEVEL)
    options.loop_vectorization = options.slp_vectorization = True
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return module
