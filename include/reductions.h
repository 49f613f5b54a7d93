// What each reduction does to cells. A reduction names four types:
//   Cell     as stored in the input
//   Partial  holds a merge of up to MAX_FOLDED_ROWS cells; narrow, so that a vector holds many
//   Work     holds any merge; the lanes of a slot
//   Out      as stored in the output
// It says how to `read` cells, `merge` two partial results, `widen` one to Work and `finish` a bin,
// and which result is `neutral` in a merge. `Slots` is the same reduction with Work for cells.
#pragma once
#include <cmath>
#include <limits>

#include "loops.h"
#include "shuffles.h"

namespace {
using namespace sppool;

struct Half { uint16_t bits; };
struct BFloat { uint16_t bits; };
struct Bool { uint8_t byte; };  // any byte but 0 is true: Pillow's are 255

template <class T>
constexpr bool IS_16_BIT_FLOAT = same<T, Half> || same<T, BFloat>;

// Gradients of 16-bit floats are added up in float32, and rounded once.
template <class Cell>
using Gradient = std::conditional_t<IS_16_BIT_FLOAT<Cell>, float, Cell>;

template <class Cell, class To, int N>
INLINE Vector<To, N> read_as(const char* from) {
    if constexpr (same<Cell, Half>) {
        return convert<float, To, N>(from_half<N>(load<Vector<uint16_t, N>>(from)));
    } else if constexpr (same<Cell, BFloat>) {
        return convert<float, To, N>(from_bfloat<N>(load<Vector<uint16_t, N>>(from)));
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
    else if constexpr (same<Out, BFloat>) return to_bfloat<N>(convert<From, float, N>(value));
    else return convert<From, Out, N>(value);
}

template <class T>
INLINE Vector<T> filled(T value) {
    return Vector<T>{} + value;
}

template <class R>
using Slot = Vector<typename R::Work>;

// What an argmax needs to know of the cells that it reads.
struct Origin {
    ptrdiff_t offset;  // in bytes, from the array's first cell
    Ranking ranking;
};

template <class Cell_, class Partial_, class Work_, class Out_>
struct Reduction {
    using Cell = Cell_;
    using Partial = Partial_;
    using Work = Work_;
    using Out = Out_;
    static constexpr bool IDEMPOTENT = true, DIVIDES = false, ROUTES = false;

    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        if constexpr (same<Cell, To>) return load_strip<To>(from);
        else return read_as<Cell, To, LANES<To>>(from);
    }

    static INLINE Vector<Work> widen(Vector<Partial, LANES<Work>> partial) {
        return convert<Partial, Work, LANES<Work>>(partial);
    }
};

template <class Cell, class Partial = Cell, class Work = Partial, class Out = Cell>
struct Max : Reduction<Cell, Partial, Work, Out> {
    using Slots = Max<Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return larger<T>(kept, next); }

    static INLINE Vector<Work> neutral() {
        using Limits = std::numeric_limits<Work>;
        return filled<Work>(Limits::has_infinity ? Work(0) - Limits::infinity() : Limits::min());
    }
};

// Folds 16-bit floats as integers that are in the same order, so that a vector holds twice as many.
template <class Cell>
struct MaxOfRanks : Max<Cell, int16_t, float> {
    // So many NaNs are negative. Subtracting this wraps them round, from the bottom to the top.
    static constexpr uint16_t NANS = same<Cell, Half> ? 0x3ff : 0x7f;

    template <int N>
    static INLINE Vector<uint16_t, N> flip_negative(Vector<uint16_t, N> bits) {
        Vector<int16_t, N> signs = reinterpret<Vector<int16_t, N>>(bits) >> 15;
        return bits ^ (reinterpret<Vector<uint16_t, N>>(signs) >> 1);
    }

    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        using Bits = Vector<uint16_t, LANES<To>>;
        if constexpr (same<To, float>) return read_as<Cell, To, LANES<To>>(from);
        else return reinterpret<Vector<To>>(Bits(flip_negative<LANES<To>>(load<Bits>(from)) - NANS));
    }

    static INLINE Vector<float> widen(Vector<int16_t, LANES<float>> ranks) {
        constexpr int N = LANES<float>;
        auto bits = flip_negative<N>(reinterpret<Vector<uint16_t, N>>(ranks) + NANS);
        return read_as<Cell, float, N>(reinterpret_cast<const char*>(&bits));
    }
};

template <class Cell, class Work = Cell>
struct NanMax : Reduction<Cell, Work, Work, Cell> {
    using Slots = NanMax<Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return larger_number<T>(kept, next); }

    static INLINE Vector<Work> neutral() { return filled<Work>(NAN); }
};

