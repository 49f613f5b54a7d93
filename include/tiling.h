// The loop that pools a row of narrow bins which lie end to end, as in halving a picture.
// Cells stay as narrow as they can, and go straight to the user's array.
#pragma once
#include "reading.h"
#include "writing.h"

namespace {

#if VECTOR_BYTES >= 32
// Keeps the first pixel of each bin. This is the same for all dtypes.
NOINLINE void keep_first_pixels(char* to, const char* from, ptrdiff_t bytes, const Tiling& tiling) {
    const __m128i order = load<__m128i>(tiling.order);
    const ptrdiff_t kept = tiling.kept_bytes, passed = kept * tiling.width;
    for (const char* stop = to + bytes; to < stop; to += kept, from += passed)
        put(to, _mm_shuffle_epi8(load<__m128i>(from), order));
}

template <class R, bool NearEnd>
INLINE Vector<typename R::Partial> merge_down(const Rows& rows, const char* from) {
    using Partial = typename R::Partial;
    prefetch_ahead(from, rows.prefetch_offset);
    auto merged = read<R, Partial, NearEnd>(rows, from);
    for (ptrdiff_t row = 1; row < rows.count; row++) {
        from += rows.stride;
        prefetch_ahead(from, rows.prefetch_offset);
        merged = R::template merge<Partial>(merged, read<R, Partial, NearEnd>(rows, from));
    }
    return merged;
}

// `rows` has one layer. `strip` has room for a row of cells, and `bins` for a row of bins.
template <class R>
void pool_tiling(char* to, const Rows* source, const Tiling* tiling, const Divisor* divisor, char* strip,
                 char* bins) {
    using Partial = typename R::Partial;
    using Work = typename R::Work;
    using Out = typename R::Out;
    constexpr ptrdiff_t N = LANES<Partial>, L = LANES<Work>, CELL = sizeof(typename R::Cell), SIZE = sizeof(Partial);
    const Rows rows = *source;
    const ptrdiff_t width = tiling->width, pixel = tiling->pixel_cells * SIZE, count = rows.width / width;
    const ptrdiff_t readable = (rows.end - rows.first - furthest(rows.count, rows.stride)) / CELL;

    ptrdiff_t at = 0;
    for (; at < rows.width && at + N <= readable; at += N)
        put(strip + at * SIZE, merge_down<R, false>(rows, rows.first + at * CELL));
    for (; at < rows.width; at += N) put(strip + at * SIZE, merge_down<R, true>(rows, rows.first + at * CELL));
    put(strip + at * SIZE, Vector<Partial>{});  // or what it held might overflow in unused lanes

    // Every pixel is merged with those after it, which costs less than picking the wanted ones first.
    for (char* cells = strip; cells < strip + rows.width * SIZE; cells += N * SIZE) {
        auto merged = load<Vector<Partial>>(cells);
        for (ptrdiff_t i = 1; i < width; i++)
            merged = R::template merge<Partial>(merged, load<Vector<Partial>>(cells + i * pixel));
        put(cells, merged);
    }
    keep_first_pixels(bins, strip, count * SIZE, *tiling);

    if constexpr (R::IDEMPOTENT && same<Partial, Out>) {
        memcpy(to, bins, count * SIZE);
    } else {
        const Divisor by = divisor ? *divisor : Divisor{};
        for (at = 0; at < count; at += L) {
            Slot<R> slot = R::widen(load<Vector<Partial, L>>(bins + at * SIZE));
            if constexpr (R::CAN_DIVIDE) {
                if (divisor) slot = divide<R, Out>(slot, by);
            }
            const auto values = narrow<Work, Out, L>(slot);
            if (at + L <= count) put(to + at * sizeof(Out), values);
            else put(strip, values), memcpy(to + at * sizeof(Out), strip, (count - at) * sizeof(Out));
        }
    }
}
#endif

}  // namespace
