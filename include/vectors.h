// Vector types and arithmetic. Only this file and shuffles.h differ by instruction set.
// Everything has internal linkage, or the linker could hand AVX-512 code to the baseline loops.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__GNUC__) || defined(__clang__)  // clang-cl defines only the second
#define GNU_EXTENSIONS
#endif

// A quick build is for loops whose speed matters less than the time that they take to compile.
#if defined(GNU_EXTENSIONS) && !defined(SPPOOL_QUICK_BUILD)
#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((noinline, cold))
#define UNROLL _Pragma("GCC unroll 16")
#else
#define INLINE inline
#define NOINLINE
#define COLD
#define UNROLL
#endif

#if !defined(GNU_EXTENSIONS) || defined(SPPOOL_ONE_LANE)
#define VECTOR_BYTES 0
#elif defined(__AVX512BW__) && defined(__AVX512VL__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__F16C__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES >= 32
#if !defined(__clang__)  // GCC 12 says this of its own intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#endif

namespace {

template <class A, class B>
constexpr bool same = std::is_same_v<A, B>;

template <class T>
constexpr int LANES = VECTOR_BYTES && std::is_arithmetic_v<T> && !same<T, long double>
                          ? VECTOR_BYTES / sizeof(T) : 1;

template <class T, int N, bool Paired = std::is_class_v<T>>
struct VectorOf {
#if VECTOR_BYTES
    typedef T type __attribute__((vector_size(sizeof(T) * N)));
#endif
};
template <class T>
struct VectorOf<T, 1, false> {
    using type = T;
};
template <class T, int N = LANES<T>>
using Vector = typename VectorOf<T, N>::type;

// Two numbers that travel together. A vector of them is a pair of vectors.
template <class A, class B, int N = 1>
struct Pair {
    Vector<A, N> first;
    Vector<B, N> second;
};
template <class A, class B>
constexpr int LANES<Pair<A, B>> = LANES<A>;
template <class A, class B, int N>
struct VectorOf<Pair<A, B>, N, true> {
    using type = Pair<A, B, N>;
};

template <class V>
constexpr bool IS_PAIR = false;
template <class A, class B, int N>
constexpr bool IS_PAIR<Pair<A, B, N>> = true;

template <class T>
struct FirstOf {
    using type = T;
};
template <class A, class B>
struct FirstOf<Pair<A, B>> {
    using type = A;
};
template <class T>
using First = typename FirstOf<T>::type;

// An integer for each lane of a vector of T. It is as wide as T, so that it can select lanes.
template <class T>
using Index = std::conditional_t<sizeof(First<T>) == 4, int32_t, int64_t>;
template <class T>
using Indices = Vector<Index<T>, LANES<T>>;

// A pair moves a vector at a time. Copied whole, it may go in halves, which stall the next load.
template <class V>
INLINE V load(const void* from) {
    V value;
    if constexpr (IS_PAIR<V>) {
        value.first = load<decltype(value.first)>(from);
        value.second = load<decltype(value.second)>(static_cast<const char*>(from) + offsetof(V, second));
    } else {
        memcpy(&value, from, sizeof value);
    }
    return value;
}

template <class V>
INLINE void put(void* to, V value) {
    if constexpr (IS_PAIR<V>) {
        put(to, value.first);
        put(static_cast<char*>(to) + offsetof(V, second), value.second);
    } else {
        memcpy(to, &value, sizeof value);
    }
}

template <class To, class From>
INLINE To reinterpret(From value) {
    static_assert(sizeof(To) == sizeof(From));
    return load<To>(&value);
}

// Steps a pointer. Left alone, the compiler keeps all multiples of the stride, and spills them.
template <class T>
INLINE void advance(T*& pointer, ptrdiff_t stride) {
    pointer = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + stride);
#ifdef GNU_EXTENSIONS
    asm("" : "+r"(pointer));
#endif
}

INLINE void prefetch(const char* address) {
#ifdef GNU_EXTENSIONS
    __builtin_prefetch(address);
#endif
}

// The sum may lie outside any array, where pointers must not go.
INLINE void prefetch_ahead(const char* address, ptrdiff_t ahead) {
    prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(address) + ahead));
}