template <class Cell, class Partial, class Out, class Work = double>
struct Mean : Reduction<Cell, Partial, Work, Out> {
    using Slots = Mean<Work, Work, Work, Work>;
    static constexpr bool IDEMPOTENT = false, DIVIDES = true;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return kept + next; }

    static INLINE Vector<Work> neutral() { return filled<Work>(0); }

    template <class Size>
    static INLINE Vector<Work> finish(Vector<Work> sum, Size size, Size /* cells */) { return sum / size; }
};

// Folds bfloat16 in float32. Scaling it down first is exact, and keeps a fold from overflowing.
struct ScaledMean : Mean<BFloat, float, BFloat> {
    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        return read_as<BFloat, To, LANES<To>>(from) * To(same<To, float> ? 1.0 / MAX_FOLDED_ROWS : 1);
    }

    static INLINE Vector<double> widen(Vector<float, LANES<double>> sum) {
        return Mean::widen(sum) * double(MAX_FOLDED_ROWS);
    }
};

// A sum of numbers, paired with a count of NaNs.
template <class Cell, class Sum>
struct NanMean : Reduction<Cell, Pair<Sum, Sum>, Pair<Sum, Sum>, Cell> {
    using Slots = NanMean<Pair<Sum, Sum>, Sum>;
    using Counted = Vector<Pair<Sum, Sum>>;
    static constexpr bool IDEMPOTENT = false, DIVIDES = true;

    template <class To>
    static INLINE Counted read(const char* from, Origin) {
        if constexpr (same<Cell, To>) {
            return load_strip<To>(from);
        } else {
            auto value = read_as<Cell, Sum, LANES<Sum>>(from);
            auto is_number = value == value;
            return {is_number ? value : filled<Sum>(0), is_number ? filled<Sum>(0) : filled<Sum>(1)};
        }
    }

    template <class To>
    static INLINE Counted merge(Counted kept, Counted next) {
        return {kept.first + next.first, kept.second + next.second};
    }

    static INLINE Counted neutral() { return {filled<Sum>(0), filled<Sum>(0)}; }

    template <class Size>
    static INLINE Vector<Sum> finish(Counted total, Size size, Size cells) {
        return total.second == cells ? filled<Sum>(NAN) : total.first / (size - total.second);
    }
};

// For a gradient: the first largest cell, as its value paired with its index. The `ranking` of the
// rows says what is largest, so that one set of loops serves several reductions.
template <class Cell, class T>
struct Argmax : Reduction<Cell, Pair<T, Index<T>>, Pair<T, Index<T>>, Gradient<Cell>> {
    using Slots = Argmax<Pair<T, Index<T>>, T>;
    using Keys = Vector<Pair<T, Index<T>>>;
    static constexpr bool ROUTES = true;
    // Of equal values, the lower index wins. No cell has the index NOWHERE.
    static constexpr Index<T> NOWHERE = std::numeric_limits<Index<T>>::max(), WINS_TIES = ~NOWHERE;

    template <class To>
    static INLINE Keys read(const char* from, Origin origin) {
        if constexpr (same<Cell, To>) {
            return load_strip<To>(from);
        } else {
            // Unsigned, since idle lanes may count past the largest index.
            using Count = std::make_unsigned_t<Index<T>>;
            auto index = reinterpret<Vector<Count, LANES<T>>>(lane_numbers<T>()) + Count(size_t(origin.offset) / sizeof(Cell));
            Keys keys{read_as<Cell, T, LANES<T>>(from), reinterpret<Indices<T>>(index)};
            const bool skips = origin.ranking.skips_nan;
            Keys nan{filled<T>(skips ? -INFINITY : INFINITY), keys.second | (skips ? NOWHERE : WINS_TIES)};
            return select(keys.first != keys.first, nan, keys);
        }
    }

    template <class To>
    static INLINE Keys merge(Keys kept, Keys next) {
        auto ties = (next.first == kept.first) & (next.second < kept.second);
        return select((next.first > kept.first) | ties, next, kept);
    }

    static INLINE Keys neutral() { return {filled<T>(-INFINITY), Indices<T>{} + NOWHERE}; }

    // Negative if no cell won.
    static INLINE ptrdiff_t winner(const char* slot, int lane) {
        auto index = load<Index<T>>(slot + offsetof(Keys, second) + lane * sizeof(Index<T>));
        return index == NOWHERE ? -1 : index & NOWHERE;
    }
};

}  // namespace
