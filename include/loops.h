// What the Cython driver sees of the inner loops.
//
// A slot is one vector of partial results, and each of its lanes belongs to another plane.
// With more planes than lanes, each further vector of them has its slots `step` further on.
// Strides and slot positions are in bytes.
#pragma once
#include <cstddef>
#include <cstdint>

namespace sppool {

// `layers` x `count` rows of `run` adjacent cells, to be merged into one row.
struct Rows {
    const char* first;
    ptrdiff_t run, count, stride, layers, layer_stride;
    const char* origin;  // cell 0 of the array, from which an argmax counts
    const char* end;     // a vector may read past its row, but never past this
    ptrdiff_t ahead;     // how far on lie the cells worth prefetching
};

// Planes to transpose. Their rows come in bands of the given heights; if null, of one.
struct Planes {
    ptrdiff_t count, stride;
    ptrdiff_t span;  // the bytes of a plane that are, roughly, these rows
    const ptrdiff_t* heights;
    ptrdiff_t bands;
};

// Merges four slots into one.
struct Step {
    uint32_t to, sources[4];
};

struct Divisor {
    double cells, inverse;
};

// Finished bins: where they lie among the slots, and what a mean divides them by.
struct Bins {
    const uint32_t* slots;
    const Divisor* divisors;
    ptrdiff_t count;
};

// The place of some bins of `lanes` planes in a user's array.
struct Target {
    char* first;
    ptrdiff_t lanes, lane_stride, bin_stride;
    ptrdiff_t ahead;  // how far on the next bins will go
    char* gradient;  // cell 0 of the gradient that an argmax adds to
};

// No call of `fold` merges more rows than this, so that narrow integer sums cannot overflow.
constexpr ptrdiff_t MAX_FOLDED_ROWS = 128;

// The loops for one element type, reduction and instruction set. Their definitions describe them.
struct Loops {
    ptrdiff_t lanes, slot_bytes;
    bool paired;  // a slot is two vectors, so its lanes do not lie end to end
    void (*fold)(char* to, ptrdiff_t step, const Rows*, bool fresh);
    void (*gather)(char* to, ptrdiff_t step, const Rows*, const Planes*);
    void (*gather_folded)(char* to, ptrdiff_t step, const Rows*, const Planes*);
    void (*copy)(char* to, const Rows*, ptrdiff_t cell_stride, bool swapped);
    void (*pick)(char* to, const Rows*);
    void (*merge_runs)(char* to, const char* from, ptrdiff_t stride, const ptrdiff_t* widths,
                       ptrdiff_t count);
    void (*merge_pairs)(char* to, const char* from, ptrdiff_t distance, ptrdiff_t count);
    void (*combine)(char* slots, ptrdiff_t step, ptrdiff_t vectors, const Step*, ptrdiff_t count);
    void (*store)(const Target*, const char* slots, ptrdiff_t step, const Bins*);
    // Only for the gradient of a mean.
    void (*share)(char* slots, const Target*, const Bins*);
    void (*uncombine)(char* slots, const Step*, ptrdiff_t count);
    void (*add)(const Target*, const char* slots, ptrdiff_t step, const Bins*);
};

enum Reduction { MAX, MEAN, ARGMAX, ARGMAX_64 };

// `kind` and `size` are those of a numpy dtype.
using FindLoops = const Loops*(Reduction, char kind, int size);
FindLoops find_baseline, find_avx2, find_avx512;

}  // namespace sppool
