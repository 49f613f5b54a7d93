// The loops that pool along a strip, with a lane for each bin. They may read past a strip's end.
#pragma once
#include "sequences.h"

namespace {

template <class R, int CELLS>
INLINE void separate_few(const Strips& to, const char* from, ptrdiff_t pixels) {
    using Work = typename R::Work;
    for (size_t at = 0; at < pixels * sizeof(Work); at += sizeof(Slot<R>)) {
        Slot<R> mixed[CELLS];
        UNROLL for (int i = 0; i < CELLS; i++) mixed[i] = load_strip<Work>(from + at * CELLS + i * sizeof(Slot<R>));
        rearrange<Separated, LANES<Work>, CELLS>(mixed, [&](int channel, Slot<R> values) {
            if (channel < to.count) put_strip<Work>(to.first + channel * to.pitch + at, values);
        });
    }
}

// Makes a strip for each of the first channels of a strip of pixels.
template <class R>
void separate(const Strips* strips, const char* from, ptrdiff_t pixels, ptrdiff_t pixel_cells) {
    using Work = typename R::Work;
    constexpr int L = LANES<Work>;
    const Strips to = *strips;
    if (pixel_cells == 2) return separate_few<R, 2>(to, from, pixels);
    if (pixel_cells == 3) return separate_few<R, 3>(to, from, pixels);
    if (pixel_cells == 4) return separate_few<R, 4>(to, from, pixels);
    for (size_t at = 0; at < pixels * sizeof(Work); at += sizeof(Slot<R>)) {
        for (ptrdiff_t first = 0; first < to.count; first += L) {
            Slot<R> square[L];
            const char* pixel = from + at * pixel_cells + first * sizeof(Work);
            UNROLL for (int i = 0; i < L; i++, advance(pixel, pixel_cells * sizeof(Work))) square[i] = load_strip<Work>(pixel);
            transpose<L>(square, to.count - first, [&](int i, Slot<R> values) {
                if (first + i < to.count) put_strip<Work>(to.first + (first + i) * to.pitch + at, values);
            });
        }
    }
}

// Counts that are 0 here are those of `vector`.
template <class R, int PAIRS, int WIDEST>
INLINE void merge_narrow(Strips to, Strips from, const int32_t* starts, const int32_t* widths, RangeVector vector) {
    using Work = typename R::Work;
    constexpr Index<Work> PAIR_CELLS = 2 * LANES<Work>;
    const auto offsets = load_indices<Work>(starts) - vector.first_cell, lengths = load_indices<Work>(widths);
    const int pairs = PAIRS ? PAIRS : vector.pairs, widest = WIDEST ? WIDEST : vector.widest;
    auto pick = [&](const char* cells) {
        return permute(load_strip<Work>(cells), load_strip<Work>(cells + sizeof(Slot<R>)), offsets);
    };
    auto cell_of_each = [&](const char* cells, Index<Work> number) {
        cells += (vector.first_cell + number) * sizeof(Work);
        Slot<R> picked = pick(cells);
        for (Index<Work> i = 1; i < pairs; i++)
            picked = select(offsets >= i * PAIR_CELLS, pick(cells + i * PAIR_CELLS * sizeof(Work)), picked);
        return select(lengths > number, picked, R::neutral());
    };
    for (; from.count; from.count--, from.first += from.pitch, to.first += to.pitch) {
        Slot<R> merged = cell_of_each(from.first, 0);
        for (int number = 1; number < widest; number++) merged = merge<R>(merged, cell_of_each(from.first, number));
        put_strip<Work>(to.first, merged);
    }
}

template <class R>
INLINE Slot<R> first_lanes(const char* cells, Index<typename R::Work> count) {
    using Work = typename R::Work;
    return select(lane_numbers<Work>() < count, load_strip<Work>(cells), R::neutral());
}

// A vector of ranges that are WIDTH long and lie end to end.
template <class R, int WIDTH>
INLINE Slot<R> merge_tiling(const char* cells) {
    constexpr int L = LANES<typename R::Work>, G = GROUP_LANES<L>;
    if constexpr (WIDTH == 1) {
        return load_strip<typename R::Work>(cells);
    } else {
        auto a = merge_tiling<R, WIDTH / 2>(cells), b = merge_tiling<R, WIDTH / 2>(cells + WIDTH / 2 * sizeof(Slot<R>));
        auto merged = merge_shuffled<R, UnzipGroups<L, G, 0>, UnzipGroups<L, G, 1>>(a, b);
        return shuffle<L, FirstHalvesFirst<L, G>>(merged, merged);
    }
}

// A vector of ranges that each fit so many VECTORS, unless that is 0.
template <class R, int VECTORS>
INLINE Slot<R> merge_wide(const char* strip, const int32_t* starts, const int32_t* widths) {
    constexpr int L = LANES<typename R::Work>;
    constexpr ptrdiff_t CELL = sizeof(typename R::Work);
    if constexpr (VECTORS == 0) {
        Slot<R> slots[L], merged;
        for (int i = 0; i < L; i++) slots[i] = merge_sequence<R, false>(Rows{}, strip + starts[i] * CELL, widths[i]);
        merge_lanes<R>(reinterpret_cast<char*>(&merged), reinterpret_cast<const char*>(slots), 1);
        return merged;
    } else {
        return merge_across<R>([&](int i) {
            const char* cells = strip + starts[i] * CELL;
            prefetch_ahead(cells, SEQUENCE_PREFETCH);  // a strip may be a row of the input itself
            Slot<R> merged = first_lanes<R>(cells, widths[i]);
            return VECTORS == 1 ? merged : merge<R>(merged, first_lanes<R>(cells + sizeof merged, widths[i] - L));
        });
    }
}

// Merges each range of each strip into one partial result. An empty range gives a neutral one.
template <class R>
void merge_ranges(const Strips* results, const Strips* strips, const Ranges* wanted) {
    using Work = typename R::Work;
    constexpr int L = LANES<Work>;
    const Strips from = *strips;
    const Ranges ranges = *wanted;
    Strips to = *results;
    for (ptrdiff_t first = 0; first < ranges.count; first += L, to.first += sizeof(Slot<R>)) {
        const int32_t *starts = ranges.starts + first, *widths = ranges.widths + first;
        const RangeVector vector = ranges.vectors[first / L];
        if constexpr (PERMUTES && L > 1) {
            if (vector.pairs && !vector.tiles) {
                if (vector.pairs == 1 && vector.widest == 1) merge_narrow<R, 1, 1>(to, from, starts, widths, vector);
                else if (vector.pairs == 1 && vector.widest == 2) merge_narrow<R, 1, 2>(to, from, starts, widths, vector);
                else if (vector.pairs == 1) merge_narrow<R, 1, 0>(to, from, starts, widths, vector);
                else if (vector.pairs == 2) merge_narrow<R, 2, 0>(to, from, starts, widths, vector);
                else merge_narrow<R, 0, 0>(to, from, starts, widths, vector);
                continue;
            }
        }
        for (ptrdiff_t i = 0; i < from.count; i++) {
            const char *cells = from.first + i * from.pitch, *tiled = cells + vector.first_cell * sizeof(Work);
            char* result = to.first + i * to.pitch;
            if (vector.tiles && vector.widest == 2) put_strip<Work>(result, merge_tiling<R, 2>(tiled));
            else if (vector.tiles) put_strip<Work>(result, merge_tiling<R, 4>(tiled));
            else if (vector.widest <= L) put_strip<Work>(result, merge_wide<R, 1>(cells, starts, widths));
            else if (vector.widest <= 2 * L) put_strip<Work>(result, merge_wide<R, 2>(cells, starts, widths));
            else put_strip<Work>(result, merge_wide<R, 0>(cells, starts, widths));
        }
    }
}

// Merges rows of `width` partial results into bins that all hold the last row of the first bin.
// Each bin is a head up to that row and a tail after it. A head is the next bin's head and a few
// rows more, and a tail likewise, so every row is read once however wide the bins are.
template <class R>
void merge_group(char* to, const char* from, ptrdiff_t width, const Extent* bins, ptrdiff_t count) {
    using Work = typename R::Work;
    const size_t row_bytes = width * sizeof(Work);
    for (size_t at = 0; at < row_bytes; at += sizeof(Slot<R>)) {
        auto row = [&](const char* rows, ptrdiff_t index) { return load_strip<Work>(rows + index * row_bytes + at); };
        auto write = [&](ptrdiff_t bin, Slot<R> merged) {
            char bytes[sizeof merged];
            put_strip<Work>(bytes, merged);
            memcpy(to + bin * row_bytes + at, bytes, row_bytes - at < sizeof bytes ? row_bytes - at : sizeof bytes);
        };
        Slot<R> head = R::neutral(), tail = head;
        for (ptrdiff_t bin = count - 1, next = bins->stop; bin >= 0; bin--) {
            while (next > bins[bin].start) head = merge<R>(head, row(from, --next));
            write(bin, head);
        }
        for (ptrdiff_t bin = 1, next = bins->stop; bin < count; bin++) {
            while (next < bins[bin].stop) tail = merge<R>(tail, row(from, next++));
            write(bin, merge<R>(row(to, bin), tail));
        }
    }
}

// Turns a strip of bins into slots that can be stored without divisors. Those of a mean have
// `widths`, and their `rows` are described by a divisor. A `kernel` other than 0 replaces a width.
template <class R>
void finish_strip(char* strip, ptrdiff_t count, const double* widths, double kernel, const Divisor* rows) {
    using Work = typename R::Work;
    using Total = First<Work>;
    constexpr int L = LANES<Work>;
    const Divisor divisor = *rows;
    for (ptrdiff_t first = 0; first < count; first += L, strip += sizeof(Slot<R>)) {
        Slot<R> merged = load_strip<Work>(strip);
        if (!widths) {
            put(strip, merged);
        } else if constexpr (R::CAN_DIVIDE) {
            Total narrowed[L];
            for (int i = 0; i < L; i++) narrowed[i] = Total(widths[first + i]);
            auto cells = load<Vector<Total>>(narrowed);
            // Not `kernel ? ... : ...`, which GCC 12 applies to the first lane alone.
            auto sizes = cells * Total(kernel == 0) + Total(kernel);
            put(strip, R::finish(merged, sizes * Total(divisor.size), cells * Total(divisor.cells)));
        }
    }
}

}  // namespace
