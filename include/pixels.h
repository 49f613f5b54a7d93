// The loop that finds the extremes of channels-last bins in registers, and writes them to a user's array.
#pragma once
#include "reading.h"

namespace {

template <class R, int VECTORS, bool Prefetches>
INLINE void pool_channels(char* to, const Rows& pixels, const char* row, ptrdiff_t count, const char*& wanted) {
    using Partial = typename R::Partial;
    constexpr ptrdiff_t BYTES = sizeof(Vector<Partial>);
    auto take = [&](const char* pixel, int v) {
        if (Prefetches && v * BYTES % 64 == 0) prefetch(wanted), advance(wanted, 64);
        return read<R, Partial, false>(pixels, pixel + v * BYTES);
    };
    Vector<Partial> merged[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) merged[v] = take(row, v);
    for (ptrdiff_t layer = 0, i = 1; layer < pixels.layers; layer++, i = 0) {
        for (; i < count; i++) {
            const char* pixel = row + layer * pixels.layer_stride + i * pixels.stride;
            UNROLL for (int v = 0; v < VECTORS; v++) merged[v] = R::template merge<Partial>(merged[v], take(pixel, v));
        }
    }
    UNROLL for (int v = 0; v < VECTORS; v++) put(to + v * BYTES, merged[v]);
}

template <class R, bool Prefetches>
INLINE void pool_row_of_pixels(char* to, const Rows pixels, const Extent* bins, ptrdiff_t count) {
    constexpr ptrdiff_t BYTES = sizeof(Vector<typename R::Partial>);
    const ptrdiff_t bytes = pixels.width * sizeof(typename R::Cell);
    const char* wanted = pixels.first;
    advance(wanted, pixels.prefetch_offset);
    for (; count; count--, bins++, to += bytes) {
        const char* first = pixels.first + bins->start * pixels.stride;
        const ptrdiff_t width = bins->stop - bins->start;
        ptrdiff_t at = 0;
        for (; at + 8 * BYTES <= bytes; at += 8 * BYTES)
            pool_channels<R, 8, Prefetches>(to + at, pixels, first + at, width, wanted);
        for (; at + 3 * BYTES <= bytes; at += 3 * BYTES)
            pool_channels<R, 3, Prefetches>(to + at, pixels, first + at, width, wanted);
        for (; at < bytes; at += BYTES) {
            if (at + BYTES > bytes) at = bytes - BYTES;
            pool_channels<R, 1, Prefetches>(to + at, pixels, first + at, width, wanted);
        }
    }
}

// Pools a row of bins. As for `fold`, each pixel is a row of `pixels`, and a bin is an extent of those
// in every layer. A pixel fills at least one vector, and its last vector overlaps the one before,
// so nothing past it is read or written.
template <class R>
void pool_pixels(char* to, const Rows* pixels, const Extent* bins, ptrdiff_t count) {
    if (pixels->prefetch_offset) pool_row_of_pixels<R, true>(to, *pixels, bins, count);
    else pool_row_of_pixels<R, false>(to, *pixels, bins, count);
}

}  // namespace
