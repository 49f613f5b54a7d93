// The loops that read a user's cells into slots.
#pragma once
#include "reductions.h"

namespace {

constexpr ptrdiff_t NEAR_PREFETCH = 512;

// Kept out of line, since hundreds of loops would each have a copy.
COLD void copy_and_pad(char* to, ptrdiff_t bytes, const char* from, const char* end) {
    memset(to, 0, bytes);
    memcpy(to, from, end - from);
}

// Lanes past a row's end hold junk that nothing uses. Only the array's end needs care.
template <class R, class To, bool NearEnd>
INLINE Vector<To> read(const Rows& rows, const char* from) {
    constexpr ptrdiff_t BYTES = LANES<To> * sizeof(typename R::Cell);
    if (NearEnd && rows.end - from < BYTES) {
        char padded[BYTES];
        copy_and_pad(padded, BYTES, from, rows.end);
        return R::template read<To>(padded, {from - rows.origin, rows.ranking, rows.gradient});
    }
    return R::template read<To>(from, {from - rows.origin, rows.ranking, rows.gradient});
}

INLINE ptrdiff_t furthest(ptrdiff_t count, ptrdiff_t stride) {
    return stride > 0 ? (count - 1) * stride : 0;
}

// Prefetches a little with each load: bursts would stall. Memory is fastest in order, so where
// the loads cover nearly all of it, `next` runs straight on, whatever their own order.
struct Prefetcher {
    const char* next;
    ptrdiff_t pace, ahead;
    bool straight;

    // `loads` loads will span `bytes`. If that is sparse, those of a row lie `stride` apart.
    INLINE Prefetcher(const char* first, ptrdiff_t ahead, ptrdiff_t bytes, ptrdiff_t loads, ptrdiff_t stride)
        : next(first), ahead(ahead), straight(bytes > 0 && bytes <= 72 * loads) {
        advance(next, ahead);
        pace = straight ? ptrdiff_t(float(bytes) / float(loads) + 0.99f) : stride;
    }

    INLINE void start_row(const char* row) {
        if (straight) return;
        next = row;
        advance(next, ahead);
    }

    INLINE void fetch() {
        prefetch(next);
        advance(next, pace);
    }
};

// Calls take(i, slot i) for each of the slots that a vector of narrow partial results fills.
template <class R, int I = 0, class Take>
INLINE void widen_each(Vector<typename R::Partial> partial, Take take) {
    using Partial = typename R::Partial;
    constexpr int L = LANES<typename R::Work>;
    take(I, R::widen(some_lanes<Partial, I * L>(partial, std::make_integer_sequence<int, L>())));
    if constexpr ((I + 1) * L < LANES<Partial>) widen_each<R, I + 1>(partial, take);
}

template <class R, int VECTORS, bool NearEnd>
INLINE void fold_vectors(char* to, ptrdiff_t pitch, const Rows& rows, ptrdiff_t column, bool fresh,
                         Prefetcher& prefetcher) {
    using Partial = typename R::Partial;
    using Work = typename R::Work;
    constexpr ptrdiff_t CELL = sizeof(typename R::Cell), BYTES = LANES<Partial> * CELL;
    const char* first = rows.first + column * CELL;

    Vector<Partial> merged[VECTORS];
    prefetcher.start_row(first);
    UNROLL for (int v = 0; v < VECTORS; v++) {
        if (v * BYTES % 64 == 0) prefetcher.fetch();
        merged[v] = read<R, Partial, NearEnd>(rows, first + v * BYTES);
    }
    for (ptrdiff_t layer = 0, row = 1; layer < rows.layers; layer++, row = 0) {
        for (; row < rows.count; row++) {
            const char* from = first + layer * rows.layer_stride + row * rows.stride;
            prefetcher.start_row(from);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                if (v * BYTES % 64 == 0) prefetcher.fetch();
                auto next = read<R, Partial, NearEnd>(rows, from + v * BYTES);
                merged[v] = R::template merge<Partial>(merged[v], next);
            }
        }
    }

    constexpr int L = LANES<Work>, SLOTS = LANES<Partial> / L;
    const bool to_strip = std::is_class_v<Work> && pitch == INTO_STRIP;
    if (pitch == INTO_STRIP) pitch = sizeof(Slot<R>);
    to += column / L * pitch;
    UNROLL for (int v = 0; v < VECTORS; v++) {
        widen_each<R>(merged[v], [&](int s, Slot<R> slot) {
            if (s && column + (v * SLOTS + s) * L >= rows.width) return;
            if (!fresh) slot = R::template merge<Work>(to_strip ? load_strip<Work>(to) : load<Slot<R>>(to), slot);
            if (to_strip) put_strip<Work>(to, slot);
            else put(to, slot);
            to += pitch;
        });
    }
}

