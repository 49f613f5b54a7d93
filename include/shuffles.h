// Moving lanes within and between vectors.
#pragma once
#include "vectors.h"

namespace {

// Lane i of the result is lane Order::at(i) of `a` and `b` laid end to end.
template <class Order, class V, int... I>
INLINE V shuffle_lanes(V a, V b, std::integer_sequence<int, I...>) {
    if constexpr (sizeof...(I) == 1) return Order::at(0) ? b : a;
#if defined(__clang__)
    else return __builtin_shufflevector(a, b, Order::at(I)...);
#elif VECTOR_BYTES
    else return __builtin_shuffle(a, b, decltype(a < b){Order::at(I)...});
#endif
}

template <int N, class Order, class V>
INLINE V shuffle(V a, V b) {
    return shuffle_lanes<Order>(a, b, std::make_integer_sequence<int, N>());
}

template <int N, class Order, class A, class B>
INLINE Pair<A, B, N> shuffle(Pair<A, B, N> a, Pair<A, B, N> b) {
    return {shuffle<N, Order>(a.first, b.first), shuffle<N, Order>(a.second, b.second)};
}

// Lanes FIRST + I. Copied from memory instead, they would make a loop keep the whole vector there.
template <class T, int FIRST, class V, int... I>
INLINE Vector<T, sizeof...(I)> some_lanes(V v, std::integer_sequence<int, I...>) {
    if constexpr (sizeof...(I) == LANES<T>) return v;
    else return Vector<T, sizeof...(I)>{v[FIRST + I]...};
}

constexpr bool PERMUTES = VECTOR_BYTES >= 32;
constexpr int MOST_PERMUTES = VECTOR_BYTES == 64 ? 24 : PERMUTES ? 4 : 0;  // AVX2 needs three instructions for one

#if VECTOR_BYTES >= 32
// A shuffle in an order that is known only at run time. High bits of the order are ignored.
template <class V, class I>
INLINE V permute(V a, V b, I order) {
#if VECTOR_BYTES == 64
    if constexpr (sizeof order[0] == 2) return V(_mm512_permutex2var_epi16(__m512i(a), __m512i(order), __m512i(b)));
    else if constexpr (sizeof order[0] == 4) return V(_mm512_permutex2var_epi32(__m512i(a), __m512i(order), __m512i(b)));
    else return V(_mm512_permutex2var_epi64(__m512i(a), __m512i(order), __m512i(b)));
#else
    if constexpr (sizeof order[0] == 8) order = (order & 7) << 1 | (order & 7) << 33 | int64_t(1) << 32;
    __m256i words = __m256i(order);
    return V(_mm256_blendv_ps(_mm256_permutevar8x32_ps(__m256(a), words), _mm256_permutevar8x32_ps(__m256(b), words),
                              __m256(_mm256_slli_epi32(words, 28))));
#endif
}

#if VECTOR_BYTES == 32
// AVX2 moves 16-bit lanes only within each half of a vector. So their order becomes four shuffles of
// bytes: of `a` and `b` as they are, and with their halves swapped. Each zeroes what the others give.
struct ByteOrders {
    __m256i of_source[4];
};

INLINE ByteOrders prepare_order(Vector<int16_t> order) {
    const Vector<int16_t> halves = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    const auto sources = (order >> 3) ^ halves, bytes = (order & 7) * 0x202 + 0x100;
    ByteOrders orders;
    UNROLL for (int16_t i = 0; i < 4; i++) orders.of_source[i] = __m256i(bytes | (sources != i));
    return orders;
}

template <class V>
INLINE V permute(V a, V b, const ByteOrders& orders) {
    auto pick = [](__m256i v, const __m256i* order) {
        return _mm256_shuffle_epi8(v, order[0]) | _mm256_shuffle_epi8(_mm256_permute4x64_epi64(v, 0x4e), order[1]);
    };
    return V(pick(__m256i(a), orders.of_source) | pick(__m256i(b), orders.of_source + 2));
}
#endif

// For an order that is used many times.
template <class I>
INLINE I prepare_order(I order) {
    return order;
}

template <class A, class B, int N, class I>
INLINE Pair<A, B, N> permute(Pair<A, B, N> a, Pair<A, B, N> b, I order) {
    return {permute(a.first, b.first, order), permute(a.second, b.second, order)};
}
#endif

// Interleaves the low or high halves of each group of G lanes.
template <int N, int G, int High>
struct Zip {
    static constexpr int at(int i) { return i / G * G + High * G / 2 + i % G / 2 + i % 2 * N; }
};

// Keeps the even or odd groups of G lanes.
template <int G, int Odd>
struct Unzip {
    static constexpr int at(int i) { return (i / G * 2 + Odd) * G + i % G; }
};

// Shuffles are cheapest within groups of 128 bits.
template <int N>
constexpr int GROUP_LANES = N / (N > 1 ? VECTOR_BYTES / 16 : 1);

// Keeps the even or odd lanes of each group of G, first of `a` and then of `b`.
template <int N, int G, int Odd>
struct UnzipGroups {
    static constexpr int at(int i) { return i / G * G + (i % G * 2 + Odd) % G + (i % G * 2 + Odd) / G * N; }
};

// Puts the first halves of all groups of G lanes before their second halves.
template <int N, int G>
struct FirstHalvesFirst {
    static constexpr int at(int i) { return 2 * i % N / G * G + 2 * i % G / 2 + 2 * i / N * (G / 2); }
};

// A strip keeps the two numbers of a pair side by side.
template <class T>
INLINE Vector<T> load_strip(const char* from) {
    constexpr int N = LANES<T>;
    if constexpr (std::is_class_v<T> && N > 1) {
        using V = Vector<First<T>>;
        V low = load<V>(from), high = load<V>(from + sizeof(V));
        return {shuffle<N, Unzip<1, 0>>(low, high),
                reinterpret<decltype(Vector<T>::second)>(shuffle<N, Unzip<1, 1>>(low, high))};
    } else {
        return load<Vector<T>>(from);
    }
}

template <class T>
INLINE void put_strip(char* to, Vector<T> value) {
    constexpr int N = LANES<T>;
    if constexpr (std::is_class_v<T> && N > 1) {
        auto second = reinterpret<Vector<First<T>>>(value.second);
        put(to, shuffle<N, Zip<N, N, 0>>(value.first, second));
        put(to + sizeof second, shuffle<N, Zip<N, N, 1>>(value.first, second));
    } else {
        put(to, value);
    }
}

// Of COUNT vectors laid end to end, these say which lane goes to lane i of vector K.
template <int N, int COUNT, int K>
struct Separated {
    static constexpr int at(int i) { return i * COUNT + K; }
};
template <int N, int COUNT, int K>
struct Interleaved {
    static constexpr int at(int i) { return (K * N + i) % COUNT * N + (K * N + i) / COUNT; }
};

// Takes the lanes that Order wants of vector SOURCE, and keeps those taken before.
template <int N, class Order, int SOURCE>
struct FromSource {
    static constexpr int at(int i) {
        int lane = Order::at(i) % N;
        return Order::at(i) / N == SOURCE ? N + lane : SOURCE == 1 ? lane : i;
    }
};

// A shuffle of more than two vectors.
template <int N, class Order, int COUNT, class V>
INLINE V shuffle_many(const V* v) {
    if constexpr (COUNT == 1) return v[0];
    else return shuffle<N, FromSource<N, Order, COUNT - 1>>(shuffle_many<N, Order, COUNT - 1>(v), v[COUNT - 1]);
}

// Order in two parts, if it wants no lane from two vectors: blends that leave each lane in its
// place, which are cheap, and then one shuffle.
template <int N, class Order>
struct Blended {
    static constexpr int at(int lane) {
        for (int i = 0; i < N; i++) {
            if (Order::at(i) % N == lane) return Order::at(i);
        }
        return -1;
    }
    static constexpr bool serves(int lane = 0) { return lane == N || (at(lane) >= 0 && serves(lane + 1)); }
};
template <int N, class Order>
struct AfterBlending {
    static constexpr int at(int i) { return Order::at(i) % N; }
};

// Calls take(k, vector k) for each of the COUNT vectors that Order makes of as many others.
template <template <int, int, int> class Order, int N, int COUNT, int K = 0, class V, class Take>
INLINE void rearrange(const V* v, Take take) {
    using Lanes = Order<N, COUNT, K>;
    if constexpr (PERMUTES && Blended<N, Lanes>::serves()) {
        V blended = shuffle_many<N, Blended<N, Lanes>, COUNT>(v);
        take(K, shuffle<N, AfterBlending<N, Lanes>>(blended, blended));
    } else {
        take(K, shuffle_many<N, Lanes, COUNT>(v));
    }
    if constexpr (K + 1 < COUNT) rearrange<Order, N, COUNT, K + 1>(v, take);
}

// Transposes each G x G square of G vectors.
template <int N, int G, class V>
INLINE void transpose_squares(V* v) {
    if constexpr (G > 1) {
        UNROLL for (int round = 1; round < G; round *= 2) {
            V zipped[G];
            UNROLL for (int i = 0; i < G / 2; i++) {
                zipped[2 * i] = shuffle<N, Zip<N, G, 0>>(v[i], v[i + G / 2]);
                zipped[2 * i + 1] = shuffle<N, Zip<N, G, 1>>(v[i], v[i + G / 2]);
            }
            UNROLL for (int i = 0; i < G; i++) v[i] = zipped[i];
        }
    }
}

// Transposes N vectors of N lanes, and calls take(i, vector i) for at least the first `count`.
// Groups of 128 bits move first, so that the work for unwanted groups can be left out.
template <int N, class V, class Take>
INLINE void transpose(V* v, ptrdiff_t count, Take take) {
    constexpr int G = GROUP_LANES<N>, GROUPS = N / G;
    if constexpr (GROUPS > 1) {
        UNROLL for (int j = 0; j < G; j++) {
            UNROLL for (int round = 1; round < GROUPS; round *= 2) {
                V unzipped[GROUPS];
                UNROLL for (int i = 0; i < GROUPS / 2; i++) {
                    V a = v[2 * i * G + j], b = v[(2 * i + 1) * G + j];
                    unzipped[i] = shuffle<N, Unzip<G, 0>>(a, b);
                    unzipped[i + GROUPS / 2] = shuffle<N, Unzip<G, 1>>(a, b);
                }
                UNROLL for (int i = 0; i < GROUPS; i++) v[i * G + j] = unzipped[i];
            }
        }
    }
    UNROLL for (int first = 0; first < N; first += G) {
        if (first == 0 || first < count) {
            V square[G];
            UNROLL for (int i = 0; i < G; i++) square[i] = v[first + i];
            transpose_squares<N, G>(square);
            UNROLL for (int i = 0; i < G; i++) take(first + i, square[i]);
        }
    }
}

}  // namespace
