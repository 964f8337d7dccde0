"""Have LLVM turn its text into machine code for this processor, inside this process."""

import functools

import llvmlite
import llvmlite.binding as llvm

from gridscope.backends.executor import COMPILING, KEPT_PROGRAMS
from gridscope.backends.native.compiler import cache, scalars

_LEVEL = 2


class MachineCode:
    """A compiled module. Its addresses are valid for as long as this object lives."""

    def __init__(self, text: str) -> None:
        with COMPILING:
            target = _target()
            whole = scalars.with_conversions(text)
            versions = llvmlite.__version__, llvm.llvm_version_info
            key = f"{versions, target.triple, _processor(), _LEVEL} {whole}"
            if (code := cache.read(key)) is None:
                cache.write(key, code := target.emit_object(_optimised(text, target)))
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
    module = llvm.parse_assembly(scalars.with_conversions(text))
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=_LEVEL)
    options.loop_vectorization = options.slp_vectorization = True
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return module
