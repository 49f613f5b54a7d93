// What the Cython driver sees of the inner loops. docs/architecture.md has the glossary.
//
// A slot is one vector of partial results, and each of its lanes belongs to another plane.
// With more planes than lanes, each further vector of them has its slots a `pitch` further on.
// A strip is a plain array of partial results, one for each cell or bin along a row.
// Strides, pitches and the positions of slots are in bytes.
#pragma once
#include <cstddef>
#include <cstdint>

namespace sppool {

// How an argmax orders cells.
struct Ranking {
    bool negates;    // so that the smallest wins
    bool skips_nan;  // if not, a NaN wins
};

// `layers` x `count` rows of `width` adjacent cells, to be merged into one row.
struct Rows {
    const char* first;
    ptrdiff_t width, count, stride, layers, layer_stride;
    const char* origin;  // cell 0 of the array, from which an argmax counts
    const char* end;     // a vector may read past its row, but never past this
    ptrdiff_t prefetch_offset;  // how far on lie the cells worth prefetching
    bool side_by_side;  // the rows are many and long, so `fold` only prefetches a little further along each
    Ranking ranking;
    const char* gradient;  // unless null, an argmax prefetches the same cells of this, for `route`
};

// Planes to transpose. Their rows come in bands of the given heights; if null, of one.
struct Planes {
    ptrdiff_t count, stride;
    ptrdiff_t bytes;  // roughly how much of a plane these rows are
    const ptrdiff_t* heights;
    ptrdiff_t bands;
};

// Merges up to four slots into one. Unused sources are 0.
struct Step {
    uint32_t to, sources[4];
};

// So many steps in a row have so many sources. A count of 0 ends the list.
struct StepBatch {
    int32_t count, sources;
};

// A mean divides by `size`, which is more than the bin's `cells` only where padding counts.
struct Divisor {
    double size, inverse, cells;
};

// Finished bins: where they lie among the slots, and what to divide them by, if anything.
struct Bins {
    const uint32_t* slots;
    const Divisor* divisors;
    ptrdiff_t count;
};

// Where some bins of `lanes` planes lie in a result, or in its gradient. The by_axis engine swaps
// the roles: its lanes are bins along a row, and what it lists as Bins are whole strips.
struct Place {
    char* first;
    ptrdiff_t lanes, lane_stride, bin_stride;
    ptrdiff_t prefetch_offset;  // how far on the next bins will go
};

// Cells along one axis, from `start` up to `stop`.
struct Extent {
    int64_t start, stop;
};

// One vector's worth of ranges. If they are narrow and close together, permutes pick their cells
// from `pairs` pairs of vectors, from `first_cell` on. If not, `pairs` is 0.
struct RangeVector {
    int32_t first_cell, widest, pairs;
    bool tiles;  // all have 2 or 4 cells and lie end to end, so that fixed shuffles serve
};

// The cells of bins within a strip. The lists are padded with empty ranges to whole vectors.
struct Ranges {
    const int32_t *starts, *widths;
    const RangeVector* vectors;
    ptrdiff_t count;
};

// Bins of `width` pixels that lie end to end. Two vectors of cells give so many `results`, and
// `order` has the first cell of each.
struct Tiling {
    ptrdiff_t width, pixel_cells, results;
    uint8_t order[32];
};

struct Strips {
    char* first;
    ptrdiff_t count, pitch;
};

// One level of a box, along one axis. The taps of bin i are entries `starts[i]` up to `starts[i + 1]`.
struct Taps {
    const uint32_t* starts;
    const uint32_t* offsets;  // of slots
    const void* weights;      // null, or floats for float sums, or doubles
    const double* sizes;      // null, or the cells of each bin, by which a mean divides
    int32_t bins, uniform;    // how many taps every bin has, or 0
};

// No call of `fold` merges more rows than this, so that narrow integer sums cannot overflow.
constexpr ptrdiff_t MAX_FOLDED_ROWS = 128;

constexpr int MAX_TILING_WIDTH = 4;

// The pitch that makes `fold` write a strip, and not slots.
constexpr ptrdiff_t INTO_STRIP = 0;

using Fold = void(char* to, ptrdiff_t pitch, const Rows*, bool fresh);
using Gather = void(char* to, ptrdiff_t pitch, const Rows*, const Planes*);
using Store = void(const Place*, const char* slots, ptrdiff_t pitch, const Bins*);

// The loops for one dtype, reduction and instruction set. Their definitions describe them.
struct Loops {
    ptrdiff_t lanes, slot_bytes;
    ptrdiff_t folded_lanes;  // cells that `fold` reads at once
    ptrdiff_t tiled_lanes;   // and that `pool_tiling` does
    ptrdiff_t most_rows;     // that `fold` may merge at once
    bool paired;      // a partial result is two numbers, which a slot keeps in two vectors
    bool idempotent;  // merging a cell twice changes nothing
    bool divides;
    bool holds_nan;   // a cell may be NaN
    bool plain;       // a cell is a partial result as it is, so a row of cells is a strip
    int most_permutes;  // a RangeVector's `widest` times its `pairs`; past that, loads for each range are faster
    // Quick sums may overflow, and are accurate only for so many cells, added in a tree so deep.
    bool quick;
    double most_cells, most_depth;
    Ranking ranking;

