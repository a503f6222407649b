"""Selects the build of `simd` with the widest instruction set that this CPU supports."""

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define RUNS_AVX2 (HAS("avx2") && HAS("fma"))
    #define RUNS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
    """
    bint RUNS_AVX2
    bint RUNS_AVX512


if RUNS_AVX512:
    INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
elif RUNS_AVX2:
    INSTRUCTION_SETS = ("baseline", "avx2")
else:
    INSTRUCTION_SETS = ("baseline",)

cdef const Kernels* current_kernels
cdef str current_instruction_set


cdef const Kernels* get_kernels() noexcept nogil:
    return current_kernels


def get_instruction_set():
    """Return the name of the instruction set in use."""
    return current_instruction_set


def select_instruction_set(str name):
    """Use the kernels of one of `INSTRUCTION_SETS` from now on."""
    global current_kernels, current_instruction_set
    if name not in INSTRUCTION_SETS:
        raise ValueError(f"name must be one of {INSTRUCTION_SETS} on this CPU, got {name!r}.")
    module = import_module(f"sparsemlp._core.kernels.simd_{name}")
    current_kernels = <const Kernels*>PyCapsule_GetPointer(module.KERNELS, NULL)
    current_instruction_set = name


select_instruction_set(INSTRUCTION_SETS[len(INSTRUCTION_SETS) - 1])
