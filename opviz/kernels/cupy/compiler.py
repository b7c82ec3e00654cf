"""From a .cu file to machine code, with NVRTC. This needs no device.

CuPy's RawKernel would append -ftz=true, which turns denormals into 0, so NVRTC is called directly.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
OPTIONS = ("--std=c++17", "-default-device", "--ftz=false", "--fmad=false")
"""Lambdas run on the device. Denormals are kept and each operation rounds on its own, as in NumPy."""


class Binary(NamedTuple):
    cubin: bytes
    ptx: bytes
    symbols: list[str]


def compile_kernels(file: str, instances: Sequence[str], architecture: str) -> Binary:
    """Compile these instances of the file's kernel templates for an architecture such as "90"."""
    from cupy_backends.cuda.libs import nvrtc

    headers = {header.name.encode(): header.read_bytes() for header in FOLDER.glob("*.cuh")}
    program = nvrtc.createProgram((FOLDER / file).read_text("utf-8"), file, [*headers.values()], [*headers])
    try:
        for instance in instances:
            nvrtc.addNameExpression(program, instance)
        nvrtc.compileProgram(program, [f"--gpu-architecture=sm_{architecture}", *OPTIONS])
        symbols = [nvrtc.getLoweredName(program, instance) for instance in instances]
        return Binary(nvrtc.getCUBIN(program), nvrtc.getPTX(program), symbols)
    except nvrtc.NVRTCError as cause:
        cause.add_note(nvrtc.getProgramLog(program))
        raise
    finally:
        nvrtc.destroyProgram(program)
