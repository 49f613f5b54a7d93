// The loops that merge a sequence: cells that lie end to end, such as a whole plane or a bin of a signal.
#pragma once
#include "merging.h"
#include "reading.h"

namespace {

constexpr ptrdiff_t SEQUENCE_PREFETCH = 6 << 10;
constexpr ptrdiff_t VECTORS_PER_SUM = 32;  // a cell then goes through at most 11 additions before it is widened

template <class R>
INLINE Slot<R> widen_and_merge(Vector<typename R::Partial> partial) {
    Slot<R> merged;
    widen_each<R>(partial, [&](int i, Slot<R> slot) { merged = i ? merge<R>(merged, slot) : slot; });
    return merged;
}

// Merges `count` whole vectors, in four chains so that no merge waits for the last.
template <class R>
INLINE Vector<typename R::Partial> merge_vectors(const Rows& rows, const char* from, ptrdiff_t count) {
    using Partial = typename R::Partial;
    constexpr ptrdiff_t BYTES = LANES<Partial> * sizeof(typename R::Cell);
    auto take = [&](int chain) {
        if (chain * BYTES % 64 == 0) prefetch_ahead(from, SEQUENCE_PREFETCH);
        from += BYTES, count--;
        return read<R, Partial, false>(rows, from - BYTES);
    };
    auto both = [](Vector<Partial> kept, Vector<Partial> next) { return R::template merge<Partial>(kept, next); };
    auto a = take(0);
    if (count >= 3) {
        auto b = take(1), c = take(2), d = take(3);
        while (count >= 4) a = both(a, take(0)), b = both(b, take(1)), c = both(c, take(2)), d = both(d, take(3));
        a = both(both(a, b), both(c, d));
    }
    while (count) a = both(a, take(0));
    return a;
}

// Leaves a partial result in each lane. Unless NearEnd, it may read a vector past the sequence.
template <class R, bool NearEnd>
INLINE Slot<R> merge_sequence(const Rows& rows, const char* from, ptrdiff_t cells) {
    using Work = typename R::Work;
    constexpr ptrdiff_t N = LANES<typename R::Partial>, L = LANES<Work>, CELL = sizeof(typename R::Cell);
    Slot<R> merged = R::neutral();
    while (cells >= N) {
        const ptrdiff_t count = R::IDEMPOTENT || cells < VECTORS_PER_SUM * N ? size_t(cells) / N : VECTORS_PER_SUM;
        auto partial = merge_vectors<R>(rows, from, count);
        from += count * N * CELL, cells -= count * N;
        if constexpr (R::IDEMPOTENT) {  // so the last vector may overlap the one before
            auto last = read<R, typename R::Partial, false>(rows, from + (cells - N) * CELL);
            return widen_and_merge<R>(R::template merge<typename R::Partial>(partial, last));
        }
        merged = merge<R>(merged, widen_and_merge<R>(partial));
    }
    for (; cells > 0; cells -= L, from += L * CELL) {
        Slot<R> last = read<R, Work, NearEnd>(rows, from);
        merged = merge<R>(merged, select(lane_numbers<Work>() < Index<Work>(cells), last, R::neutral()));
    }
    return merged;
}

// The most merges that a cell goes through in merge_sequence, if Partial is Work, and then merge_across.
// The accuracy of quick sums rests on this.
template <int L>
double sequence_depth(int64_t cells) {
    const int64_t vectors = cells / L, chained = vectors < VECTORS_PER_SUM ? vectors : VECTORS_PER_SUM - 1;
    double depth = (chained < 4 ? chained - 1 : chained / 4 + 1 + chained % 4) + vectors / VECTORS_PER_SUM + 1;
    for (int lanes = L; lanes > 1; lanes /= 2) depth++;
    return depth;
}

// Writes a slot for each of `count` extents of each row. Those of one row lie `pitch` apart or, if
// that is INTO_STRIP, form a strip. Those of the next row each follow by one slot.
template <class R>
void merge_sequences(char* to, ptrdiff_t pitch, const Rows* source, const Extent* extents, ptrdiff_t count) {
    const Rows rows = *source;
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        for (ptrdiff_t i = 0; i < count; i++) {
            const char* from = rows.first + row * rows.stride + extents[i].start * sizeof(typename R::Cell);
            const Slot<R> merged = merge_sequence<R, true>(rows, from, extents[i].stop - extents[i].start);
            if (pitch == INTO_STRIP) put_strip<typename R::Work>(to + i * sizeof merged, merged);
            else put(to + i * pitch + row * sizeof merged, merged);
        }
    }
}

template <class R, class Even, class Odd>
INLINE Slot<R> merge_shuffled(Slot<R> a, Slot<R> b) {
    constexpr int L = LANES<typename R::Work>;
    return merge<R>(shuffle<L, Even>(a, b), shuffle<L, Odd>(a, b));
}

// Merges the lanes of `slot(i)` into lane i. With a smaller COUNT, each keeps lanes / COUNT lanes.
template <class R, int COUNT = LANES<typename R::Work>, class Source>
INLINE Slot<R> merge_across(Source slot, int first = 0) {
    constexpr int L = LANES<typename R::Work>, G = GROUP_LANES<L>;
    if constexpr (COUNT == 1) {
        return slot(first);
    } else {
        auto a = merge_across<R, COUNT / 2>(slot, first), b = merge_across<R, COUNT / 2>(slot, first + COUNT / 2);
        if constexpr (COUNT <= G) return merge_shuffled<R, UnzipGroups<L, G, 0>, UnzipGroups<L, G, 1>>(a, b);
        else return merge_shuffled<R, Unzip<G, 0>, Unzip<G, 1>>(a, b);
    }
}

// Makes `count` slots, each from as many others as it has lanes.
template <class R>
NOINLINE void merge_lanes(char* to, const char* from, ptrdiff_t count) {
    constexpr size_t SLOT = sizeof(Slot<R>);
    for (; count; count--, to += SLOT, from += LANES<typename R::Work> * SLOT)
        put(to, merge_across<R>([&](int i) { return load<Slot<R>>(from + i * SLOT); }));
}

}  // namespace
