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
    const char* gradient;
};

template <class Cell_, class Partial_, class Work_, class Out_>
struct Reduction {
    using Cell = Cell_;
    using Partial = Partial_;
    using Work = Work_;
    using Out = Out_;
    static constexpr bool IDEMPOTENT = true, CAN_DIVIDE = false, ROUTES = false;

    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        if constexpr (same<Cell, To>) return load_strip<To>(from);
        else return read_as<Cell, To, LANES<To>>(from);
    }

    static INLINE Vector<Work> widen(Vector<Partial, LANES<Work>> partial) {
        return convert<Partial, Work, LANES<Work>>(partial);
    }
};

// A maximum or a minimum.
template <Extreme E, class Cell, class Partial = Cell, class Work = Partial, class Out = Cell>
struct Best : Reduction<Cell, Partial, Work, Out> {
    using Slots = Best<E, Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return winner_or_nan<E, T>(kept, next); }

    static INLINE Vector<Work> neutral() {
        using Limits = std::numeric_limits<Work>;
        if constexpr (Limits::has_infinity) return filled<Work>(E == LARGEST ? -INFINITY : INFINITY);
        else return filled<Work>(E == LARGEST ? Limits::min() : Limits::max());
    }
};

// Folds 16-bit floats as integers that are in the same order, so that a vector holds twice as many.
template <Extreme E, class Cell>
struct BestOfRanks : Best<E, Cell, int16_t, float> {
    // So many NaNs lie at each end. The shift wraps those at the losing end round to the winning one.
    static constexpr uint16_t NANS = same<Cell, Half> ? 0x3ff : 0x7f, SHIFT = E == LARGEST ? -NANS : NANS;

    template <int N>
    static INLINE Vector<uint16_t, N> flip_negative(Vector<uint16_t, N> bits) {
        Vector<int16_t, N> signs = reinterpret<Vector<int16_t, N>>(bits) >> 15;
        return bits ^ (reinterpret<Vector<uint16_t, N>>(signs) >> 1);
    }

    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        using Bits = Vector<uint16_t, LANES<To>>;
        if constexpr (same<To, float>) return read_as<Cell, To, LANES<To>>(from);
        else return reinterpret<Vector<To>>(Bits(flip_negative<LANES<To>>(load<Bits>(from)) + SHIFT));
    }

    static INLINE Vector<float> widen(Vector<int16_t, LANES<float>> ranks) {
        constexpr int N = LANES<float>;
        auto bits = flip_negative<N>(reinterpret<Vector<uint16_t, N>>(ranks) - SHIFT);
        return read_as<Cell, float, N>(reinterpret_cast<const char*>(&bits));
    }
};

// The same, but NaN only if all cells are.
template <Extreme E, class Cell, class Work = Cell>
struct BestNumber : Reduction<Cell, Work, Work, Cell> {
    using Slots = BestNumber<E, Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) { return winner_or_next<E>(kept, next, kept); }

    static INLINE Vector<Work> neutral() { return filled<Work>(NAN); }
};

// With divisors this is a mean.
template <class Cell, class Partial, class Out, class Work = double>
struct Sum : Reduction<Cell, Partial, Work, Out> {
    using Slots = Sum<Work, Work, Work, Work>;
    static constexpr bool IDEMPOTENT = false, CAN_DIVIDE = std::is_floating_point_v<Work>;

    template <class T>
    static INLINE Vector<T> merge(Vector<T> kept, Vector<T> next) {
        if constexpr (same<T, int64_t>) {  // it wraps round, as numpy's does
            using Unsigned = Vector<uint64_t>;
            return reinterpret<Vector<T>>(reinterpret<Unsigned>(kept) + reinterpret<Unsigned>(next));
        } else {
            return kept + next;
        }
    }

    static INLINE Vector<Work> neutral() { return filled<Work>(0); }

    template <class Size>
    static INLINE Vector<Work> finish(Vector<Work> sum, Size size, Size /* cells */) { return sum / size; }
};

// Folds bfloat16 in float32. Scaling it down first is exact, and keeps a fold from overflowing.
struct ScaledSum : Sum<BFloat, float, BFloat> {
    template <class To>
    static INLINE Vector<To> read(const char* from, Origin) {
        return read_as<BFloat, To, LANES<To>>(from) * To(same<To, float> ? 1.0 / MAX_FOLDED_ROWS : 1);
    }

    static INLINE Vector<double> widen(Vector<float, LANES<double>> sum) {
        return Sum::widen(sum) * double(MAX_FOLDED_ROWS);
    }
};

// A sum of numbers, paired with a count of NaNs.
template <class Cell, class T>
struct NanSum : Reduction<Cell, Pair<T, T>, Pair<T, T>, Cell> {
    using Slots = NanSum<Pair<T, T>, T>;
    using Counted = Vector<Pair<T, T>>;
    static constexpr bool IDEMPOTENT = false, CAN_DIVIDE = true;

    template <class To>
    static INLINE Counted read(const char* from, Origin) {
        if constexpr (same<Cell, To>) {
            return load_strip<To>(from);
        } else {
            auto value = read_as<Cell, T, LANES<T>>(from);
            auto is_number = value == value;
            return {is_number ? value : filled<T>(0), is_number ? filled<T>(0) : filled<T>(1)};
        }
    }

    template <class To>
    static INLINE Counted merge(Counted kept, Counted next) {
        return {kept.first + next.first, kept.second + next.second};
    }

    static INLINE Counted neutral() { return {filled<T>(0), filled<T>(0)}; }

    template <class Size>
    static INLINE Vector<T> finish(Counted total, Size size, Size cells) {
        return total.second == cells ? filled<T>(NAN) : total.first / (size - total.second);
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
            if (origin.gradient) prefetch_ahead(origin.gradient, origin.offset * (sizeof(Gradient<Cell>) / sizeof(Cell)));
            // Unsigned, since idle lanes may count past the largest index.
            using Count = std::make_unsigned_t<Index<T>>;
            auto index = reinterpret<Vector<Count, LANES<T>>>(lane_numbers<T>()) + Count(size_t(origin.offset) / sizeof(Cell));
            auto value = read_as<Cell, T, LANES<T>>(from) * T(origin.ranking.negates ? -1 : 1);
            Keys keys{value, reinterpret<Indices<T>>(index)};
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
