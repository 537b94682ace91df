"""A program for the environment that has Ascend's Triton. All use of that compiler is here.

It takes the chip's architecture as its argument and a JSON list of kernels on its input. It lowers
each to HIVM. An object file would take the BiSheng compiler, which ships only with CANN.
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
from triton.backends.ascend.utils import force_disable_ffts
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

COMPILER = Path(triton.__file__).resolve().parent / "backends/ascend/bishengir"
FLAGS = ("auto-multi-buffer", "hfusion-compile", "triton-kernel-compile")
# The graph optimizer asks a device for its cores, and may change the grid that a launch needs.
OPTIONS = {"sanitize_overflow": False, "enable_graph_optimize": False}


@triton.jit
def report(fault: tl.tensor, items: tl.tensor, is_bad: tl.tensor, bound: tl.tensor) -> None:
    """Mark the fault record. An NPU kernel cannot stop its stream, so the host must look there."""
    tl.store(fault + tl.zeros(items.shape, tl.int64), 1, is_bad)


def load_language() -> Any:
    """The kernels' language without PTX."""
    # An empty package skips opsmith's __init__, whose dependencies are not in this environment.
    sys.modules["opsmith"] = ModuleType("opsmith")
    sys.modules["opsmith"].__path__ = [str(Path(__file__).parents[2])]
    language: Any = importlib.import_module("opsmith.backends.gpu.language")
    language.report = report
    language.PRIMITIVES["quick_log"] = language.PRIMITIVES["log"]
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
    types = {name: job["types"].get(name, "constexpr") for name in function.arg_names}
    target = GPUTarget("npu", arch, 0)
    backend, context = AscendBackend(target), ir.context()
    options = backend.parse_options(OPTIONS)
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    source = ASTSource(function, types, constants)
    module = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    metadata = vars(options) | {"target": target}
    return str(ttir_to_linalg(make_ttir(module, metadata, options), metadata, options))


def to_hivm(linalg: str, arch: str) -> str:
    environment = os.environ | {"PATH": f"{COMPILER}/bin{os.pathsep}{os.defpath}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(linalg)
        command = ["bishengir-compile", "kernel.mlir", f"--target={arch}"]
        command += [*(f"--enable-{flag}=true" for flag in FLAGS), f"--save-temps={folder}"]
        # Or else, for want of BiSheng, a 950's kernel is lowered twice more with other options.
        command += ["--only-run-hivm-pipeline"]
        if force_disable_ffts(arch):
            command += ["--disable-ffts"]
        # For the other chips it fails at BiSheng, so only its intermediate file tells of success.
        done = subprocess.run(command, cwd=folder, capture_output=True, env=environment)
        result = Path(folder, "module.hivm.opt.mlir")
        if not result.exists():
            raise subprocess.CalledProcessError(done.returncode, command, stderr=done.stderr)
        # It names the compiler's libraries, and a bundle must not depend on where they are.
        return result.read_text().replace(f"{COMPILER}/", "")


def answer(job: dict[str, Any], arch: str, language: Any) -> dict[str, str]:
    try:
        return {"mlir": to_hivm(to_linalg(job, arch, language), arch)}
    except subprocess.CalledProcessError as error:
        causes = re.findall("error: (.*)", error.stderr.decode())
        cause = causes[-1] if causes else f"the compiler ended with status {error.returncode}"
    except (triton.CompilationError, RuntimeError) as error:  # the latter is a failed pass
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        cause = str(error).strip().rpartition("\n")[2]
    return {"error": f"{job['kernel']}: {cause[:200]}"}


if __name__ == "__main__":
    # The passes need a path to look for CANN's version in. Here they find none on any machine.
    os.environ["ASCEND_HOME_PATH"] = os.devnull
    shared = load_language()
    answers = [answer(job, sys.argv[1], shared) for job in json.load(sys.stdin)]
    versions = {"triton-ascend": importlib.metadata.version("triton-ascend")}
    print(json.dumps({"versions": versions, "answers": answers}))
