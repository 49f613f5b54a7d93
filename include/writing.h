// The loops that move bins between slots and a user's array.
#pragma once
#include "reading.h"

namespace {

// Multiplying is faster, and its extra rounding vanishes if the result is narrower than the sum.
template <class R>
INLINE Slot<R> divide(Slot<R> sum, const Divisor& divisor) {
    if constexpr (sizeof(typename R::Out) < sizeof(typename R::Work)) return sum * divisor.inverse;
    else return sum / typename R::Work(divisor.cells);
}

template <class Out, bool Adds, int N, class V>
INLINE void write(char* to, ptrdiff_t ahead, const V& values, int first_lane) {
    prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(to) + ahead));
    auto from = reinterpret_cast<const char*>(&values) + first_lane * sizeof(Out);
    if constexpr (Adds) add_to<Out, N>(to, from);
    else memcpy(to, from, N * sizeof(Out));
}

// Writes finished bins to the target or, for a gradient, adds the slots to it as they are.
template <class R, bool Adds>
INLINE void store_vector(const Target& target, const char* slots, const Bins& bins) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    constexpr int L = LANES<Work>, G = L < 4 ? L : 4;
    auto finished = [&](ptrdiff_t bin) {
        auto slot = load<Slot<R>>(slots + bins.slots[bin]);
        if constexpr (R::DIVIDES && !Adds) return divide<R>(slot, bins.divisors[bin]);
        else return slot;
    };

    ptrdiff_t bin = 0;
    if (target.lane_stride == sizeof(Out) && target.lanes >= L) {
        for (; bin < bins.count; bin++)
            write<Out, Adds, L>(target.first + bin * target.bin_stride, target.ahead, narrow<Work, Out, L>(finished(bin)), 0);
    } else if (target.bin_stride == sizeof(Out)) {
        for (; L > G && target.lanes >= L && bin + L <= bins.count; bin += L) {
            Slot<R> square[L];
            UNROLL for (int i = 0; i < L; i++) square[i] = finished(bin + i);
            char* to = target.first + bin * sizeof(Out);
            transpose<L>(square, L, [&](int, Slot<R> values) {
                write<Out, Adds, L>(to, target.ahead, narrow<Work, Out, L>(values), 0);
                advance(to, target.lane_stride);
            });
        }
        for (; bin + G <= bins.count; bin += G) {
            Slot<R> squares[G];
            UNROLL for (int i = 0; i < G; i++) squares[i] = finished(bin + i);
            transpose_squares<L, G>(squares);
            char* to = target.first + bin * sizeof(Out);
            UNROLL for (int lane = 0; lane < L; lane++, advance(to, target.lane_stride)) {
                if (lane == target.lanes) break;
                write<Out, Adds, G>(to, target.ahead, narrow<Work, Out, L>(squares[lane % G]), lane / G * G);
            }
        }
    }
    for (; bin < bins.count; bin++) {
        auto values = narrow<Work, Out, L>(finished(bin));
        char* to = target.first + bin * target.bin_stride;
        UNROLL for (int lane = 0; lane < L; lane++, advance(to, target.lane_stride)) {
            if (lane == target.lanes) break;
            write<Out, Adds, 1>(to, target.ahead, values, lane);
        }
    }
}

// Adds each bin's gradient, which the target holds, to the cell that won the bin.
template <class R>
INLINE void route_vector(const Target& target, const char* slots, const Bins& bins) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
        const char* keys = slots + bins.slots[bin];
        const char* from = target.first + bin * target.bin_stride;
        UNROLL for (int lane = 0; lane < LANES<Work>; lane++, advance(from, target.lane_stride)) {
            if (lane == target.lanes) break;
            add_to<Out, 1>(target.gradient + R::index(keys, lane) * sizeof(Out), from);
        }
    }
}

template <class R, bool Adds>
void store(const Target* destination, const char* slots, ptrdiff_t step, const Bins* source) {
    constexpr int L = LANES<typename R::Work>;
    const Bins bins = *source;
    for (Target target = *destination; target.lanes > 0; target.lanes -= L) {
        if constexpr (R::ROUTES) route_vector<R>(target, slots, bins);
        else store_vector<R, Adds>(target, slots, bins);
        advance(target.first, L * target.lane_stride);
        advance(slots, step);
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
        auto gradient = read_as<Out, Work, L>(reinterpret_cast<const char*>(lanes));
        char* slot = slots + bins.slots[bin];
        put(slot, load<Slot<R>>(slot) + divide<R>(gradient, bins.divisors[bin]));
    }
}

}  // namespace
