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
    loops.merge_runs = merge_runs<Slots>;
    loops.merge_pairs = merge_pairs<Slots>;
    loops.combine = combine<Slots>;
    loops.separate = separate<Slots>;
    loops.merge_ranges = merge_ranges<Slots>;
    loops.merge_groups = merge_groups<Slots>;
    loops.finish_strip = finish_strip<Slots>;
    if constexpr (R::ROUTES) {
        loops.store = route<R>;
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

constexpr Loops with_limits(Loops loops, int most_cells, int most_depth) {
    loops.quick = true;
    if (most_cells) loops.most_cells = most_cells;
    if (most_depth) loops.most_depth = most_depth;
    return loops;
}

// A limit of 0 is none.
template <class R, int MOST_CELLS = 0, int MOST_DEPTH = 0>
constexpr Loops QUICK_LOOPS = with_limits(LOOPS<R>, MOST_CELLS, MOST_DEPTH);

// 15 additions and a division each round by at most 2^-24, which keeps a mean within 1e-6.
template <class R>
constexpr const Loops* SHORT_SUMS = &QUICK_LOOPS<R, 4096, 15>;

const char* const REDUCTIONS[] = {"max", "mean", "nanmax", "nanmean"};

struct Dtype {
    char kind;
    int size;
    const Loops* loops[4][4];  // by reduction, and then by Variant
};

// An integer is never NaN.
template <class T>
constexpr Dtype integer(const Loops* max, const Loops* mean, const Loops* quick_mean = nullptr) {
    char kind = same<T, Bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u';
    return {kind, sizeof(T), {{max}, {mean, quick_mean}, {max}, {mean, quick_mean}}};
}

template <class T, class Sum>
constexpr Dtype short_integer(const Loops* quick_mean = nullptr) {
    return integer<T>(&LOOPS<Max<T, T, int32_t>>, &LOOPS<Mean<T, Sum, float>>, quick_mean);
}

template <class T>
constexpr Dtype long_integer() {
    return integer<T>(&LOOPS<Max<T>>, &LOOPS<Mean<T, double, double>>);
}

// `Value` holds any cell, and `Sum` any sum.
template <class T, class Value, class Sum, class PreciseMean = Mean<T, Sum, T, Sum>>
constexpr Dtype floating(const Loops* quick_mean = nullptr, const Loops* quick_nanmean = nullptr) {
    Dtype dtype{same<T, BFloat> ? 'V' : 'f',
                sizeof(T),
                {{&LOOPS<std::conditional_t<IS_16_BIT_FLOAT<T>, MaxOfRanks<T>, Max<T>>>},
                 {&LOOPS<PreciseMean>, quick_mean},
                 {&LOOPS<NanMax<T, Value>>},
                 {&LOOPS<NanMean<T, Sum>>, quick_nanmean}}};
    dtype.loops[0][WIDE_ARGMAX] = &LOOPS<WideArgmax<T, Sum, false>>;
    dtype.loops[2][WIDE_ARGMAX] = &LOOPS<WideArgmax<T, Sum, true>>;
    if constexpr (same<Value, float>) {
        dtype.loops[0][ARGMAX] = &LOOPS<Argmax<T, false>>;
        dtype.loops[2][ARGMAX] = &LOOPS<Argmax<T, true>>;
    }
    return dtype;
}

constexpr Dtype DTYPES[] = {
    floating<float, float, double>(SHORT_SUMS<Mean<float, float, float, float>>, SHORT_SUMS<NanMean<float, float>>),
    floating<double, double, double>(),
    // The errors of so many additions stay below a quarter of the result's own rounding.
    floating<Half, float, double, Mean<Half, float, Half>>(&QUICK_LOOPS<Mean<Half, float, Half, float>, 0, 1 << 10>),
    floating<BFloat, float, double, ScaledMean>(&QUICK_LOOPS<Mean<BFloat, float, BFloat, float>, 0, 1 << 13>),
    // float32 holds the sum of so many bytes exactly.
    short_integer<uint8_t, int16_t>(&QUICK_LOOPS<Mean<uint8_t, int16_t, float, float>, 1 << 16>),
    short_integer<int8_t, int16_t>(),
    short_integer<uint16_t, int32_t>(),
    short_integer<int16_t, int32_t>(),
    long_integer<int32_t>(),
    long_integer<uint32_t>(),
    long_integer<int64_t>(),
    long_integer<uint64_t>(),
    integer<Bool>(&LOOPS<Max<Bool, uint8_t, int32_t, uint8_t>>, &LOOPS<Mean<Bool, int16_t, float>>),
    floating<long double, long double, long double>(),
};

}  // namespace

const Loops* sppool::SPPOOL_FIND(const char* reduction, char kind, int size, Variant variant) {
    for (const Dtype& dtype : DTYPES) {
        if (dtype.kind != kind || dtype.size != size) continue;
        for (size_t i = 0; i < sizeof REDUCTIONS / sizeof *REDUCTIONS; i++) {
            if (!strcmp(reduction, REDUCTIONS[i])) return dtype.loops[i][variant];
        }
    }
    return nullptr;
}