    // reading.h and copying.h
    Fold *fold, *refold;  // of cells, and of strips
    Gather *gather, *regather;
    void (*pick)(char* to, const Rows*);
    void (*copy)(char* to, const Rows*, ptrdiff_t cell_stride, bool swapped);
    // merging.h
    void (*merge_columns)(char* to, const char* from, ptrdiff_t stride, const ptrdiff_t* widths,
                       ptrdiff_t count);
    void (*merge_pairs)(char* to, const char* a, const char* b, ptrdiff_t slots);
    void (*combine)(char* slots, ptrdiff_t pitch, ptrdiff_t vectors, const Step*, const StepBatch*);
    // sequences.h
    void (*merge_sequences)(char* to, ptrdiff_t pitch, const Rows*, const Extent*, ptrdiff_t count);
    void (*merge_lanes)(char* to, const char* from, ptrdiff_t count);
    double (*sequence_depth)(int64_t cells);
    // strips.h
    void (*separate)(const Strips* to, const char* from, ptrdiff_t pixels, ptrdiff_t pixel_cells);
    void (*merge_ranges)(const Strips* to, const Strips* from, const Ranges*);
    void (*merge_group)(char* to, const char* from, ptrdiff_t width, const Extent* bins, ptrdiff_t count);
    void (*finish_strip)(char* strip, ptrdiff_t count, const double* widths, double kernel, const Divisor*);
    // tiling.h; not for all dtypes, nor without permutes
    void (*pool_tiling)(char* to, const Rows*, const Tiling*, const Divisor*);
    // pixels.h; only for extremes whose partial results are of the result's type
    void (*pool_pixels)(char* to, const Rows*, const Extent* bins, ptrdiff_t count);
    // taps.h
    void (*merge_taps)(char* to, const char* region, const Taps* rows, const Taps* columns, bool fresh);
    void (*spread_taps)(char* region, const char* bins, const Taps* rows, const Taps* columns);
    // writing.h
    Store *store, *store_float32;
    // gradients.h
    void (*route)(char* gradient, const Place*, const char* slots, ptrdiff_t pitch, const Bins*);
    void (*apportion)(char* slots, const Place*, const Bins*);
    void (*uncombine)(char* slots, const Step*, ptrdiff_t count);
    Store* add;
    void (*round)(char* to, const char* from, ptrdiff_t count);
};

enum Variant {
    PRECISE,
    QUICK,        // narrower sums; null if there are none
    MIXED,        // for bins too large for those: narrow for a few rows, and then precise; or null
    TOTALS,       // precise sums of floats, stored undivided and at full width; null for others
    ARGMAX,       // for the gradient of an extreme, in arrays of under 2^31 cells
    WIDE_ARGMAX,  // the same in any array
    VARIANTS
};

// `kind` and `size` are those of a numpy dtype, and bfloat16 is of kind V. The result is
// null where a lower instruction set serves.
using FindLoops = const Loops*(const char* reduction, bool skips_nan, char kind, int size, Variant);
FindLoops find_baseline, find_avx2, find_avx512;

}  // namespace sppool
