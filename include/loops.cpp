// The table of inner loops. setup.py compiles this file once for each instruction set,
// with SPPOOL_FIND naming the one function that it exports.
#include "copying.h"
#include "merging.h"
#include "reading.h"
#include "writing.h"

namespace {

template <class R>
constexpr Loops make_loops() {
    Loops loops{};
    loops.lanes = LANES<typename R::Work>;
    loops.paired = std::is_class_v<typename R::Work>;
    loops.slot_bytes = sizeof(Slot<R>);
    loops.fold = fold<R>;
    loops.gather = gather<R>;
    loops.copy = copy<sizeof(typename R::Cell)>;
    loops.pick = pick<R>;
    // These see only slots, so element types with the same Work share them.
    using Slots = typename R::Slots;
    loops.gather_folded = gather<Slots>;
    loops.merge_runs = merge_runs<Slots>;
    loops.merge_pairs = merge_pairs<Slots>;
    loops.combine = combine<Slots>;
    loops.store = store<R, false>;
    if constexpr (R::DIVIDES && same<typename R::Cell, typename R::Out>) {
        loops.share = share<R>;
        loops.uncombine = uncombine<Slots>;
        loops.add = store<R, true>;
    }
    return loops;
}

template <class R>
constexpr Loops LOOPS = make_loops<R>();

struct Dtype {
    char kind;
    int size;
    const Loops* loops[4];  // by Reduction
};

template <class T, class Sum>
constexpr Dtype SHORT_INTEGER = {
    std::is_signed_v<T> ? 'i' : 'u', sizeof(T), {&LOOPS<Max<T, T, int32_t>>, &LOOPS<Mean<T, Sum, float>>}};

template <class T>
constexpr Dtype LONG_INTEGER = {
    std::is_signed_v<T> ? 'i' : 'u', sizeof(T), {&LOOPS<Max<T>>, &LOOPS<Mean<T, double, double>>}};

// `Wide` holds any value, and is at least as large as an index.
template <class T, class Partial, class Sum, class Wide, class Narrow = WideArgmax<T, Wide>>
constexpr Dtype FLOAT = {
    'f', sizeof(T),
    {&LOOPS<Max<T, Partial>>, &LOOPS<Mean<T, Sum, T, Wide>>, &LOOPS<Narrow>, &LOOPS<WideArgmax<T, Wide>>}};

constexpr Dtype DTYPES[] = {
    FLOAT<float, float, double, double, Argmax<float>>,
    FLOAT<double, double, double, double>,
    FLOAT<Half, float, float, double, Argmax<Half>>,
    SHORT_INTEGER<uint8_t, int16_t>,
    SHORT_INTEGER<int8_t, int16_t>,
    SHORT_INTEGER<uint16_t, int32_t>,
    SHORT_INTEGER<int16_t, int32_t>,
    LONG_INTEGER<int32_t>,
    LONG_INTEGER<uint32_t>,
    LONG_INTEGER<int64_t>,
    LONG_INTEGER<uint64_t>,
    {'b', 1, {&LOOPS<Max<Bool, uint8_t, int32_t, uint8_t>>, &LOOPS<Mean<Bool, int16_t, float>>}},
    FLOAT<long double, long double, long double, long double>,
};

}  // namespace

const sppool::Loops* sppool::SPPOOL_FIND(Reduction reduction, char kind, int size) {
    for (const Dtype& dtype : DTYPES) {
        if (dtype.kind == kind && dtype.size == size) return dtype.loops[reduction];
    }
    return nullptr;
}
