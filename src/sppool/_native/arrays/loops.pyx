"""The choice of inner loops, and of their instruction set."""

import os

cnp.import_array()

cdef extern from *:
    """
    #if defined(SPPOOL_X86) && (defined(__x86_64__) || defined(_M_X64))
    static sppool::FindLoops* const FINDERS[] = {
        sppool::find_baseline, sppool::find_avx2, sppool::find_avx512};

    #ifdef _MSC_VER
    #include <intrin.h>
    #define read_cpuid(leaf, words) __cpuidex((int*)words, leaf, 0)
    #define read_saved_state(saved) saved = (unsigned)_xgetbv(0)
    #else
    #include <cpuid.h>
    #define read_cpuid(leaf, words) __cpuid_count(leaf, 0, words[0], words[1], words[2], words[3])
    #define read_saved_state(saved) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx")
    #endif

    static int count_isas() {
        const unsigned OSXSAVE_AVX_F16C = 7u << 27, AVX2 = 1u << 5;
        const unsigned AVX512_F_DQ_BW_VL = 3u << 16 | 3u << 30;
        const unsigned YMM_STATE = 0x06, ZMM_STATE = 0xe0;  // which the system must save
        auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
        unsigned words[4], saved;
        read_cpuid(1, words);
        if (!has(words[2], OSXSAVE_AVX_F16C)) return 1;
        read_saved_state(saved);
        read_cpuid(7, words);
        if (!has(saved, YMM_STATE) || !has(words[1], AVX2)) return 1;
        return 2 + (has(saved, ZMM_STATE) && has(words[1], AVX512_F_DQ_BW_VL));
    }
    #else
    static sppool::FindLoops* const FINDERS[] = {sppool::find_baseline};
    static int count_isas() { return 1; }
    #endif
    """
    int count_isas()
    const Loops* (*FINDERS[3])(const char*, char, int, Variant) noexcept

ISAS = ("baseline", "avx2", "avx512")
cdef int isa_count = count_isas()
cdef int isa = -1  # chosen at first use, so that a wrong name does not fail the import


def cap_isa(name):
    """Use the best instruction set of this CPU, up to `name`."""
    global isa
    if name not in ISAS:
        raise ValueError(f"SPPOOL_ISA={name!r} is unknown; use one of {', '.join(ISAS)}")
    isa = min(ISAS.index(name), isa_count - 1)


cdef int chosen_isa() except -1:
    if isa < 0:
        cap_isa(os.environ.get("SPPOOL_ISA", "").lower() or ISAS[len(ISAS) - 1])
    return isa


def isa_name():
    return ISAS[chosen_isa()]


cdef const Loops* find_loops(const char* reduction, cnp.ndarray x, Variant variant) except? NULL:
    cdef int index = chosen_isa()
    cdef char kind = x.descr.kind if cnp.PyArray_ISNUMBER(x) else b"V"
    cdef const Loops* loops = NULL
    while loops == NULL and index >= 0:
        loops = FINDERS[index](reduction, kind, cnp.PyArray_ITEMSIZE(x), variant)
        index -= 1
    if loops == NULL and variant == PRECISE:
        raise TypeError(f"x has dtype {x.dtype}, which cannot be pooled; convert it to float32")
    return loops
