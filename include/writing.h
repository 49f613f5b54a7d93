// The loops that write bins from slots to a user's array.
#pragma once
#include "reductions.h"

namespace {

template <class R, class Out>
INLINE Vector<First<typename R::Work>> divide(Slot<R> sum, const Divisor& divisor) {
    using Total = First<typename R::Work>;
    // Multiplying is faster, and its extra rounding vanishes if a float64 sum is narrowed.
    if constexpr (same<typename R::Work, double> && sizeof(Out) < sizeof(Total)) return sum * divisor.inverse;
    else return R::finish(sum, Total(divisor.size), Total(divisor.cells));
}

// Writes finished bins as Out or, for a gradient, adds them to what is there.
template <class R, class Out, bool ADDS>
struct Writer {
    using Value = First<typename R::Work>;
    using Values = Vector<Value>;
    static constexpr int L = LANES<Value>, G = L < 4 ? L : 4;

    Place place;
    const char* slots;
    const Bins bins;

    struct Source {
        const char* slot;
        const Divisor* divisor;
    };

    INLINE Source source_of(ptrdiff_t bin) const {
        return {slots + bins.slots[bin], R::CAN_DIVIDE && bins.divisors ? bins.divisors + bin : nullptr};
    }

    static INLINE Values finished(Source source, ptrdiff_t offset) {
        if constexpr (R::CAN_DIVIDE && !ADDS) {
            if (source.divisor) return divide<R, Out>(load<Slot<R>>(source.slot + offset), *source.divisor);
        }
        return load<Values>(source.slot + offset);
    }

    INLINE Values finished(ptrdiff_t bin) const { return finished(source_of(bin), 0); }

    template <int N, class V>
    INLINE void write(char* to, const V& values, int first_lane) const {
        prefetch_ahead(to, place.prefetch_offset);
        auto from = reinterpret_cast<const char*>(&values) + first_lane * sizeof(Out);
        if constexpr (ADDS) put(to, load<Vector<Out, N>>(to) + load<Vector<Out, N>>(from));
        else memcpy(to, from, N * sizeof(Out));
    }

    INLINE void write_vector(char* to, Values values) const { write<L>(to, narrow<Value, Out, L>(values), 0); }

    INLINE void next_vector(ptrdiff_t pitch) {
        place.lanes -= L;
        advance(place.first, L * place.lane_stride);
        advance(slots, pitch);
    }

    // The lanes of each bin are adjacent. This writes all whole vectors.
    INLINE void write_adjacent(ptrdiff_t pitch) {
        const ptrdiff_t vectors = place.lanes / L;
        for (ptrdiff_t bin = 0; bin < bins.count; bin++) {
            const Source source = source_of(bin);
            char* to = place.first + bin * place.bin_stride;
            for (ptrdiff_t v = 0; v < vectors; v++) write_vector(to + v * L * sizeof(Out), finished(source, v * pitch));
        }
        place.lanes -= vectors * L;
        advance(place.first, vectors * L * sizeof(Out));
        advance(slots, vectors * pitch);
    }

    // The bins of all lanes are one run of memory. This writes all whole vectors.
    template <int COUNT>
    INLINE void write_interleaved(ptrdiff_t pitch) {
        Source sources[COUNT];
        UNROLL for (int i = 0; i < COUNT; i++) sources[i] = source_of(i);
        for (ptrdiff_t offset = 0; place.lanes >= L; offset += pitch, next_vector(pitch)) {
            Values values[COUNT];
            UNROLL for (int i = 0; i < COUNT; i++) values[i] = finished(sources[i], offset);
            rearrange<Interleaved, L, COUNT>(values, [&](int i, Values mixed) {
                write_vector(place.first + i * L * sizeof(Out), mixed);
            });
        }
    }

    // The bins of each lane are adjacent. Returns how many were written.
    INLINE ptrdiff_t write_transposed() const {
        ptrdiff_t bin = 0;
        for (; L > G && place.lanes >= L && bin + L <= bins.count; bin += L) {
            Values square[L];
            UNROLL for (int i = 0; i < L; i++) square[i] = finished(bin + i);
            char* to = place.first + bin * sizeof(Out);
            transpose<L>(square, L, [&](int, Values values) {
                write_vector(to, values);
                advance(to, place.lane_stride);
            });
        }
        for (; bins.count >= G && bin + (ADDS ? G : 1) <= bins.count; bin += G) {
            if (bin + G > bins.count) bin = bins.count - G;  // writing some twice is quicker than lane by lane
            Values squares[G];
            UNROLL for (int i = 0; i < G; i++) squares[i] = finished(bin + i);
            transpose_squares<L, G>(squares);
            char* to = place.first + bin * sizeof(Out);
            UNROLL for (int lane = 0; lane < L; lane++, advance(to, place.lane_stride)) {
                if (lane == place.lanes) break;
                write<G>(to, narrow<Value, Out, L>(squares[lane % G]), lane / G * G);
            }
        }
        return bin;
    }

    INLINE void write_lanes(ptrdiff_t bin) const {
        auto values = narrow<Value, Out, L>(finished(bin));
        char* to = place.first + bin * place.bin_stride;
        UNROLL for (int lane = 0; lane < L; lane++, advance(to, place.lane_stride)) {
            if (lane == place.lanes) break;
            write<1>(to, values, lane);
        }
    }
};

template <class R, class Out, bool ADDS = false>
void store(const Place* place, const char* slots, ptrdiff_t pitch, const Bins* bins) {
    Writer<R, Out, ADDS> writer{*place, slots, *bins};
    const ptrdiff_t count = bins->count, bin_stride = place->bin_stride;
    if (place->lane_stride == sizeof(Out)) {
        writer.write_adjacent(pitch);
    } else if (writer.L > 2 && bin_stride == sizeof(Out) && place->lane_stride == count * bin_stride) {
        if (count == 2) writer.template write_interleaved<2>(pitch);
        if (count == 3) writer.template write_interleaved<3>(pitch);
        if (count == 4) writer.template write_interleaved<4>(pitch);
    }
    for (; writer.place.lanes > 0; writer.next_vector(pitch)) {
        for (ptrdiff_t bin = bin_stride == sizeof(Out) ? writer.write_transposed() : 0; bin < count; bin++)
            writer.write_lanes(bin);
    }
}

}  // namespace
