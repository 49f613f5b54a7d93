// The loops that move bins between slots and a user's array.
#pragma once
#include "reading.h"

namespace {

template <class Out, bool Adds, int N, class V>
INLINE void write(char* to, const V& values, int first_lane) {
    auto from = reinterpret_cast<const char*>(&values) + first_lane * sizeof(Out);
    if constexpr (Adds) put(to, load<Vector<Out, N>>(to) + load<Vector<Out, N>>(from));
    else memcpy(to, from, N * sizeof(Out));
}

// Writes finished bins to the target or, for a gradient, adds the slots to it as they are.
template <class R, bool Adds>
void store(const Target* destination, const char* slots, const Bins* source) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    constexpr int L = LANES<Work>, G = L < 4 ? L : 4;
    const Target target = *destination;
    const Bins bins = *source;
    auto finished = [&](ptrdiff_t bin) {
        auto slot = load<Slot<R>>(slots + bins.slots[bin]);
        if constexpr (R::DIVIDES && !Adds) return slot / Work(bins.divisors[bin]);
        else return slot;
    };

    ptrdiff_t bin = 0;
    if (target.lane_stride == sizeof(Out) && target.lanes == L) {
        for (; bin < bins.count; bin++)
            write<Out, Adds, L>(target.first + bin * target.bin_stride, narrow<Work, Out, L>(finished(bin)), 0);
    } else if (target.bin_stride == sizeof(Out)) {
        for (; bin + G <= bins.count; bin += G) {
            Slot<R> squares[G];
            UNROLL for (int i = 0; i < G; i++) squares[i] = finished(bin + i);
            transpose_squares<L, G>(squares);
            char* to = target.first + bin * sizeof(Out);
            UNROLL for (int lane = 0; lane < L; lane++) {
                if (lane == target.lanes) break;
                auto values = narrow<Work, Out, L>(squares[lane % G]);
                write<Out, Adds, G>(to + lane * target.lane_stride, values, lane / G * G);
            }
        }
    }
    for (; bin < bins.count; bin++) {
        auto values = narrow<Work, Out, L>(finished(bin));
        char* to = target.first + bin * target.bin_stride;
        for (int lane = 0; lane < target.lanes; lane++)
            write<Out, Adds, 1>(to + lane * target.lane_stride, values, lane);
    }
}

// Adds each bin's gradient, which the target holds, to the cell that won the bin.
template <class R>
void route(const Target* destination, const char* slots, const Bins* source) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    const Target target = *destination;
    const Bins bins = *source;
    for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
        const char* keys = slots + bins.slots[bin];
        const char* from = target.first + bin * target.bin_stride;
        for (ptrdiff_t lane = 0; lane < target.lanes; lane++) {
            char* to = target.gradient + R::index(load<Work>(keys + lane * sizeof(Work))) * sizeof(Out);
            put(to, load<Out>(to) + load<Out>(from + lane * target.lane_stride));
        }
    }
}

// Adds to each bin's slot the share of its gradient that falls to one cell.
template <class R>
void share(char* slots, const Target* destination, const Bins* source) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    constexpr int L = LANES<Work>;
    const Target target = *destination;
    const Bins bins = *source;
    for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
        const char* from = target.first + bin * target.bin_stride;
        Out lanes[L];
        UNROLL for (int i = 0; i < L; i++) lanes[i] = load<Out>(from + (i < target.lanes ? i * target.lane_stride : 0));
        auto gradient = convert<Out, Work, L>(load<Vector<Out, L>>(lanes));
        char* slot = slots + bins.slots[bin];
        put(slot, load<Slot<R>>(slot) + gradient / Work(bins.divisors[bin]));
    }
}

}  // namespace
