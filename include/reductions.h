// What each reduction does to cells. A reduction names four types:
//   Cell     as stored in the input
//   Partial  holds a merge of up to MAX_FOLDED_ROWS cells; narrow, so that a vector holds many
//   Work     holds any merge; the lanes of a slot
//   Out      as stored in the output
// `Slots` is the same reduction with Work for cells.
#pragma once
#include <cmath>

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

// Adds N values to those in a user's array.
template <class Out, int N>
INLINE void add_to(char* to, const char* from) {
    using Sum = std::conditional_t<same<Out, Half>, float, Out>;
    put(to, narrow<Sum, Out, N>(read_as<Out, Sum, N>(to) + read_as<Out, Sum, N>(from)));
}

template <class Cell, int N>
INLINE Vector<int64_t, N> indices(ptrdiff_t position) {
    static constexpr int64_t LANE[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return load<Vector<int64_t, N>>(LANE) + int64_t(size_t(position) / sizeof(Cell));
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

// The first largest cell, as the largest of keys that put a float32 above the complement of
// its 32-bit index.
template <class Cell>
struct Argmax : Max<Cell, int64_t> {
    static constexpr bool ROUTES = true;

    template <class To>
    static INLINE Vector<To> read(const char* from, ptrdiff_t position) {
        constexpr int N = LANES<To>;
        using Bits = Vector<int32_t, N>;
        auto value = read_as<Cell, float, N>(from) + 0.0f;  // so that -0 ties with +0
        Bits bits = reinterpret<Bits>(value);
        Bits rank = value != value ? Bits{} + INT32_MAX : bits ^ ((bits >> 31) & INT32_MAX);
        auto high = convert<int32_t, To, N>(rank) * (int64_t(1) << 32);
        return high + (int64_t(UINT32_MAX) - indices<Cell, N>(position));
    }

    static INLINE ptrdiff_t index(const char* slot, int lane) {
        return ~uint32_t(load<int64_t>(slot + lane * sizeof(int64_t)));
    }
};

// The same for values or indices too wide to share 64 bits.
// A NaN becomes an infinity with a negative index, and so wins every tie.
template <class Cell, class T>
struct WideArgmax : Types<Cell, Located<T>, Located<T>, Cell> {
    using Slots = WideArgmax<Located<T>, T>;
    using Keys = Vector<Located<T>>;
    static constexpr bool ROUTES = true;

    template <class To>
    static INLINE Keys read(const char* from, ptrdiff_t position) {
        if constexpr (same<Cell, To>) {
            return load<Keys>(from);
        } else {
            auto value = read_as<Cell, T, LANES<T>>(from);
            auto index = indices<Cell, LANES<T>>(position);
            auto is_nan = value != value;
            return {is_nan ? Vector<T>{} + T(INFINITY) : value, is_nan ? index + INT64_MIN : index};
        }
    }

    template <class To>
    static INLINE Keys merge(Keys kept, Keys next) {
        auto wins = (next.value > kept.value) | ((next.value == kept.value) & (next.index < kept.index));
        return {wins ? next.value : kept.value, wins ? next.index : kept.index};
    }

    static INLINE ptrdiff_t index(const char* slot, int lane) {
        return load<int64_t>(slot + offsetof(Keys, index) + lane * sizeof(int64_t)) & INT64_MAX;
    }
};

}  // namespace
