"""Compiles the CUDA source on standard input, and prints its PTX."""

import ctypes
import sys

# The floating-point options are those that give the CPU's bits.
OPTIONS = [
    b"--gpu-architecture=compute_60",
    b"--std=c++17",
    b"--fmad=false",
    b"--ftz=false",
    b"--prec-div=true",
]

nvrtc = ctypes.CDLL("libnvrtc.so.12")
program = ctypes.c_void_p()


def output(kind):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
    return text.value.decode()


source = sys.stdin.buffer.read()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
if status := nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options) or output("ProgramLog"):
    sys.exit(output("ProgramLog") or f"NVRTC failed with status {status}")
for line in output("PTX").splitlines():
    if words := line.split():
        print(*words)
