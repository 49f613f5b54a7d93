// What each reduction does to cells. A reduction names four types:
//   Cell     as stored in the input
//   Partial  holds a merge of up to MAX_FOLDED_ROWS cells; narrow, so that a vector holds many
//   Work     holds any merge; the lanes of a slot
//   Out      as stored in the output
// `Slots` is the same reduction with Work for cells.
#pragma once
#include "vectors.h"

namespace {

struct Half { uint16_t bits; };
struct Bool { uint8_t byte; };  // any byte but 0 is true: Pillow's are 255

template <class Cell, class To, int N>
INLINE Vector<To, N> read_as(const char* from) {
    if constexpr (same<Cell, Half>) {
        return convert<float, To, N>(from_half<N>(load<Vector<uint16_t, N>>(from)));
    } else if constexpr (same<Cell, Bool>) {
        auto bytes = load<Vector<uint8_t, N>>(from);
        decltype(bytes) one = decltype(bytes){} + 1;
        return convert<uint8_t, To, N>(bytes < one ? bytes : one);
    } else {
        return convert<Cell, To, N>(load<Vector<Cell, N>>(from));
    }
}

template <class From, class Out, int N>
INLINE auto narrow(Vector<From, N> value) {
    if constexpr (same<Out, Half>) return to_half<N>(convert<From, float, N>(value));
    else return convert<From, Out, N>(value);
}

template <class Cell_, class Partial_, class Work_, class Out_>
struct Types {
    using Cell = Cell_;
    using Partial = Partial_;
    using Work = Work_;
    using Out = Out_;
    static constexpr bool DIVIDES = false, ROUTES = false;

    template <class To>
    static INLINE Vector<To> read(const char* from, ptrdiff_t /* position */) {
        return read_as<Cell, To, LANES<To>>(from);
    }
};

template <class Cell, class Partial = Cell, class Work = Partial, class Out = Cell>
struct Max : Types<Cell, Partial, Work, Out> {
    using Slots = Max<Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return larger<T>(kept, next); }
};

// Sums in double: no float32 sum overflows, and rounding stays far below float32's.
template <class Cell, class Partial, class Out, class Work = double>
struct Mean : Types<Cell, Partial, Work, Out> {
    using Slots = Mean<Work, Work, Work, Work>;
    static constexpr bool DIVIDES = true;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return kept + next; }
};

// The first largest float32 cell, as the largest of keys that put the value above the
// complement of its 32-bit index.
struct Argmax : Max<float, int64_t> {
    static constexpr bool ROUTES = true;

    template <class To>
    static INLINE Vector<To> read(const char* from, ptrdiff_t position) {
        constexpr int N = LANES<To>;
        using Bits = Vector<int32_t, N>;
        static constexpr int64_t LANE[] = {0, 1, 2, 3, 4, 5, 6, 7};
        auto value = load<Vector<float, N>>(from) + 0.0f;  // so that -0 ties with +0
        Bits bits = reinterpret<Bits>(value);
        Bits rank = value != value ? Bits{} + INT32_MAX : bits ^ ((bits >> 31) & INT32_MAX);
        auto index = load<Vector<To>>(LANE) + int64_t(size_t(position) / sizeof(float));
        return convert<int32_t, To, N>(rank) * (int64_t(1) << 32) + (int64_t(UINT32_MAX) - index);
    }

    static INLINE ptrdiff_t index(int64_t key) { return ~uint32_t(key); }
};

template <class T>
struct Located {
    T value;
    int64_t index;
};

// The same for values or indices too wide to share 64 bits, one lane at a time.
template <class T, class Cell = T>
struct WideArgmax : Types<Cell, Located<T>, Located<T>, T> {
    using Slots = WideArgmax<T, Located<T>>;
    static constexpr bool ROUTES = true;

    template <class To>
    static INLINE To read(const char* from, ptrdiff_t position) {
        if constexpr (same<Cell, To>) return load<To>(from);
        else return {load<T>(from), int64_t(size_t(position) / sizeof(T))};
    }

    template <class To>
    static INLINE To merge(To kept, To next) {
        bool beats = (next.value > kept.value) | ((next.value != next.value) & (kept.value == kept.value));
        bool loses = (kept.value > next.value) | ((kept.value != kept.value) & (next.value == next.value));
        const To pair[] = {kept, next};  // an index, as a branch here is unpredictable
        return pair[beats | (!loses & (next.index < kept.index))];
    }

    static INLINE ptrdiff_t index(Located<T> key) { return key.index; }
};

}  // namespace
