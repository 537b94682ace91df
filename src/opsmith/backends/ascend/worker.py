"""A program for the environment that has Ascend's Triton. All use of that compiler is here.

It takes the chip's architecture as its argument and a JSON list of kernels on its input. It lowers
each to HIVM, the last stage before the one that ships only with CANN.
"""

import importlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.ascend.compiler import AscendBackend, make_ttir, ttir_to_linalg
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

FLAGS = ("auto-multi-buffer", "hfusion-compile", "triton-kernel-compile")


@triton.jit
def report(fault: tl.tensor, items: tl.tensor, is_bad: tl.tensor, bound: tl.tensor) -> None:
    """Mark the fault record. An NPU kernel cannot stop its stream, so the host must look there."""
    tl.store(fault + tl.zeros(items.shape, tl.int64), 1, is_bad)


def load_language() -> Any:
    """The kernels' language without PTX. The rest of opsmith needs a newer NumPy than is here."""
    for name in ("opsmith", "opsmith.backends.gpu.ptx"):
        sys.modules[name] = ModuleType(name)
    sys.modules["opsmith"].__path__ = [str(Path(__file__).parents[2])]
    triton.constexpr_function = lambda function: function  # Triton 3.2 has none
    language: Any = importlib.import_module("opsmith.backends.gpu.language")
    language.report = report
    language.PRIMITIVES["quick_log"] = language.PRIMITIVES["log"]
    language.PRIMITIVES["is_double"] = language.at_compile_time(lambda x, _builder: False)
    return language


def to_linalg(job: dict[str, Any], arch: str, language: Any) -> str:
    kernels = importlib.import_module("opsmith.backends.gpu.kernels.general")
    constants = {
        name: language.compiled(language.lang.from_source(**value))
        if isinstance(value, dict)
        else value
        for name, value in job["constants"].items()
    }
    function = getattr(kernels, job["kernel"])
    types = {name: job["types"][name] for name in function.arg_names if name in job["types"]}
    backend, context = AscendBackend(GPUTarget("npu", arch, 0)), ir.context()
    wanted = {"compile_on_910_95": arch.startswith("Ascend950"), "sanitize_overflow": False}
    options = backend.parse_options(wanted)
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ASTSource(function, types, constants).make_ir(
        options, backend.get_codegen_implementation(), backend.get_module_map(), context
    )
    metadata = dict(vars(options))
    module = make_ttir(module, metadata, options)
    return str(ttir_to_linalg(module, metadata, options, named_ops=True))


def to_hivm(linalg: str, arch: str) -> str:
    package = importlib.metadata.distribution("ascendnpu-ir").locate_file("ascendnpuir")
    environment = os.environ | {"PATH": f"{package}/bin{os.pathsep}{os.defpath}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(linalg)
        command = ["bishengir-compile", "kernel.mlir", f"--target={arch}"]
        command += [*(f"--enable-{flag}=true" for flag in FLAGS), f"--save-temps={folder}"]
        # It always fails at the last stage, so only its intermediate file tells of success.
        done = subprocess.run(command, cwd=folder, capture_output=True, env=environment)
        result = Path(folder, "module.hivm.opt.mlir")
        if not result.exists():
            raise subprocess.CalledProcessError(done.returncode, command, stderr=done.stderr)
        return result.read_text()


def answer(job: dict[str, Any], arch: str, language: Any) -> dict[str, str]:
    try:
        return {"mlir": to_hivm(to_linalg(job, arch, language), arch)}
    except subprocess.CalledProcessError as error:
        causes = re.findall("error: (.*)", error.stderr.decode())
        cause = causes[-1] if causes else f"the compiler ended with status {error.returncode}"
    except triton.CompilationError as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        cause = str(error).strip().rpartition("\n")[2]
    return {"error": f"{job['kernel']}: {cause[:200]}"}


if __name__ == "__main__":
    shared = load_language()
    answers = [answer(job, sys.argv[1], shared) for job in json.load(sys.stdin)]
    versions = {n: importlib.metadata.version(n) for n in ("triton-ascend", "ascendnpu-ir")}
    print(json.dumps({"versions": versions, "answers": answers}))