// Merges rows cell by cell, with lanes along the row, into slots a `pitch` apart or, if that
// is INTO_STRIP, into a strip. Unless `fresh`, what is there already is merged in too.
template <class R>
void fold(char* to, ptrdiff_t pitch, const Rows* source, bool fresh) {
    const Rows rows = *source;
    constexpr ptrdiff_t N = LANES<typename R::Partial>, CELL = sizeof(typename R::Cell);
    ptrdiff_t vectors = (rows.width + N - 1) / N, column = 0;
    ptrdiff_t last_row = furthest(rows.count, rows.stride) + furthest(rows.layers, rows.layer_stride);
    bool near_end = last_row + vectors * N * CELL > rows.end - rows.first;

    ptrdiff_t fetches = vectors / 4 * ((4 * N * CELL + 63) / 64) + (vectors % 4 * N * CELL + 63) / 64;
    ptrdiff_t ahead = rows.side_by_side ? NEAR_PREFETCH : rows.prefetch_offset;
    Prefetcher prefetcher(rows.first, ahead, rows.layers == 1 && !rows.side_by_side ? rows.stride : 0, fetches, 64);

    for (vectors -= near_end; vectors >= 4; vectors -= 4, column += 4 * N)
        fold_vectors<R, 4, false>(to, pitch, rows, column, fresh, prefetcher);
    if (vectors & 2) fold_vectors<R, 2, false>(to, pitch, rows, column, fresh, prefetcher);
    if (vectors & 1) fold_vectors<R, 1, false>(to, pitch, rows, column + (vectors - 1) * N, fresh, prefetcher);
    if (near_end) fold_vectors<R, 1, true>(to, pitch, rows, column + vectors * N, fresh, prefetcher);
}

// Merges rows into a vector, for each of a full vector's width of planes.
template <class R, bool Prefetches>
INLINE void read_square(Slot<R>* square, const Rows& rows, ptrdiff_t plane_stride, Prefetcher& prefetcher) {
    using Work = typename R::Work;
    const char* from = rows.first;
    if (Prefetches) prefetcher.start_row(from);
    UNROLL for (int i = 0; i < LANES<Work>; i++, advance(from, plane_stride)) {
        if (Prefetches) prefetcher.fetch();
        square[i] = read<R, Work, false>(rows, from);
    }
    for (ptrdiff_t layer = 0, row = 1; layer < rows.layers; layer++, row = 0) {
        for (; row < rows.count; row++) {
            from = rows.first + layer * rows.layer_stride + row * rows.stride;
            if (Prefetches) prefetcher.start_row(from);
            UNROLL for (int i = 0; i < LANES<Work>; i++, advance(from, plane_stride)) {
                if (Prefetches) prefetcher.fetch();
                square[i] = R::template merge<Work>(square[i], read<R, Work, false>(rows, from));
            }
        }
    }
}

// The same for fewer planes, or at the array's end.
template <class R>
NOINLINE void read_partial_square(Slot<R>* square, const Rows& whole, const char* first, ptrdiff_t count,
                                  ptrdiff_t plane_stride, ptrdiff_t planes) {
    using Work = typename R::Work;
    const Rows rows = whole;
    for (ptrdiff_t i = 0; i < planes; i++, advance(first, plane_stride)) {
        Slot<R> merged = read<R, Work, true>(rows, first);
        for (ptrdiff_t layer = 0, row = 1; layer < rows.layers; layer++, row = 0) {
            for (; row < count; row++) {
                const char* from = first + layer * rows.layer_stride + row * rows.stride;
                merged = R::template merge<Work>(merged, read<R, Work, true>(rows, from));
            }
        }
        square[i] = merged;
    }
}

// Merges the rows of each band, through all layers, and transposes: a slot for each column of
// a band. It may write up to three slots past the last.
template <class R>
void gather(char* slots, ptrdiff_t pitch, const Rows* source, const Planes* layout) {
    constexpr ptrdiff_t L = LANES<typename R::Work>, CELL = sizeof(typename R::Cell);
    Rows rows = *source;
    const Planes planes = *layout;
    const ptrdiff_t loads = rows.count * rows.layers * ((rows.width + L - 1) / L);
    const ptrdiff_t extent = furthest(rows.layers, rows.layer_stride) + (L - 1) * planes.stride + L * CELL;
    Slot<R> partial[L];
    if (planes.count % L) memset(partial, 0, sizeof partial);

    for (ptrdiff_t plane = 0; plane < planes.count; plane += L, slots += pitch) {
        char* to = slots;
        const char* band_start = source->first + plane * planes.stride;
        ptrdiff_t lanes = planes.count - plane < L ? planes.count - plane : L;
        Prefetcher prefetcher(band_start, rows.prefetch_offset, planes.bytes, loads, planes.stride);
        for (ptrdiff_t band = 0; band < planes.bands; band++) {
            rows.count = planes.heights ? planes.heights[band] : 1;
            for (ptrdiff_t column = 0; column < rows.width; column += L) {
                rows.first = band_start + column * CELL;
                Slot<R> square[L];
                if (lanes < L || extent + furthest(rows.count, rows.stride) > rows.end - rows.first) {
                    read_partial_square<R>(partial, *source, rows.first, rows.count, planes.stride, lanes);
                    UNROLL for (int i = 0; i < L; i++) square[i] = partial[i];
                } else if (rows.prefetch_offset) {
                    read_square<R, true>(square, rows, planes.stride, prefetcher);
                } else {
                    read_square<R, false>(square, rows, planes.stride, prefetcher);
                }
                transpose<L>(square, rows.width - column,
                             [&](int i, Slot<R> slot) { put(to + (column + i) * sizeof slot, slot); });
            }
            advance(band_start, rows.count * rows.stride);
            to += rows.width * sizeof(Slot<R>);
        }
    }
}

// A slot for each row, from its first cells: channels-last input needs no transpose.
template <class R>
void pick(char* to, const Rows* source) {
    const Rows rows = *source;
    for (ptrdiff_t i = 0; i < rows.count; i++)
        put(to + i * sizeof(Slot<R>), read<R, typename R::Work, true>(rows, rows.first + i * rows.stride));
}

}  // namespace
