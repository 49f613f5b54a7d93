// The table of inner loops. setup.py compiles this file once for each instruction set,
// with SPPOOL_FIND naming the one function that it exports.
#include "copying.h"
#include "gradients.h"
#include "pixels.h"
#include "strips.h"
#include "taps.h"
#include "tiling.h"

namespace {

template <class R>
constexpr Loops make_loops() {
    using Cell = typename R::Cell;
    using Out = typename R::Out;
    // Most loops see only partial results, so dtypes with the same Work share them.
    using Slots = typename R::Slots;
    Loops loops{};
    loops.lanes = LANES<typename R::Work>;
    loops.folded_lanes = LANES<typename R::Partial>;
    loops.most_rows = MAX_FOLDED_ROWS;
    loops.slot_bytes = sizeof(Slot<R>);
    loops.paired = std::is_class_v<typename R::Work>;
    loops.idempotent = R::IDEMPOTENT;
    loops.holds_nan = std::is_floating_point_v<Cell> || IS_16_BIT_FLOAT<Cell>;
    loops.plain = same<Cell, typename R::Work>;
    loops.most_permutes = loops.lanes > 1 ? MOST_PERMUTES : 0;
    loops.most_cells = loops.most_depth = INFINITY;
    loops.fold = fold<R>;
    loops.refold = fold<Slots>;
    loops.gather = gather<R>;
    loops.regather = gather<Slots>;
    loops.pick = pick<R>;
    loops.merge_taps = merge_taps<Slots>;
    loops.copy = copy<sizeof(Cell)>;
    loops.merge_columns = merge_columns<Slots>;
    loops.merge_pairs = merge_pairs<Slots>;
    loops.combine = combine<Slots>;
    loops.merge_sequences = merge_sequences<R>;
    loops.merge_lanes = merge_lanes<Slots>;
    loops.sequence_depth = sequence_depth<LANES<typename R::Work>>;
    loops.separate = separate<Slots>;
    loops.merge_ranges = merge_ranges<Slots>;
    loops.merge_group = merge_group<Slots>;
    loops.finish_strip = finish_strip<Slots>;
#if VECTOR_BYTES >= 32
    // Other wide results are too rare to be worth the time that this takes to compile.
    if constexpr (!std::is_class_v<typename R::Work> && (sizeof(Tiled<R>) < 8 || same<Cell, double>)) {
        loops.pool_tiling = pool_tiling<R>;
        loops.tiled_lanes = LANES<Tiled<R>>;
    }
#endif
    if constexpr (R::IDEMPOTENT && same<typename R::Partial, Out>) loops.pool_pixels = pool_pixels<R>;
    if constexpr (R::ROUTES) {
        loops.route = route<R>;
    } else {
        loops.store = store<Slots, Out>;
    }
    if constexpr (IS_16_BIT_FLOAT<Out>) {
        loops.store_float32 = store<Slots, float>;
        loops.round = round_gradient<Out>;
    } else if constexpr (R::CAN_DIVIDE && same<Cell, Out> && !std::is_class_v<typename R::Work>) {
        loops.apportion = apportion<R>;
        loops.uncombine = uncombine<Slots>;
        loops.spread_taps = spread_taps<Slots>;
        loops.add = store<Slots, Out, true>;
    }
    return loops;
}

template <class R>
constexpr Loops LOOPS = make_loops<R>();

// Reductions that differ only in a setting share their compiled loops.
template <class R, Extreme E, bool SKIPS_NAN>
constexpr Loops ARGMAX_LOOPS = [] {
    Loops loops = LOOPS<R>;
    loops.ranking = {E == SMALLEST, SKIPS_NAN};
    return loops;
}();

template <const Loops* SUM>
constexpr Loops MEAN_LOOPS = [] {
    Loops loops = *SUM;
    loops.divides = true;
    return loops;
}();

template <class R>
constexpr Loops TOTALS_LOOPS = [] {
    Loops loops = LOOPS<R>;
    loops.store = store<typename R::Slots, First<typename R::Work>>;
    loops.store_float32 = nullptr;
    loops.pool_tiling = nullptr;
    return loops;
}();

// Where a quick sum is accurate: in bins of so many cells, or where no cell goes through more merges.
struct ShortSums {  // 15 additions and a division each round by 2^-24, which is within 1e-6
    static constexpr double CELLS = 4096, DEPTH = 15;
};
struct SumsOfHalves {  // the errors stay below a quarter of the result's own rounding
    static constexpr double CELLS = INFINITY, DEPTH = 1 << 10;
};
struct SumsOfBFloats {  // the same
    static constexpr double CELLS = INFINITY, DEPTH = 1 << 13;
};
struct SumsOfBytes {  // float32 holds these exactly
    static constexpr double CELLS = 1 << 16, DEPTH = INFINITY;
};

template <const Loops* SUM, class Limits>
constexpr Loops QUICK_LOOPS = [] {
    Loops loops = *SUM;
    loops.quick = true;
    loops.most_cells = Limits::CELLS;
    loops.most_depth = Limits::DEPTH;
    return loops;
}();

// Adds float32 cells as they are, as far as ShortSums allows, and only then in float64. Such sums
// may overflow as quick ones do, but they keep the precise ones' limits, so they serve any plan.
template <const Loops* PRECISE_SUM>
constexpr Loops MIXED_LOOPS = [] {
    using R = Sum<float, float, float, double>;
    Loops loops = *PRECISE_SUM;
    loops.quick = true;
    loops.folded_lanes = LANES<float>;
    loops.most_rows = ShortSums::DEPTH;
    loops.fold = fold<R>;
    loops.merge_sequences = merge_sequences<R>;
    return loops;
}();

// _reductions.py describes these, under the same names. Each has a twin that skips NaN.
enum { MAX, MIN, MEAN, SUM, PLAIN_REDUCTIONS };
const char* const NAMES[PLAIN_REDUCTIONS] = {"max", "min", "mean", "sum"};

struct Variants {
    const Loops* loops[PLAIN_REDUCTIONS][VARIANTS] = {};

