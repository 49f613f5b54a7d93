// The loops that merge slots with slots.
#pragma once
#include "reductions.h"

namespace {

template <class R>
INLINE Slot<R> merge(Slot<R> kept, Slot<R> next) {
    return R::template merge<typename R::Work>(kept, next);
}

template <class R>
INLINE Slot<R> merge(Slot<R> kept, const char* next) {
    return merge<R>(kept, load<Slot<R>>(next));
}

template <class R>
INLINE Slot<R> merge_four(const char* a, const char* b, const char* c, const char* d) {
    return merge<R>(merge<R>(load<Slot<R>>(a), b), merge<R>(load<Slot<R>>(c), d));
}

// Merges each of `count` consecutive groups of columns into one slot.
template <class R>
void merge_columns(char* to, const char* from, ptrdiff_t stride, const ptrdiff_t* widths, ptrdiff_t count) {
    for (ptrdiff_t piece = 0; piece < count; piece++) {
        Slot<R> merged = load<Slot<R>>(from);
        ptrdiff_t left = widths[piece] - 1;
        for (from += stride; left >= 4; left -= 4, from += 4 * stride)
            merged = merge<R>(merged, merge_four<R>(from, from + stride, from + 2 * stride, from + 3 * stride));
        for (; left; left--, from += stride) merged = merge<R>(merged, from);
        put(to + piece * sizeof merged, merged);
    }
}

// Merges two strips, or two tables, that are each as long as `slots` slots.
template <class R>
void merge_pairs(char* to, const char* a, const char* b, ptrdiff_t slots) {
    using Work = typename R::Work;
    for (size_t at = 0; at < slots * sizeof(Slot<R>); at += sizeof(Slot<R>))
        put_strip<Work>(to + at, merge<R>(load_strip<Work>(a + at), load_strip<Work>(b + at)));
}

template <class R, int VECTORS, int SOURCES>
INLINE void run_steps(char* slots, ptrdiff_t pitch, const Step* steps, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        // Loads are the bottleneck, so fetch the sources in pairs.
        auto ab = load<uint64_t>(steps[i].sources), cd = load<uint64_t>(steps[i].sources + 2);
        size_t to = steps[i].to;
        UNROLL for (int v = 0; v < VECTORS; v++) {
            char* own = slots + v * pitch;
            Slot<R> merged = merge<R>(load<Slot<R>>(own + uint32_t(ab)), own + (ab >> 32));
            if (SOURCES == 3) merged = merge<R>(merged, own + uint32_t(cd));
            if (SOURCES == 4) merged = merge<R>(merged, merge<R>(load<Slot<R>>(own + uint32_t(cd)), own + (cd >> 32)));
            put(own + to, merged);
        }
    }
}

template <class R, int VECTORS>
INLINE void combine_vectors(char* slots, ptrdiff_t pitch, const Step* steps, const StepBatch* batches) {
    for (; batches->count; steps += batches->count, batches++) {
        if (batches->sources == 2) run_steps<R, VECTORS, 2>(slots, pitch, steps, batches->count);
        else if (batches->sources == 3) run_steps<R, VECTORS, 3>(slots, pitch, steps, batches->count);
        else run_steps<R, VECTORS, 4>(slots, pitch, steps, batches->count);
    }
}

// Runs a program for some vectors of planes.
template <class R>
void combine(char* slots, ptrdiff_t pitch, ptrdiff_t vectors, const Step* steps, const StepBatch* batches) {
    for (; vectors >= 4; vectors -= 4, slots += 4 * pitch) combine_vectors<R, 4>(slots, pitch, steps, batches);
    if (vectors & 2) combine_vectors<R, 2>(slots, pitch, steps, batches);
    if (vectors & 1) combine_vectors<R, 1>(slots + (vectors - 1) * pitch, pitch, steps, batches);
}

}  // namespace
