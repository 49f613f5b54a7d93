// The loops for boxes. A bin merges the slot at each of its row taps plus each of its column taps.
#pragma once
#include "merging.h"

namespace {

template <class R>
using Weight = std::conditional_t<same<typename R::Work, float>, float, double>;

// Every column has so many TAPS, unless that is 0.
template <class R, bool WEIGHS, int TAPS>
INLINE void merge_counted_taps(char* to, const char* region, const Taps rows, const Taps columns, bool fresh) {
    using Total = First<typename R::Work>;
    auto weights = static_cast<const Weight<R>*>(rows.weights);
    // Down each column of bins, so that its taps stay in registers.
    for (int x = 0; x < columns.bins; x++, to += sizeof(Slot<R>)) {
        const size_t left = columns.starts[x], count = TAPS ? TAPS : columns.starts[x + 1] - left;
        const char* starts[TAPS + 1];
        Total column_weights[TAPS + 1];
        UNROLL for (int i = 0; i < TAPS; i++) {
            starts[i] = region + columns.offsets[left + i];
            if constexpr (WEIGHS) column_weights[i] = weights[left + i];
        }
        auto read_tap = [&](size_t row, size_t i) {
            Slot<R> slot = load<Slot<R>>((TAPS ? starts[i] : region + columns.offsets[left + i]) + row);
            if constexpr (WEIGHS) return slot * (TAPS ? column_weights[i] : Total(weights[left + i]));
            else return slot;
        };
        auto merge_row = [&](size_t tap) {
            Slot<R> merged = read_tap(rows.offsets[tap], 0);
            for (size_t i = 1; i < count; i++) merged = merge<R>(merged, read_tap(rows.offsets[tap], i));
            if constexpr (WEIGHS) return merged * Total(weights[tap]);
            else return merged;
        };
        char* bin = to;
        for (int y = 0; y < rows.bins; y++, bin += columns.bins * sizeof(Slot<R>)) {
            const size_t top = rows.starts[y], bottom = count ? rows.starts[y + 1] : top;
            Slot<R> merged = top < bottom ? merge_row(top) : R::neutral();
            for (size_t tap = top + 1; tap < bottom; tap++) merged = merge<R>(merged, merge_row(tap));
            if (!fresh) merged = merge<R>(merged, bin);
            if constexpr (R::CAN_DIVIDE && !WEIGHS) {
                if (rows.sizes) {
                    Total cells = Total(rows.sizes[y] * columns.sizes[x]);
                    put(bin, R::finish(merged, cells, cells));
                    continue;
                }
            }
            put(bin, merged);
        }
    }
}

template <class R, bool WEIGHS>
INLINE void merge_any_taps(char* to, const char* region, const Taps& rows, const Taps& columns, bool fresh) {
    // Only the common dtypes are worth the time that unrolled loops take to compile.
    if constexpr (sizeof(First<typename R::Work>) == 4 || R::CAN_DIVIDE) {
        if (columns.uniform == 1) return merge_counted_taps<R, WEIGHS, 1>(to, region, rows, columns, fresh);
        if (columns.uniform == 2) return merge_counted_taps<R, WEIGHS, 2>(to, region, rows, columns, fresh);
        if (columns.uniform == 3) return merge_counted_taps<R, WEIGHS, 3>(to, region, rows, columns, fresh);
        if (columns.uniform == 4) return merge_counted_taps<R, WEIGHS, 4>(to, region, rows, columns, fresh);
    }
    merge_counted_taps<R, WEIGHS, 0>(to, region, rows, columns, fresh);
}

// Builds one level of a box, as slots that can be stored without divisors. A bin without taps is
// neutral. Unless `fresh`, what is there already is merged in too.
template <class R>
void merge_taps(char* to, const char* region, const Taps* rows, const Taps* columns, bool fresh) {
    if constexpr (R::CAN_DIVIDE && !std::is_class_v<typename R::Work>) {
        if (rows->weights) return merge_any_taps<R, true>(to, region, *rows, *columns, fresh);
    }
    merge_any_taps<R, false>(to, region, *rows, *columns, fresh);
}

template <class R, int TAPS>
INLINE void spread_counted_taps(char* region, const char* bins, const Taps rows, const Taps columns) {
    using Work = typename R::Work;
    auto weights = static_cast<const Weight<R>*>(rows.weights);
    // One row of the region after another, so that no sum waits for the one just stored.
    for (int y = 0; y < rows.bins; y++, bins += columns.bins * sizeof(Slot<R>)) {
        for (uint32_t tap = rows.starts[y]; tap < rows.starts[y + 1]; tap++) {
            char* row = region + rows.offsets[tap];
            const Work row_weight = weights[tap];
            for (int x = 0; x < columns.bins; x++) {
                const Slot<R> share = load<Slot<R>>(bins + x * sizeof(Slot<R>)) * row_weight;
                const size_t left = columns.starts[x], count = TAPS ? TAPS : columns.starts[x + 1] - left;
                char* slots[TAPS + 1];  // found before any store, as in `route`
                UNROLL for (int i = 0; i < TAPS; i++) slots[i] = row + columns.offsets[left + i];
                for (size_t i = 0; i < count; i++) {
                    char* slot = TAPS ? slots[i] : row + columns.offsets[left + i];
                    put(slot, load<Slot<R>>(slot) + share * Work(weights[left + i]));
                }
            }
        }
    }
}

// merge_taps backwards: adds each bin's gradient, weighed, to the slots at its taps.
template <class R>
void spread_taps(char* region, const char* bins, const Taps* rows, const Taps* columns) {
    if (columns->uniform == 2) spread_counted_taps<R, 2>(region, bins, *rows, *columns);
    else if (columns->uniform == 3) spread_counted_taps<R, 3>(region, bins, *rows, *columns);
    else if (columns->uniform == 4) spread_counted_taps<R, 4>(region, bins, *rows, *columns);
    else spread_counted_taps<R, 0>(region, bins, *rows, *columns);
}

}  // namespace
