// The loops that merge slots with slots.
#pragma once
#include "reading.h"

namespace {

template <class R>
INLINE Slot<R> merge(Slot<R> kept, const char* next) {
    return R::template merge<typename R::Work>(kept, load<Slot<R>>(next));
}

template <class R>
INLINE Slot<R> merge_four(const char* a, const char* b, const char* c, const char* d) {
    return R::template merge<typename R::Work>(merge<R>(load<Slot<R>>(a), b), merge<R>(load<Slot<R>>(c), d));
}

// Merges each of `count` consecutive runs of slots into one slot.
template <class R>
void merge_runs(char* to, const char* from, ptrdiff_t stride, const ptrdiff_t* widths, ptrdiff_t count) {
    for (ptrdiff_t run = 0; run < count; run++) {
        Slot<R> merged = load<Slot<R>>(from);
        ptrdiff_t left = widths[run] - 1;
        for (from += stride; left >= 4; left -= 4, from += 4 * stride) {
            auto four = merge_four<R>(from, from + stride, from + 2 * stride, from + 3 * stride);
            merged = R::template merge<typename R::Work>(merged, four);
        }
        for (; left; left--, from += stride) merged = merge<R>(merged, from);
        put(to + run * sizeof merged, merged);
    }
}

// Merges each of `count` slots with the one that lies `distance` further on.
template <class R>
void merge_pairs(char* to, const char* from, ptrdiff_t distance, ptrdiff_t count) {
    for (size_t at = 0; at < count * sizeof(Slot<R>); at += sizeof(Slot<R>))
        put(to + at, merge<R>(load<Slot<R>>(from + at), from + at + distance));
}

// Runs a list of steps. They all have four sources, so no branch depends on the geometry.
template <class R, int VECTORS>
INLINE void combine_vectors(char* slots, ptrdiff_t apart, const Step* steps, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        // Loads are the bottleneck, so fetch the sources in pairs.
        auto ab = load<uint64_t>(steps[i].sources), cd = load<uint64_t>(steps[i].sources + 2);
        size_t to = steps[i].to;
        UNROLL for (int v = 0; v < VECTORS; v++) {
            char* own = slots + v * apart;
            put(own + to, merge_four<R>(own + uint32_t(ab), own + (ab >> 32), own + uint32_t(cd), own + (cd >> 32)));
        }
    }
}

template <class R>
void combine(char* slots, ptrdiff_t step, ptrdiff_t vectors, const Step* steps, ptrdiff_t count) {
    for (; vectors >= 4; vectors -= 4, slots += 4 * step) combine_vectors<R, 4>(slots, step, steps, count);
    if (vectors & 2) combine_vectors<R, 2>(slots, step, steps, count);
    if (vectors & 1) combine_vectors<R, 1>(slots + (vectors - 1) * step, step, steps, count);
}

// Runs the steps of a sum backwards: each hands its gradient to its sources.
template <class R>
void uncombine(char* slots, const Step* steps, ptrdiff_t count) {
    while (count--) {
        const Step step = steps[count];
        auto gradient = load<Slot<R>>(slots + step.to);
        for (uint32_t source : step.sources) {
            if (source && source != step.to) put(slots + source, merge<R>(gradient, slots + source));
        }
    }
}

}  // namespace
