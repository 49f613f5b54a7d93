// The loops that write bins from slots to a user's array.
#pragma once
#include "reductions.h"

namespace {

template <class R, class Out>
INLINE Vector<First<typename R::Work>> divide(Slot<R> sum, const Divisor& divisor) {
    using Sum = First<typename R::Work>;
    // Multiplying is faster, and its extra rounding vanishes if the result is narrower than the sum.
    if constexpr (same<Sum, typename R::Work> && sizeof(Out) < sizeof(Sum)) return sum * divisor.inverse;
    else return R::finish(sum, Sum(divisor.size), Sum(divisor.cells));
}

// Writes finished bins as Out or, for a gradient, adds them to what is there.
template <class R, class Out, bool ADDS>
struct Writer {
    using Value = First<typename R::Work>;
    using Values = Vector<Value>;
    static constexpr int L = LANES<Value>, G = L < 4 ? L : 4;

    Target target;
    const char* slots;
    const Bins bins;

    INLINE Values finished(ptrdiff_t bin) const {
        const char* slot = slots + bins.slots[bin];
        if constexpr (R::DIVIDES && !ADDS) {
            if (bins.divisors) return divide<R, Out>(load<Slot<R>>(slot), bins.divisors[bin]);
        }
        return load<Values>(slot);
    }

    template <int N, class V>
    INLINE void write(char* to, const V& values, int first_lane) const {
        prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(to) + target.ahead));
        auto from = reinterpret_cast<const char*>(&values) + first_lane * sizeof(Out);
        if constexpr (ADDS) put(to, load<Vector<Out, N>>(to) + load<Vector<Out, N>>(from));
        else memcpy(to, from, N * sizeof(Out));
    }

    INLINE void write_vector(char* to, Values values) const { write<L>(to, narrow<Value, Out, L>(values), 0); }

    // The bins of all lanes are one run of memory.
    template <int COUNT>
    INLINE void write_interleaved() const {
        Values values[COUNT];
        UNROLL for (int i = 0; i < COUNT; i++) values[i] = finished(i);
        rearrange<Interleaved, L, COUNT>(values, [&](int i, Values mixed) {
            write_vector(target.first + i * L * sizeof(Out), mixed);
        });
    }

    // The bins of each lane are adjacent. Returns how many were written.
    INLINE ptrdiff_t write_transposed() const {
        if (L > 2 && target.lanes >= L && target.lane_stride == bins.count * target.bin_stride) {
            if (bins.count == 2) return write_interleaved<2>(), 2;
            if (bins.count == 3) return write_interleaved<3>(), 3;
            if (bins.count == 4) return write_interleaved<4>(), 4;
        }
        ptrdiff_t bin = 0;
        for (; L > G && target.lanes >= L && bin + L <= bins.count; bin += L) {
            Values square[L];
            UNROLL for (int i = 0; i < L; i++) square[i] = finished(bin + i);
            char* to = target.first + bin * sizeof(Out);
            transpose<L>(square, L, [&](int, Values values) {
                write_vector(to, values);
                advance(to, target.lane_stride);
            });
        }
        for (; bin + G <= bins.count; bin += G) {
            Values squares[G];
            UNROLL for (int i = 0; i < G; i++) squares[i] = finished(bin + i);
            transpose_squares<L, G>(squares);
            char* to = target.first + bin * sizeof(Out);
            UNROLL for (int lane = 0; lane < L; lane++, advance(to, target.lane_stride)) {
                if (lane == target.lanes) break;
                write<G>(to, narrow<Value, Out, L>(squares[lane % G]), lane / G * G);
            }
        }
        return bin;
    }

    INLINE void write_lanes(ptrdiff_t bin) const {
        auto values = narrow<Value, Out, L>(finished(bin));
        char* to = target.first + bin * target.bin_stride;
        UNROLL for (int lane = 0; lane < L; lane++, advance(to, target.lane_stride)) {
            if (lane == target.lanes) break;
            write<1>(to, values, lane);
        }
    }

    INLINE void next_vector(ptrdiff_t pitch) {
        target.lanes -= L;
        advance(target.first, L * target.lane_stride);
        advance(slots, pitch);
    }
};

template <class R, class Out, bool ADDS = false>
void store(const Target* target, const char* slots, ptrdiff_t pitch, const Bins* bins) {
    Writer<R, Out, ADDS> writer{*target, slots, *bins};
    const ptrdiff_t count = bins->count, bin_stride = target->bin_stride;
    if (target->lane_stride == sizeof(Out)) {
        for (; writer.target.lanes >= writer.L; writer.next_vector(pitch)) {
            for (ptrdiff_t bin = 0; bin < count; bin++)
                writer.write_vector(writer.target.first + bin * bin_stride, writer.finished(bin));
        }
    }
    for (; writer.target.lanes > 0; writer.next_vector(pitch)) {
        for (ptrdiff_t bin = bin_stride == sizeof(Out) ? writer.write_transposed() : 0; bin < count; bin++)
            writer.write_lanes(bin);
    }
}

}  // namespace