    template <class R>
    constexpr void set_mean() {
        loops[MEAN][PRECISE] = &MEAN_LOOPS<&LOOPS<R>>;
        loops[MEAN][TOTALS] = &TOTALS_LOOPS<R>;
    }

    template <class R>
    constexpr void set_sum_and_mean() {
        set_mean<R>();
        loops[SUM][PRECISE] = &LOOPS<R>;
        loops[SUM][TOTALS] = &TOTALS_LOOPS<R>;
    }

    template <class R, class Limits>
    constexpr void set_quick() {
        loops[MEAN][QUICK] = &QUICK_LOOPS<&MEAN_LOOPS<&LOOPS<R>>, Limits>;
        if constexpr (!same<typename R::Cell, uint8_t>) loops[SUM][QUICK] = &QUICK_LOOPS<&LOOPS<R>, Limits>;
    }

    template <class R, bool SKIPS_NAN>
    constexpr void set_argmax(Variant variant) {
        loops[MAX][variant] = &ARGMAX_LOOPS<R, LARGEST, SKIPS_NAN>;
        loops[MIN][variant] = &ARGMAX_LOOPS<R, SMALLEST, SKIPS_NAN>;
    }
};

struct Dtype {
    char kind;
    int size;
    Variants plain, skipping_nan;
};

// `Partial` holds the sum of one fold. Bools are compared as bytes.
template <class T, class Partial>
constexpr Dtype integer() {
    using Compared = std::conditional_t<same<T, Bool>, uint8_t, T>;
    Variants variants;
    using Work = std::conditional_t<sizeof(T) < 4, int32_t, T>;
    variants.loops[MAX][PRECISE] = &LOOPS<Best<LARGEST, T, Compared, Work, Compared>>;
    variants.loops[MIN][PRECISE] = &LOOPS<Best<SMALLEST, T, Compared, Work, Compared>>;
    if constexpr (sizeof(T) < 4) variants.set_mean<Sum<T, Partial, float>>();
    else variants.set_mean<Sum<T, double, double>>();
    using Added = std::conditional_t<sizeof(T) == 8, int64_t, T>;  // the sign changes no bit of a sum
    variants.loops[SUM][PRECISE] = &LOOPS<Sum<Added, Partial, int64_t, int64_t>>;
    if constexpr (same<T, uint8_t>) variants.set_quick<Sum<T, Partial, float, float>, SumsOfBytes>();
    return {same<T, Bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u', sizeof(T), variants, variants};
}

// `Value` holds any cell, and `Total` any sum.
template <class T, class Value, class Total, class PreciseSum = Sum<T, Total, T, Total>, class QuickLimits = void>
constexpr Dtype floating() {
    Variants plain, skipping;
    if constexpr (IS_16_BIT_FLOAT<T>) {
        plain.loops[MAX][PRECISE] = &LOOPS<BestOfRanks<LARGEST, T>>;
        plain.loops[MIN][PRECISE] = &LOOPS<BestOfRanks<SMALLEST, T>>;
    } else {
        plain.loops[MAX][PRECISE] = &LOOPS<Best<LARGEST, T>>;
        plain.loops[MIN][PRECISE] = &LOOPS<Best<SMALLEST, T>>;
    }
    skipping.loops[MAX][PRECISE] = &LOOPS<BestNumber<LARGEST, T, Value>>;
    skipping.loops[MIN][PRECISE] = &LOOPS<BestNumber<SMALLEST, T, Value>>;
    plain.set_sum_and_mean<PreciseSum>();
    skipping.set_sum_and_mean<NanSum<T, Total>>();
    if constexpr (!same<QuickLimits, void>) plain.set_quick<Sum<T, float, T, float>, QuickLimits>();
    if constexpr (same<T, float>) {
        skipping.set_quick<NanSum<T, float>, ShortSums>();
        plain.loops[MEAN][MIXED] = &MIXED_LOOPS<&MEAN_LOOPS<&LOOPS<PreciseSum>>>;
        plain.loops[SUM][MIXED] = &MIXED_LOOPS<&LOOPS<PreciseSum>>;
    }
    plain.set_argmax<Argmax<T, Value>, false>(ARGMAX);
    skipping.set_argmax<Argmax<T, Value>, true>(ARGMAX);
    if constexpr (VECTOR_BYTES <= 16) {  // these are so rare that the baseline serves
        plain.set_argmax<Argmax<T, Total>, false>(WIDE_ARGMAX);
        skipping.set_argmax<Argmax<T, Total>, true>(WIDE_ARGMAX);
    }
    return {same<T, BFloat> ? 'V' : 'f', sizeof(T), plain, skipping};
}

constexpr Dtype DTYPES[] = {
    floating<float, float, double, Sum<float, double, float>, ShortSums>(),
    floating<double, double, double>(),
    floating<Half, float, double, Sum<Half, float, Half>, SumsOfHalves>(),
    floating<BFloat, float, double, ScaledSum, SumsOfBFloats>(),
    integer<uint8_t, int16_t>(),
    integer<uint16_t, int32_t>(),
    integer<int16_t, int32_t>(),
    integer<int32_t, int64_t>(),
    integer<int64_t, int64_t>(),
#if VECTOR_BYTES < 64  // AVX2 serves the less common dtypes
    integer<int8_t, int16_t>(),
    integer<uint32_t, int64_t>(),
    integer<uint64_t, int64_t>(),
    integer<Bool, int16_t>(),
#endif
#if VECTOR_BYTES <= 16  // no vector holds this one
    floating<long double, long double, long double>(),
#endif
};

}  // namespace

const Loops* sppool::SPPOOL_FIND(const char* reduction, bool skips_nan, char kind, int size, Variant variant) {
    for (const Dtype& dtype : DTYPES) {
        if (dtype.kind != kind || dtype.size != size) continue;
        for (int i = 0; i < PLAIN_REDUCTIONS; i++) {
            if (!strcmp(reduction, NAMES[i])) return (skips_nan ? dtype.skipping_nan : dtype.plain).loops[i][variant];
        }
    }
    return nullptr;
}
