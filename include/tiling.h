// The loop that pools a row of narrow bins which lie end to end, as in halving a picture.
// Cells stay narrow and in registers, and go straight to the user's array.
#pragma once
#include "reading.h"
#include "writing.h"

namespace {

#if VECTOR_BYTES >= 32
constexpr ptrdiff_t TILING_PREFETCH = 4 << 10;

// Bytes have no permutes.
template <class R>
using Tiled = std::conditional_t<sizeof(typename R::Partial) == 1, int16_t, typename R::Partial>;

// An integer as wide as T.
template <class T>
using Lane = std::conditional_t<sizeof(T) == 2, int16_t, Index<T>>;

// Pools the bins within two vectors of each row. `orders[i]` picks cell i of each.
template <class R, bool NearEnd, class Order>
INLINE Vector<Tiled<R>> merge_tiles(const Rows& rows, const char* from, ptrdiff_t width, const Order* orders) {
    using T = Tiled<R>;
    constexpr ptrdiff_t BYTES = LANES<T> * sizeof(typename R::Cell);
    auto take = [&](ptrdiff_t offset) {
        if (offset % 64 == 0) prefetch_ahead(from + offset, rows.prefetch_offset);
        return read<R, T, NearEnd>(rows, NearEnd && offset >= rows.end - from ? from : from + offset);
    };
    auto low = take(0), high = take(BYTES);
    for (ptrdiff_t row = 1; row < rows.count; row++) {
        from += rows.stride;
        low = R::template merge<T>(low, take(0)), high = R::template merge<T>(high, take(BYTES));
    }
    auto merged = R::template merge<T>(permute(low, high, orders[0]), permute(low, high, orders[1]));
    for (ptrdiff_t i = 2; i < width; i++) merged = R::template merge<T>(merged, permute(low, high, orders[i]));
    return merged;
}

// Writes at least the first `count` results, and at most all lanes.
template <class R>
INLINE void write_tiles(char* to, Vector<Tiled<R>> merged, ptrdiff_t count, const Divisor* divisor) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    if constexpr (R::IDEMPOTENT && std::is_integral_v<Out>) {
        put(to, narrow<Tiled<R>, Out, LANES<Tiled<R>>>(merged));
    } else {
        widen_each<R>(merged, [&](int i, Slot<R> slot) {
            if (i && i * LANES<Work> >= count) return;
            if constexpr (R::CAN_DIVIDE) {
                if (divisor) slot = divide<R, Out>(slot, *divisor);
            }
            put(to + i * LANES<Work> * sizeof(Out), narrow<Work, Out, LANES<Work>>(slot));
        });
    }
}

// `source` has one layer.
template <class R>
void pool_tiling(char* to, const Rows* source, const Tiling* bins, const Divisor* rows_divisor) {
    using T = Tiled<R>;
    constexpr ptrdiff_t N = LANES<T>, CELL = sizeof(typename R::Cell), OUT = sizeof(typename R::Out);
    Rows rows = *source;
    const Tiling tiling = *bins;
    const Divisor own = rows_divisor ? *rows_divisor : Divisor{}, *divisor = rows_divisor ? &own : nullptr;
    auto order = convert<uint8_t, Lane<T>, N>(load<Vector<uint8_t, N>>(bins->order));
    decltype(prepare_order(order)) orders[MAX_TILING_WIDTH];
    UNROLL for (int i = 0; i < MAX_TILING_WIDTH; i++)
        orders[i] = prepare_order(order + Lane<T>(i * tiling.pixel_cells));

    const ptrdiff_t step = tiling.results * tiling.width * CELL;
    const ptrdiff_t spare = furthest(rows.count, rows.stride) + 2 * N * CELL;
    // Long rows would push the next ones out of the first cache. So prefetches run along these rows,
    // and turn to the next only near their end.
    const ptrdiff_t bytes = rows.width * CELL, along = bytes < TILING_PREFETCH ? bytes : TILING_PREFETCH;
    const ptrdiff_t to_next_rows = rows.prefetch_offset + along - bytes;
    const char *from = rows.first, *turn = from + (bytes - along);
    ptrdiff_t left = rows.width / tiling.width;
    for (; left >= N && rows.end - from >= spare; left -= tiling.results, to += tiling.results * OUT, from += step) {
        rows.prefetch_offset = from < turn ? along : to_next_rows;
        write_tiles<R>(to, merge_tiles<R, false>(rows, from, tiling.width, orders), tiling.results, divisor);
    }
    for (ptrdiff_t done = 0; done < left; done += tiling.results, advance(from, step)) {
        char last[N * OUT];
        write_tiles<R>(last, merge_tiles<R, true>(rows, from, tiling.width, orders), tiling.results, divisor);
        memcpy(to + done * OUT, last, (left - done < tiling.results ? left - done : tiling.results) * OUT);
    }
}
#endif

}  // namespace
