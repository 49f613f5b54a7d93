// Included first in an AVX2 build, this makes it the 64-byte loops, with their few intrinsics in
// plain C++. That checks the logic of the lanes on a CPU without AVX-512.
#include <immintrin.h>

#include <cstdint>

#define __AVX512BW__ 1
#define __AVX512VL__ 1

namespace plain {

template <class T, int BYTES = 64>
using Lanes [[gnu::vector_size(BYTES)]] = T;

template <class From, class To, class V>
auto widen(V v) {
    return __builtin_convertvector((Lanes<From, sizeof v>)v, Lanes<To>);
}

template <class T>
__m512i permute(__m512i a, __m512i order, __m512i b) {
    return (__m512i)__builtin_shuffle((Lanes<T>)a, (Lanes<T>)b, (Lanes<T>)order);
}

inline __m512 from_half(__m256i halves) {
    __m512 floats;
    for (int i = 0; i < 16; i++) floats[i] = _cvtsh_ss(((Lanes<uint16_t, 32>)halves)[i]);
    return floats;
}

inline Lanes<uint16_t, 32> to_half(__m512 floats) {
    Lanes<uint16_t, 32> halves;
    for (int i = 0; i < 16; i++) halves[i] = _cvtss_sh(floats[i], 0);
    return halves;
}

}  // namespace plain

#define _mm512_cvtepu8_epi16 plain::widen<uint8_t, int16_t>
#define _mm512_cvtepi8_epi16 plain::widen<int8_t, int16_t>
#define _mm512_cvtepu8_epi32 plain::widen<uint8_t, int32_t>
#define _mm512_cvtepi8_epi32 plain::widen<int8_t, int32_t>
#define _mm512_cvtepu16_epi32 plain::widen<uint16_t, int32_t>
#define _mm512_cvtepi16_epi32 plain::widen<int16_t, int32_t>
#define _mm512_cvtepi32_epi64 plain::widen<int32_t, int64_t>
#define _mm512_cvtepi32_pd plain::widen<int32_t, double>
#define _mm512_cvtps_pd plain::widen<float, double>
#define _mm512_permutex2var_epi16(a, order, b) plain::permute<int16_t>(a, order, b)
#define _mm512_permutex2var_epi32(a, order, b) plain::permute<int32_t>(a, order, b)
#define _mm512_permutex2var_epi64(a, order, b) plain::permute<int64_t>(a, order, b)
#define _mm512_cvtph_ps plain::from_half
#define _mm512_cvtps_ph(floats, rounding) plain::to_half(floats)
// The only comparison asks whether both are numbers.
#define _mm512_cmp_ps_mask(a, b, ordered) ((a == a) & (b == b))
#define _mm512_cmp_pd_mask _mm512_cmp_ps_mask
#define _mm512_mask_max_ps(other, mask, a, b) (mask ? (a > b ? a : b) : other)
#define _mm512_mask_max_pd _mm512_mask_max_ps
#define _mm512_mask_min_ps(other, mask, a, b) (mask ? (a < b ? a : b) : other)
#define _mm512_mask_min_pd _mm512_mask_min_ps
