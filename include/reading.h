// The loops that read a user's cells into slots.
#pragma once
#include "loops.h"
#include "reductions.h"

namespace {
using namespace sppool;

template <class R>
using Slot = Vector<typename R::Work>;

// Lanes past a row's end hold junk that nothing uses. Only the array's end needs care.
template <class R, class To, bool NearEnd>
INLINE Vector<To> read(const Rows& rows, const char* from) {
    constexpr ptrdiff_t BYTES = LANES<To> * sizeof(typename R::Cell);
    if (NearEnd && rows.end - from < BYTES) {
        char padded[BYTES] = {};
        memcpy(padded, from, rows.end - from);
        return R::template read<To>(padded, from - rows.origin);
    }
    return R::template read<To>(from, from - rows.origin);
}

INLINE ptrdiff_t reach(ptrdiff_t count, ptrdiff_t stride) {
    return stride > 0 ? (count - 1) * stride : 0;
}

template <class R, int VECTORS, bool NearEnd>
INLINE void fold_vectors(char* to, ptrdiff_t step, const Rows& rows, ptrdiff_t column, bool fresh) {
    using Partial = typename R::Partial;
    using Work = typename R::Work;
    constexpr ptrdiff_t CELL = sizeof(typename R::Cell), BYTES = LANES<Partial> * CELL;
    const char* first = rows.first + column * CELL;

    Vector<Partial> merged[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        if (v * BYTES % 64 == 0) prefetch(first, v * BYTES + rows.ahead);
        merged[v] = read<R, Partial, NearEnd>(rows, first + v * BYTES);
    }
    for (ptrdiff_t layer = 0, row = 1; layer < rows.layers; layer++, row = 0) {
        for (; row < rows.count; row++) {
            const char* from = first + layer * rows.layer_stride + row * rows.stride;
            UNROLL for (int v = 0; v < VECTORS; v++) {
                if (v * BYTES % 64 == 0) prefetch(from, v * BYTES + rows.ahead);
                auto next = read<R, Partial, NearEnd>(rows, from + v * BYTES);
                merged[v] = R::template merge<Partial>(merged[v], next);
            }
        }
    }

    constexpr int L = LANES<Work>, SLOTS = LANES<Partial> / L;
    to += column / L * step;
    UNROLL for (int v = 0; v < VECTORS; v++) {
        Vector<Partial> partial = merged[v];
        UNROLL for (int s = 0; s < SLOTS; s++, to += step) {
            if (s && column + (v * SLOTS + s) * L >= rows.run) return;
            auto part = reinterpret_cast<const Partial*>(&partial) + s * L;
            Slot<R> slot = convert<Partial, Work, L>(load<Vector<Partial, L>>(part));
            put(to, fresh ? slot : R::template merge<Work>(load<Slot<R>>(to), slot));
        }
    }
}

// Merges rows cell by cell, with lanes along the row, into slots `step` apart.
// Unless `fresh`, what the slots hold is merged in too.
template <class R>
void fold(char* to, ptrdiff_t step, const Rows* source, bool fresh) {
    const Rows rows = *source;
    constexpr ptrdiff_t N = LANES<typename R::Partial>, CELL = sizeof(typename R::Cell);
    ptrdiff_t vectors = (rows.run + N - 1) / N, column = 0;
    ptrdiff_t last_row = reach(rows.count, rows.stride) + reach(rows.layers, rows.layer_stride);
    bool near_end = last_row + vectors * N * CELL > rows.end - rows.first;

    for (vectors -= near_end; vectors >= 4; vectors -= 4, column += 4 * N)
        fold_vectors<R, 4, false>(to, step, rows, column, fresh);
    if (vectors == 3) fold_vectors<R, 3, false>(to, step, rows, column, fresh);
    if (vectors == 2) fold_vectors<R, 2, false>(to, step, rows, column, fresh);
    if (vectors == 1) fold_vectors<R, 1, false>(to, step, rows, column, fresh);
    if (near_end) fold_vectors<R, 1, true>(to, step, rows, column + vectors * N, fresh);
}

// Merges the rows of one layer in each of `lanes` planes, and transposes: a slot for each column.
// Writes whole squares, so up to a vector's width of slots past the run.
template <class R>
void gather(char* to, const Rows* source, ptrdiff_t lanes, ptrdiff_t lane_stride) {
    using Work = typename R::Work;
    const Rows rows = *source;
    constexpr ptrdiff_t L = LANES<Work>, BYTES = L * sizeof(typename R::Cell);
    ptrdiff_t planes[L];
    UNROLL for (int i = 0; i < L; i++) planes[i] = i < lanes ? i * lane_stride : 0;
    ptrdiff_t extent = reach(rows.count, rows.stride) + reach(lanes, lane_stride) + BYTES;

    for (ptrdiff_t column = 0; column < rows.run; column += L) {
        const char* first = rows.first + column * sizeof(typename R::Cell);
        Slot<R> square[L];
        if (extent <= rows.end - first) {
            UNROLL for (int i = 0; i < L; i++) {
                prefetch(first + planes[i], rows.ahead);
                square[i] = read<R, Work, false>(rows, first + planes[i]);
            }
            for (ptrdiff_t row = 1; row < rows.count; row++) {
                UNROLL for (int i = 0; i < L; i++) {
                    const char* from = first + row * rows.stride + planes[i];
                    prefetch(from, rows.ahead);
                    square[i] = R::template merge<Work>(square[i], read<R, Work, false>(rows, from));
                }
            }
        } else {
            Slot<R> merged[L];
            for (int i = 0; i < L; i++) {
                merged[i] = read<R, Work, true>(rows, first + planes[i]);
                for (ptrdiff_t row = 1; row < rows.count; row++) {
                    auto next = read<R, Work, true>(rows, first + row * rows.stride + planes[i]);
                    merged[i] = R::template merge<Work>(merged[i], next);
                }
            }
            UNROLL for (int i = 0; i < L; i++) square[i] = merged[i];
        }
        transpose<L>(square);
        UNROLL for (int i = 0; i < L; i++) put(to + (column + i) * sizeof(Slot<R>), square[i]);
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
