// The loops that hand the gradients of bins to cells.
#pragma once
#include "merging.h"
#include "writing.h"

namespace {

// Adds each bin's gradient, which the place holds, to the cell that won the bin.
template <class R>
void route(char* gradient, const Place* destination, const char* slots, ptrdiff_t pitch, const Bins* source) {
    using Out = typename R::Out;
    constexpr int L = LANES<typename R::Work>;
    const Bins bins = *source;
    for (Place place = *destination; place.lanes > 0; place.lanes -= L) {
        for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
            const char* keys = slots + bins.slots[bin];
            const char* from = place.first + bin * place.bin_stride;
            UNROLL for (int lane = 0; lane < L; lane++, advance(from, place.lane_stride)) {
                if (lane == place.lanes) break;
                ptrdiff_t cell = R::winner(keys, lane);
                if (cell >= 0) reinterpret_cast<Out*>(gradient)[cell] += load<Out>(from);
            }
        }
        advance(place.first, L * place.lane_stride);
        advance(slots, pitch);
    }
}

// Adds to each bin's slot the part of its gradient that falls to one of its cells.
template <class R>
void apportion(char* slots, const Place* destination, const Bins* source) {
    using Work = typename R::Work;
    using Out = typename R::Out;
    constexpr int L = LANES<Work>;
    const Place place = *destination;
    const Bins bins = *source;
    for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
        const char* from = place.first + bin * place.bin_stride;
        Out lanes[L];
        UNROLL for (int i = 0; i < L; i++) lanes[i] = load<Out>(from + (i < place.lanes ? i * place.lane_stride : 0));
        auto gradient = read_as<Out, Work, L>(reinterpret_cast<const char*>(lanes));
        if (bins.divisors) gradient = divide<R, Out>(gradient, bins.divisors[bin]);
        char* slot = slots + bins.slots[bin];
        put(slot, load<Slot<R>>(slot) + gradient);
    }
}

// Runs the steps of a sum backwards: each hands its gradient to its sources.
template <class R>
void uncombine(char* slots, const Step* steps, ptrdiff_t count) {
    while (count--) {
        const Step step = steps[count];
        auto gradient = load<Slot<R>>(slots + step.to);
        for (uint32_t source : step.sources) {
            if (source) put(slots + source, merge<R>(gradient, slots + source));
        }
    }
}

// Rounds a float32 gradient to 16 bits.
template <class Out>
void round_gradient(char* to, const char* from, ptrdiff_t count) {
    constexpr int L = LANES<float>;
    ptrdiff_t i = 0;
    for (; i + L <= count; i += L) put(to + i * sizeof(Out), narrow<float, Out, L>(load<Vector<float>>(from + i * sizeof(float))));
    for (; i < count; i++) put(to + i * sizeof(Out), narrow<float, Out, 1>(load<float>(from + i * sizeof(float))));
}

}  // namespace
