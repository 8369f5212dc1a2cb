"""How kernels are compiled and cached. Importing this loads numba."""

from edgerun.jit.folder import cache_folder
from edgerun.jit.policy import brief_kernel, compile_for, inline, kernel, summing_kernel

__all__ = ["brief_kernel", "cache_folder", "compile_for", "inline", "kernel", "summing_kernel"]
