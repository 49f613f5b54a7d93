"""The choice of inner loops, and of their instruction set."""

import os

cnp.import_array()

cdef extern from *:
    """
    #ifdef SPPOOL_X86
    #include <cpuid.h>
    static sppool::FindLoops* const FINDERS[] = {
        sppool::find_baseline, sppool::find_avx2, sppool::find_avx512};

    static int count_isas() {
        unsigned eax, ebx, ecx, edx, saved;  // `saved` has the registers that the system keeps
        auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
        __get_cpuid(1, &eax, &ebx, &ecx, &edx);
        if (!has(ecx, bit_OSXSAVE | bit_AVX | bit_F16C)) return 1;
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
        if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return 1;
        if (!has(saved, 0x06) || !has(ebx, bit_AVX2)) return 1;
        return 2 + (has(saved, 0xe0)
                    && has(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL));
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
    cdef const Loops* loops = FINDERS[index](reduction, kind, cnp.PyArray_ITEMSIZE(x), variant)
    if loops == NULL and variant == PRECISE:
        raise TypeError(f"x has dtype {x.dtype}, which cannot be pooled; convert it to float32")
    return loops
