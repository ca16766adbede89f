// What the mainloops for packed operands share. Only the tensor cores' first operand can come from registers, so they
// multiply the transposed product: B's columns are its rows, and as few as 16 of A's rows are its columns.
//
// Two warpgroups take TILE_N columns each of the same TILE_M rows, and turn their sums round for the visitor. A stage
// has two boxes of A, of 64 k each. Config adds HAS_TAIL, if k is no whole number of steps.
#pragma once

#include "epilogue/place.cuh"
#include "operands/layers.cuh"
#include "operands/packed.cuh"

// For the walk, whose tiles are both warpgroups'.
template <class Config> struct BothGroups : Config { static constexpr int TILE_N = 2 * Config::TILE_N; };

template <class Config> struct Swapped {
    static constexpr int ROWS = Config::TILE_M, SLABS = Config::TILE_N / 64; // a slab is 64 columns
    static constexpr int BOX_BYTES = ROWS * STEP_BYTES, A_BYTES = 2 * BOX_BYTES;
    static constexpr int B_UNIT = Config::CODES == Codes::along_k ? 1024 : 1; // for the swizzle
    static constexpr int B_BYTES = (PackedBoxes<Config>::STAGE_BYTES + B_UNIT - 1) / B_UNIT * B_UNIT;
    static constexpr int RING_BYTES = (Config::STAGES * (A_BYTES + B_BYTES) + 1023) / 1024 * 1024;
    static constexpr int OCTETS = least(ROWS, 64) / 8, TURNING_BYTES = OCTETS * 1024; // for each warpgroup
    using Sums = float[SLABS][ROWS / 2];

    static DEVICE Shared a(u32 stage) { return shared_base() + stage * A_BYTES; }
    static DEVICE Shared b(u32 stage) { return a(Config::STAGES) + stage * B_BYTES; }

    template <class Parameters> static DEVICE int steps(const Parameters &p, const Tile &tile) {
        return tile.sums_nothing ? 0 : least(p.geometry.steps, p.geometry.all_steps - tile.slice * p.geometry.steps);
    }

    // The warpgroup's part of a tile.
    static DEVICE Tile share(Tile tile, int group) {
        tile.left += group * Config::TILE_N / Config::PARTS;
        tile.end = least(tile.end, tile.top + ROWS);
        return tile;
    }

    // Half of the columns at a time pass through `room`, in squares of 8 by 8 that no access has a conflict in.
    static DEVICE void turn(const Sums &sums, Accumulators<Config> &accumulators, Shared room, int warp) {
        const int lane = lane_index(), own = warp % 4;
        const auto place = [](int column, int row) {
            return 128 * (column % 2) + 32 * (column / 2 ^ column % 2 * 2) + 4 * row;
        };
        const Shared to = room + own * OCTETS * 256 + place(lane / 4, lane % 4 * 2);
        UNROLL for (int round = 0; round < Config::BLOCKS * SLABS * 2; round++) {
            const int block = round / (2 * SLABS), slab = round / 2 % SLABS, half = round % 2;
            sync_warpgroup(warp / 4);
            UNROLL for (int octet = 0; octet < OCTETS; octet++) {
                const float *pair = &sums[slab][32 * block + 4 * octet + 2 * half];
                store_shared(to + octet * 256, Words<2>{{float_bits(pair[0]), float_bits(pair[1])}});
            }
            sync_warpgroup(warp / 4);
            UNROLL for (int i = 0; i < 16; i++) {
                const int source = i / 4, octet = 2 * own + i / 2 % 2;
                const Shared from = room + (source * OCTETS + octet) * 256 + place(lane % 4 * 2 + i % 2, lane / 4);
                accumulators.sums[block][32 * slab + 8 * source + 4 * half + i % 4] =
                    OCTETS == 8 || octet < OCTETS ? load_shared<float>(from) : 0;
            }
        }
    }
};

// A thread's lines of one stage, and the fragments of the tensor cores that they decode to.
template <class Config> struct PackedFragments {
    static constexpr int SLABS = Swapped<Config>::SLABS;
    PackedLine<Config> lines[SLABS][2];

    DEVICE void load(Shared stage, int warp) {
        const int first = warp / 4 * Config::TILE_N + warp % 4 * 16 + lane_index() / 4;
        UNROLL for (int i = 0; i < 2 * SLABS; i++) lines[i / 2][i % 2].load(stage, first + i / 2 * 64 + i % 2 * 8);
    }

    // Whether none of the powers of two that the warpgroup has in this stream is over 1, or NaN. Each warp reads them
    // all, since the four must agree: they may not part ways and run different wgmma instructions.
    template <int STREAM> static DEVICE bool has_small_powers(Shared stage, int warp) {
        constexpr int ALL = Config::TILE_N * Config::LINE_BYTES[STREAM], OWN = ALL / 32, UNIT = least(OWN, 16);
        const Shared from = stage + 2 * Config::TILE_N * LINE_BYTES_BEFORE<Config, STREAM> + warp / 4 * ALL;
        u32 bits = 0;
        UNROLL for (int byte = 0; byte < ALL; byte += 32 * UNIT) {
            const auto part = load_shared<Bytes<UNIT>>(from + byte + lane_index() * UNIT);
            if constexpr (UNIT <= 4)
                bits |= part;
            else
                UNROLL for (u32 word : part.word) bits |= word;
        }
        return !count_lanes(bits & 0x80808080);
    }

    // Those of COUNT times 16 k, from the `first`. What pads the operand past the k that are `left` may not be finite.
    template <bool IS_TAIL, bool SMALL_POWERS = false, int COUNT, class Parameters, class Decoder>
    DEVICE void decode(u32 (&fragments)[COUNT][SLABS][4], const Parameters &p, const Decoder &decoder, int first,
                       int left) const {
        UNROLL for (int i = 0; i < COUNT * SLABS * 4; i++) {
            const int depth = i / (4 * SLABS), slab = i / 4 % SLABS, q = 2 * (first + depth) + i / 2 % 2;
            if constexpr (SMALL_POWERS)
                fragments[depth][slab][i % 4] = lines[slab][i % 2].template pair_times_small_power<Decoder::POWERS>(q);
            else
                fragments[depth][slab][i % 4] = decoder.pair(p, lines[slab][i % 2], q);
        }
        UNROLL for (int i = 0; IS_TAIL && i < COUNT * SLABS * 4; i++) {
            const int depth = i / (4 * SLABS),
                      present = left - 16 * (first + depth) - i / 2 % 2 * 8 - lane_index() % 4 * 2;
            fragments[depth][i / 4 % SLABS][i % 4] &= present > 1 ? ~0u : present == 1 ? 0xffff : 0;
        }
    }
};