#if VECTOR_BYTES >= 32
template <class V>
INLINE auto in_register(V v) {
    if constexpr (sizeof v == 32) return reinterpret<__m256i>(v);
    else if constexpr (sizeof v == 16) return reinterpret<__m128i>(v);
    else if constexpr (sizeof v == 8) return _mm_cvtsi64_si128(reinterpret<int64_t>(v));
    else return _mm_cvtsi32_si128(reinterpret<int32_t>(v));
}

// GCC widens by halves or by lanes, where one instruction does it.
#define WIDEN(FROM, TO, NAME, ARGUMENT)                                                     \
    else if constexpr (same<From, FROM> && same<To, TO>) {                                  \
        if constexpr (sizeof(Result) == 64) return reinterpret<Result>(_mm512_##NAME(ARGUMENT)); \
        else if constexpr (sizeof(Result) == 32) return reinterpret<Result>(_mm256_##NAME(ARGUMENT)); \
        else return reinterpret<Result>(_mm_##NAME(ARGUMENT));                              \
    }
#else
#define WIDEN(...)
#endif

template <class From, class To, int N>
INLINE Vector<To, N> convert(Vector<From, N> v) {
    using Result = Vector<To, N>;
    if constexpr (N == 1 || same<From, To>) return Result(v);
    else if constexpr (sizeof(From) < 4 && std::is_floating_point_v<To>)
        return convert<int32_t, To, N>(convert<From, int32_t, N>(v));
    else if constexpr (sizeof(From) < 4 && sizeof(To) == 8)
        return convert<int32_t, To, N>(convert<From, int32_t, N>(v));
    WIDEN(uint8_t, int16_t, cvtepu8_epi16, in_register(v))
    WIDEN(int8_t, int16_t, cvtepi8_epi16, in_register(v))
    WIDEN(uint8_t, int32_t, cvtepu8_epi32, in_register(v))
    WIDEN(int8_t, int32_t, cvtepi8_epi32, in_register(v))
    WIDEN(uint16_t, int32_t, cvtepu16_epi32, in_register(v))
    WIDEN(int16_t, int32_t, cvtepi16_epi32, in_register(v))
    WIDEN(int32_t, int64_t, cvtepi32_epi64, in_register(v))
    WIDEN(int32_t, double, cvtepi32_pd, in_register(v))
    WIDEN(float, double, cvtps_pd, v)
#if VECTOR_BYTES
    else if constexpr (VECTOR_BYTES < 64 && sizeof(From) * sizeof(To) == 4 && sizeof(From) != 2)
        return convert<int16_t, To, N>(convert<From, int16_t, N>(v));  // or GCC goes lane by lane
    else return __builtin_convertvector(v, Result);
#endif
}

template <class T>
INLINE Indices<T> load_indices(const int32_t* from) {
    return convert<int32_t, Index<T>, LANES<T>>(load<Vector<int32_t, LANES<T>>>(from));
}

template <class T>
INLINE Indices<T> lane_numbers() {
    static constexpr Index<T> NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Indices<T>>(NUMBERS);
}

template <class Mask, class V>
INLINE V select(Mask mask, V chosen, V other) {
    return mask ? chosen : other;
}

template <class Mask, class A, class B, int N>
INLINE Pair<A, B, N> select(Mask mask, Pair<A, B, N> chosen, Pair<A, B, N> other) {
    return {select(mask, chosen.first, other.first), select(mask, chosen.second, other.second)};
}

enum Extreme { LARGEST, SMALLEST };

// The winner of each pair of lanes, or `kept` if either is NaN.
template <Extreme E, class V>
INLINE V winner(V kept, V next) {
    if constexpr (E == LARGEST) return next > kept ? next : kept;
    else return next < kept ? next : kept;
}

// The same, but `next` in the lanes where `tested` is NaN.
template <Extreme E, class V>
INLINE V winner_or_next(V kept, V next, V tested) {
#if VECTOR_BYTES == 64
    if constexpr (same<V, Vector<float>>) {
        auto numbers = _mm512_cmp_ps_mask(tested, tested, _CMP_ORD_Q);
        if constexpr (E == LARGEST) return _mm512_mask_max_ps(next, numbers, next, kept);
        else return _mm512_mask_min_ps(next, numbers, next, kept);
    }
    if constexpr (same<V, Vector<double>>) {
        auto numbers = _mm512_cmp_pd_mask(tested, tested, _CMP_ORD_Q);
        if constexpr (E == LARGEST) return _mm512_mask_max_pd(next, numbers, next, kept);
        else return _mm512_mask_min_pd(next, numbers, next, kept);
    }
#endif
    V ordered = winner<E>(kept, next);
    return tested == tested ? ordered : next;
}

// The winner of each pair of lanes, or NaN if either is NaN.
template <Extreme E, class T, class V>
INLINE V winner_or_nan(V kept, V next) {
    if constexpr (!std::is_floating_point_v<T>) {
        return winner<E>(kept, next);
    } else if constexpr (VECTOR_BYTES == 64 || LANES<T> == 1) {
        return winner_or_next<E>(kept, next, next);
    } else {
        // All ones is a NaN, and an OR is cheaper than a blend.
        auto is_nan = next != next;
        return reinterpret<V>(reinterpret<decltype(is_nan)>(winner<E>(kept, next)) | is_nan);
    }
}

template <int N>
INLINE Vector<float, N> from_bfloat(Vector<uint16_t, N> bits) {
    auto wide = reinterpret<Vector<uint32_t, N>>(convert<uint16_t, int32_t, N>(bits));
    return reinterpret<Vector<float, N>>(wide << 16);
}

// Rounds to nearest even.
template <int N>
INLINE Vector<uint16_t, N> to_bfloat(Vector<float, N> value) {
    using Bits = Vector<uint32_t, N>;
    Bits bits = reinterpret<Bits>(value), rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return convert<uint32_t, uint16_t, N>(value == value ? rounded : Bits{} + 0x7fc0);
}

template <int N>
INLINE Vector<float, N> from_half(Vector<uint16_t, N> half) {
#if VECTOR_BYTES >= 32
    if constexpr (N == 16) return _mm512_cvtph_ps(in_register(half));
    if constexpr (N == 8) return _mm256_cvtph_ps(in_register(half));
    if constexpr (N == 4) return _mm_cvtph_ps(in_register(half));
    if constexpr (N == 1) return _cvtsh_ss(half);
#endif
    using Bits = Vector<int32_t, N>;
    Bits bits = convert<uint16_t, int32_t, N>(half), size = bits & 0x7fff;
    Bits subnormal = reinterpret<Bits>(convert<int32_t, float, N>(size) * 0x1p-24f);
    Bits normal = (size << 13) + (112 << 23);
    Bits result = size < 0x400 ? subnormal : size < 0x7c00 ? normal : normal | 0x7f800000;
    return reinterpret<Vector<float, N>>(bits > 0x7fff ? result | INT32_MIN : result);
}

// Rounds to nearest even.
template <int N>
INLINE Vector<uint16_t, N> to_half(Vector<float, N> value) {
#if VECTOR_BYTES >= 32
    using Result = Vector<uint16_t, N>;
    if constexpr (N == 16) return reinterpret<Result>(_mm512_cvtps_ph(value, 0));
    if constexpr (N == 8) return reinterpret<Result>(_mm256_cvtps_ph(value, 0));
    if constexpr (N == 4) return reinterpret<Result>(_mm_cvtsi128_si64(_mm_cvtps_ph(value, 0)));
    if constexpr (N == 1) return _cvtss_sh(value, 0);
#endif
    using Bits = Vector<uint32_t, N>;
    Bits bits = reinterpret<Bits>(value), size = bits & INT32_MAX;
    // Adding one half shifts a subnormal's digits to the bottom, and rounds them.
    Bits subnormal = reinterpret<Bits>(reinterpret<Vector<float, N>>(size) + 0.5f) - 0x3f000000;
    Bits normal = (size - (112 << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    Bits special = size > 0x7f800000 ? Bits{} + 0x7e00 : Bits{} + 0x7c00;
    Bits result = size < 0x38800000 ? subnormal : size < 0x477ff000 ? normal : special;
    return convert<uint32_t, uint16_t, N>(result | ((bits >> 16) & 0x8000));
}

}  // namespace
