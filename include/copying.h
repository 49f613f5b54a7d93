// The loop that turns cells which no vector can load, being apart or byte-swapped, into plain ones.
#pragma once
#include "loops.h"
#include "vectors.h"

namespace {

template <int SIZE>
INLINE void copy_cells(char* __restrict to, const char* from, ptrdiff_t count, ptrdiff_t stride) {
    for (ptrdiff_t i = 0; i < count; i++) memcpy(to + i * SIZE, from + i * stride, SIZE);
}

template <int SIZE>
INLINE void swap_bytes(char* __restrict to, const char* from, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        UNROLL for (int byte = 0; byte < SIZE; byte++) to[i * SIZE + byte] = from[i * SIZE + SIZE - 1 - byte];
    }
}

template <int SIZE>
void copy(char* to, const sppool::Rows* source, ptrdiff_t stride, bool swapped) {
    sppool::Rows rows = *source;
    if (rows.stride == rows.width * stride) rows.width *= rows.count, rows.count = 1;
    for (ptrdiff_t layer = 0; layer < rows.layers; layer++) {
        for (ptrdiff_t row = 0; row < rows.count; row++, to += rows.width * SIZE) {
            const char* from = rows.first + layer * rows.layer_stride + row * rows.stride;
            // The compiler vectorises each of these but the last two, as it knows their strides.
            if (swapped && stride == SIZE) swap_bytes<SIZE>(to, from, rows.width);
            else if (!swapped && stride == -SIZE) copy_cells<SIZE>(to, from, rows.width, -SIZE);
            else if (!swapped) copy_cells<SIZE>(to, from, rows.width, stride);
            else for (ptrdiff_t i = 0; i < rows.width; i++) swap_bytes<SIZE>(to + i * SIZE, from + i * stride, 1);
        }
    }
}

}  // namespace
