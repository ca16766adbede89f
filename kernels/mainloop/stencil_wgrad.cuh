// The stencil mainloop's wgrad. A block takes one slab of some filters over one slice of the patches, and each thread
// sums all of the slab for two filters. The result is tiny and always in slices, so a general kernel visits it.
#pragma once

#include "operands/window.cuh"

template <class Config> struct FilterSums {
    static constexpr int THREADS = 256, DEPTH = Slab<Config>::DEPTH, COUNT = 2 * DEPTH * Slab<Config>::TAPS;
    static constexpr Type SUM = IS_FLOAT<Config::A> ? Type::f32 : Type::i32;
    using Sum = Value<Config::A>;
    using Gradients = Pair<Config::A, Config::PIXEL_VECTORS>;
    const Stencil &stencil;
    Slab<Config> slab;
    int column;
    Sum sums[COUNT] = {}; // by tap, column and depth

    DEVICE Gradients gradients(const PatchCorner<Config> &corner, const char *first, int pixel) const {
        constexpr Reach X = Config::reach(0), Y = Config::reach(1);
        const int x = pixel % X.pixels, y = pixel / X.pixels;
        return Gradients::load(
            corner.has(stencil, 0, x) & corner.has(stencil, 1, y), first + y * Y.spacing * stencil.axes[1].pixel_stride,
            x * X.spacing, int(stencil.axes[0].pixel_stride), column + 1 < stencil.columns ? stencil.column_stride : 0);
    }

    DEVICE void add(int tap, Gradients gradient, const Sum (&values)[2]) {
        UNROLL for (int i = 0; i < 2 * DEPTH; i++)
            multiply_into(sums[2 * DEPTH * tap + i], gradient.at(i / DEPTH), values[i % 2]);
    }

    // Pixels past the edge count with a gradient of zero, unless it is CAREFUL.
    template <bool CAREFUL> DEVICE void add_patch(int patch) {
        constexpr Reach X = Config::reach(0), Y = Config::reach(1);
        const auto corner = PatchCorner<Config>::of(stencil, patch);
        const Window<Config> window(stencil, corner, slab, column);
        const char *first = stencil.pixel_data + corner.offset(stencil) + column * stencil.column_stride;
        if (!window.meets)
            return;
        if constexpr (CAREFUL) {
            const u32 present = corner.present(stencil);
            NO_UNROLL for (int pixel = 0; pixel < PATCH_ROWS; pixel++) {
                if (!(present >> pixel & 1))
                    continue;
                const Gradients gradient = gradients(corner, first, pixel);
                UNROLL for (int tap = 0; tap < Slab<Config>::TAPS; tap++) {
                    const auto loaded = window.load(pixel % X.pixels * X.pixel_step + tap % X.taps * X.tap_step,
                                                    pixel / X.pixels * Y.pixel_step + tap / X.taps * Y.tap_step);
                    add(tap, gradient, {loaded.at(0), loaded.at(1)});
                }
            }
        } else {
            Gradients all[PATCH_ROWS];
            UNROLL for (int pixel = 0; pixel < PATCH_ROWS; pixel++) all[pixel] = gradients(corner, first, pixel);
            window.walk([&](int pixel, int tap, const Sum(&values)[2]) { add(tap, all[pixel], values); });
        }
    }

    // A zero past the edge makes a NaN of an infinity that it meets, so a thread that finds one starts again.
    DEVICE void add_patches(int first, int end, int step) {
        NO_UNROLL for (int patch = first; patch < end; patch += step) add_patch<false>(patch);
        if constexpr (IS_FLOAT<Config::A>) {
            bool has_nan = false;
            UNROLL for (Sum sum : sums) has_nan |= sum != sum;
            if (!has_nan)
                return;
            UNROLL for (Sum &sum : sums) sum = 0;
            NO_UNROLL for (int patch = first; patch < end; patch += step) add_patch<true>(patch);
        }
    }

    // Adds up the threads that have the same pair, a few sums at a time and in a fixed order.
    DEVICE void store(const Item<Config, THREADS> &item, int first_column, int slice) const {
        constexpr int AT_ONCE = 8;
        static_assert(4 * AT_ONCE * THREADS == Config::SHARED_BYTES);
        const int pair = u32(thread_index()) % item.pairs, mine = u32(thread_index()) / item.pairs;
        UNROLL for (int first = 0; first < COUNT; first += AT_ONCE) {
            UNROLL for (int i = 0; i < AT_ONCE; i++) {
                if (first + i < COUNT)
                    store_shared(shared_base() + 4 * (i * THREADS + thread_index()), encode<SUM>(sums[first + i]));
            }
            sync_block();
            const int number = first + mine, filter = first_column + 2 * pair + number / DEPTH % 2;
            if (mine < AT_ONCE && number < COUNT && filter < stencil.columns) {
                Sum total = 0;
                NO_UNROLL for (int patch = 0; patch < item.patches; patch++) {
                    const u32 bits =
                        load_shared<u32>(shared_base() + 4 * (mine * THREADS + item.thread_of(pair, patch)));
                    if constexpr (IS_FLOAT<Config::A>)
                        total += bits_float(bits);
                    else
                        total = int(u32(total) + bits);
                }
                store_global(slab.first_weight(stencil, filter) +
                                 slab.weight_offset(stencil, number / (2 * DEPTH), number % DEPTH) +
                                 slice * stencil.slice_stride,
                             encode<SUM>(total));
            }
            sync_block();
        }
    }
};

template <class Config> DEVICE void sum_filter(const Stencil &stencil) {
    using Sums = FilterSums<Config>;
    const u32 tile = u32(block_index()) / stencil.slabs, slice = tile / stencil.across;
    const int width = (u32(stencil.columns - 1) / (8 * stencil.across) + 1) * 8; // alike, so that blocks end together
    const int first_column = (tile - slice * stencil.across) * width;
    const Item<Config, Sums::THREADS> item(least(stencil.columns - first_column, width), Sums::THREADS, thread_index());
    Sums sums{stencil, {stencil, block_index() - tile * stencil.slabs}, first_column + 2 * item.pair};
    // The slices move through the patches as one front, so that neighbours find the pixels that they share in L2.
    const int slices = u32(stencil.patches - 1) / stencil.block_patches + 1;
    wait_for_previous_kernel();
    if (item.exists())
        sums.add_patches(slice * item.patches + item.patch, stencil.patches, slices * item.patches);
    let_next_kernel_start();
    sums.store(item, first_column, slice);
}
