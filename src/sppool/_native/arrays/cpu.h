// Which instruction sets this CPU has, and the function that finds the loops of each.
#pragma once
#include "loops.h"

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
    const unsigned FMA_OSXSAVE_AVX_F16C = 1u << 12 | 7u << 27, AVX2 = 1u << 5;
    const unsigned AVX512_F_DQ_BW_VL = 3u << 16 | 3u << 30;
    const unsigned YMM_STATE = 0x06, ZMM_STATE = 0xe0;  // which the system must save
    auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    unsigned words[4], saved;
    read_cpuid(1, words);
    if (!has(words[2], FMA_OSXSAVE_AVX_F16C)) return 1;
    read_saved_state(saved);
    read_cpuid(7, words);
    if (!has(saved, YMM_STATE) || !has(words[1], AVX2)) return 1;
    return 2 + (has(saved, ZMM_STATE) && has(words[1], AVX512_F_DQ_BW_VL));
}
#else
static sppool::FindLoops* const FINDERS[] = {sppool::find_baseline};
static int count_isas() { return 1; }
#endif
