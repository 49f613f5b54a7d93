// The table of inner loops. setup.py compiles this file once for each instruction set,
// with SPPOOL_FIND naming the one function that it exports.
#include "copying.h"
#include "gradients.h"
#include "reading.h"
#include "strips.h"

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
    loops.slot_bytes = sizeof(Slot<R>);
    loops.paired = std::is_class_v<typename R::Work>;
    loops.idempotent = R::IDEMPOTENT;
    loops.divides = R::DIVIDES;
    loops.plain = same<Cell, typename R::Work>;
    loops.most_permutes = loops.lanes > 1 ? MOST_PERMUTES : 0;
    loops.most_cells = loops.most_depth = INFINITY;
    loops.fold = fold<R>;
    loops.refold = fold<Slots>;
    loops.gather = gather<R>;
    loops.regather = gather<Slots>;
    loops.copy = copy<sizeof(Cell)>;
    loops.merge_columns = merge_columns<Slots>;
    loops.merge_pairs = merge_pairs<Slots>;
    loops.combine = combine<Slots>;
    loops.separate = separate<Slots>;
    loops.merge_ranges = merge_ranges<Slots>;
    loops.range_depth = range_depth<LANES<typename R::Work>>;
    loops.merge_group = merge_group<Slots>;
    loops.finish_strip = finish_strip<Slots>;
    if constexpr (R::ROUTES) {
        loops.route = route<R>;
    } else {
        loops.store = store<Slots, Out>;
        loops.pick = pick<R>;
        loops.merge_taps = merge_taps<Slots>;
    }
    if constexpr (IS_16_BIT_FLOAT<Out>) {
        loops.store_float32 = store<Slots, float>;
        loops.round = round_gradient<Out>;
    } else if constexpr (R::DIVIDES && same<Cell, Out> && !std::is_class_v<typename R::Work>) {
        loops.apportion = apportion<R>;
        loops.uncombine = uncombine<Slots>;
        loops.add = store<Slots, Out, true>;
    }
    return loops;
}

template <class R>
constexpr Loops LOOPS = make_loops<R>();

template <class R, bool SKIPS_NAN>
constexpr Loops ARGMAX_LOOPS = [] {
    Loops loops = LOOPS<R>;
    loops.ranking = {SKIPS_NAN};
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

template <class R, class Limits>
constexpr Loops QUICK_LOOPS = [] {
    Loops loops = LOOPS<R>;
    loops.quick = true;
    loops.most_cells = Limits::CELLS;
    loops.most_depth = Limits::DEPTH;
    return loops;
}();

enum { MAX, MEAN, NANMAX, NANMEAN, REDUCTIONS };
const char* const NAMES[REDUCTIONS] = {"max", "mean", "nanmax", "nanmean"};

// Rare cases are compiled only for the baseline, which keeps the build short.
constexpr bool IS_BASELINE = VECTOR_BYTES <= 16;

struct Dtype {
    char kind;
    int size;
    const Loops* loops[REDUCTIONS][VARIANTS];

    constexpr Dtype with_quick(int reduction, const Loops* quick) const {
        Dtype dtype = *this;
        dtype.loops[reduction][QUICK] = quick;
        return dtype;
    }
};

template <class T, class Largest, class Average>
constexpr Dtype integer(const Loops* quick_mean = nullptr) {
    Dtype dtype{same<T, Bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u', sizeof(T), {}};
    // An integer is never NaN.
    dtype.loops[MAX][PRECISE] = dtype.loops[NANMAX][PRECISE] = &LOOPS<Largest>;
    dtype.loops[MEAN][PRECISE] = dtype.loops[NANMEAN][PRECISE] = &LOOPS<Average>;
    return dtype.with_quick(MEAN, quick_mean).with_quick(NANMEAN, quick_mean);
}

// `Sum` holds the sum of one fold.
template <class T, class Sum>
constexpr Dtype short_integer(const Loops* quick_mean = nullptr) {
    return integer<T, Max<T, T, int32_t>, Mean<T, Sum, float>>(quick_mean);
}

template <class T>
constexpr Dtype long_integer() {
    return integer<T, Max<T>, Mean<T, double, double>>();
}

template <class R>
constexpr void add_argmax(Dtype& dtype, Variant variant) {
    dtype.loops[MAX][variant] = &ARGMAX_LOOPS<R, false>;
    dtype.loops[NANMAX][variant] = &ARGMAX_LOOPS<R, true>;
}

// `Value` holds any cell, and `Sum` any sum.
template <class T, class Value, class Sum, class PreciseMean = Mean<T, Sum, T, Sum>>
constexpr Dtype floating() {
    Dtype dtype{same<T, BFloat> ? 'V' : 'f', sizeof(T), {}};
    dtype.loops[MAX][PRECISE] = &LOOPS<std::conditional_t<IS_16_BIT_FLOAT<T>, MaxOfRanks<T>, Max<T>>>;
    dtype.loops[NANMAX][PRECISE] = &LOOPS<NanMax<T, Value>>;
    dtype.loops[MEAN][PRECISE] = &LOOPS<PreciseMean>;
    dtype.loops[NANMEAN][PRECISE] = &LOOPS<NanMean<T, Sum>>;
    add_argmax<Argmax<T, Value>>(dtype, ARGMAX);
    if constexpr (IS_BASELINE) add_argmax<Argmax<T, Sum>>(dtype, WIDE_ARGMAX);
    return dtype;
}

constexpr Dtype DTYPES[] = {
    floating<float, float, double>()
        .with_quick(MEAN, &QUICK_LOOPS<Mean<float, float, float, float>, ShortSums>)
        .with_quick(NANMEAN, &QUICK_LOOPS<NanMean<float, float>, ShortSums>),
    floating<double, double, double>(),
    floating<Half, float, double, Mean<Half, float, Half>>()
        .with_quick(MEAN, &QUICK_LOOPS<Mean<Half, float, Half, float>, SumsOfHalves>),
    floating<BFloat, float, double, ScaledMean>()
        .with_quick(MEAN, &QUICK_LOOPS<Mean<BFloat, float, BFloat, float>, SumsOfBFloats>),
    short_integer<uint8_t, int16_t>(&QUICK_LOOPS<Mean<uint8_t, int16_t, float, float>, SumsOfBytes>),
    short_integer<uint16_t, int32_t>(),
    short_integer<int16_t, int32_t>(),
    long_integer<int32_t>(),
    long_integer<int64_t>(),
#if VECTOR_BYTES < 64  // AVX2 serves the less common dtypes
    short_integer<int8_t, int16_t>(),
    long_integer<uint32_t>(),
    long_integer<uint64_t>(),
    integer<Bool, Max<Bool, uint8_t, int32_t, uint8_t>, Mean<Bool, int16_t, float>>(),
#endif
#if VECTOR_BYTES <= 16  // no vector holds this one
    floating<long double, long double, long double>(),
#endif
};

}  // namespace

const Loops* sppool::SPPOOL_FIND(const char* reduction, char kind, int size, Variant variant) {
    for (const Dtype& dtype : DTYPES) {
        if (dtype.kind != kind || dtype.size != size) continue;
        for (int i = 0; i < REDUCTIONS; i++) {
            if (!strcmp(reduction, NAMES[i])) return dtype.loops[i][variant];
        }
    }
    return nullptr;
}
