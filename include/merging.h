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

// Counts that are 0 here are those of `rows` and `columns`.
template <class R, int ROW_TAPS, int COLUMN_TAPS>
INLINE void merge_counted_taps(char* to, const char* tables, size_t zero, Taps rows, Taps columns) {
    using Total = First<typename R::Work>;
    const int row_taps = ROW_TAPS ? ROW_TAPS : rows.per_bin;
    const int column_taps = COLUMN_TAPS ? COLUMN_TAPS : columns.per_bin;
    // Unless a bin is empty, a maximum fills up its taps with repeats, and none is past `zero`.
    constexpr bool CLAMPS = !R::IDEMPOTENT || !COLUMN_TAPS;
    auto entry = [&](size_t offset) { return load<Slot<R>>(tables + (CLAMPS && offset > zero ? zero : offset)); };
    auto merge_row = [&](size_t row, const uint32_t* offsets) {
        Slot<R> merged = entry(row + offsets[0]);
        for (int i = 1; i < column_taps; i++) merged = merge<R>(merged, entry(row + offsets[i]));
        return merged;
    };
    for (int y = 0; y < rows.bins; y++, rows.offsets += row_taps) {
        const uint32_t* offsets = columns.offsets;
        int used = row_taps;
        while (CLAMPS && !ROW_TAPS && used > 1 && rows.offsets[used - 1] >= zero) used--;
        for (int x = 0; x < columns.bins; x++, offsets += column_taps, to += sizeof(Slot<R>)) {
            Slot<R> merged = merge_row(rows.offsets[0], offsets);
            for (int i = 1; i < used; i++) merged = merge<R>(merged, merge_row(rows.offsets[i], offsets));
            if constexpr (R::CAN_DIVIDE) {
                if (rows.widths) {
                    Total cells = Total(rows.widths[y] * columns.widths[x]);
                    put(to, R::finish(merged, cells, cells));
                    continue;
                }
            }
            put(to, merged);
        }
    }
}

// Builds a level of a box, as slots that can be stored without divisors. A tap at or past `zero`,
// where the tables end in zeros, reads those. Only a box that `overhangs` has empty bins.
template <class R>
void merge_taps(char* to, const char* tables, size_t zero, const Taps* rows, const Taps* columns, bool overhangs) {
    const int taps = overhangs ? 0 : columns->per_bin;
    if (taps == 2 && rows->per_bin == 2) merge_counted_taps<R, 2, 2>(to, tables, zero, *rows, *columns);
    else if (taps == 1 && rows->per_bin == 1) merge_counted_taps<R, 1, 1>(to, tables, zero, *rows, *columns);
    else if (taps == 1) merge_counted_taps<R, 0, 1>(to, tables, zero, *rows, *columns);
    else if (taps == 2) merge_counted_taps<R, 0, 2>(to, tables, zero, *rows, *columns);
    else if (taps == 3) merge_counted_taps<R, 0, 3>(to, tables, zero, *rows, *columns);
    else merge_counted_taps<R, 0, 0>(to, tables, zero, *rows, *columns);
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
