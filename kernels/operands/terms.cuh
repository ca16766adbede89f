// The halo mainloop's filter in shared memory, and its list of terms. A product takes two terms at once, so a residue's
// odd one out is paired with zeros.
//
// A listed term stands for TAPS_DOWN taps, one below the other. A pair of them has a unit for each group, each of those
// taps and each octet of columns, and a unit is a matrix of eight rows of 16 bytes for each of the two.
//
// Config adds: THREADS; TAPS_DOWN; TERMS, the most that all residues have; KEPT_TERMS, those whose weights are in
// shared memory at once, which are one residue's if it RESTAGES; and B_ACCESS.
#pragma once

#include "operands/cells.cuh"

struct alignas(16) Term {
    int halo_offset; // negative for the one that only makes up a pair
    int strand;
    i64 filter_offset;
};

struct TermRange {
    int first, end;
};

template <class Config, int BASE> struct Terms {
    static constexpr int RANK = Config::RANK, DOWN = Config::TAPS_DOWN, TILES = Config::GROUP_TILES;
    static constexpr int UNITS = Config::BUNDLE * DOWN * TILES, TERM_BYTES = 128 * UNITS, MOST_RESIDUES = 64;
    static constexpr int SIZE = BYTES<Config::B>;
    static constexpr int LIST = BASE + Config::KEPT_TERMS * TERM_BYTES, ENDS = LIST + sizeof(Term) * Config::TERMS;
    static constexpr int LAST_BYTE = ENDS + 4 * MOST_RESIDUES;
    // The taps down are taken from the top of the halo, which a dgrad meets with its last.
    static constexpr bool GOES_UP = Config::KIND == Kind::dgrad;

    static DEVICE Shared entry(int term) { return shared_base() + LIST + sizeof(Term) * term; }
    static DEVICE int end_of(int residue) { return load_shared<int>(shared_base() + ENDS + 4 * residue); }
    static DEVICE TermRange of_residue(int residue) { return {residue ? end_of(residue - 1) : 0, end_of(residue)}; }
    static DEVICE int unit(int group, int tap, int tile) { return (group * DOWN + tap) * TILES + tile; }

    // Of the pair that starts at `term`.
    static DEVICE Shared weights(TermRange range, int term) {
        return shared_base() + BASE + (Config::RESTAGES ? term - range.first : term) * TERM_BYTES;
    }

    static DEVICE void list(const Convolution &convolution, const View &filter, int residues) {
        NO_UNROLL for (int residue = 0, first = 0; residue < residues; residue++) {
            Taps<Config> taps(convolution, residue * convolution.groups);
            if constexpr (DOWN > 1)
                taps.counts[1] = 1;
            const int terms = u32(taps.total) / DOWN * Config::STRANDS, even = (terms + 1) & ~1;
            NO_UNROLL for (int term = thread_index(); term < even; term += Config::THREADS) {
                int nth[RANK];
                taps.split(u32(term) / Config::STRANDS, nth);
                if constexpr (DOWN > 1)
                    nth[1] = GOES_UP ? DOWN - 1 : 0;
                const int strand = u32(term) % Config::STRANDS;
                Term listed = {term < terms ? Cell<Config>::term_offset(taps, nth, strand) : -1, strand};
                UNROLL for (int axis = 0; axis < RANK; axis++) listed.filter_offset +=
                    taps.element(axis, nth[axis]) * filter.strides[axis];
                store_shared(entry(first + term), listed);
            }
            first += even;
            if (thread_index() == 0)
                store_shared(shared_base() + ENDS + 4 * residue, first);
        }
    }

    // A piece is a row of a matrix: a strand of a column, or if the filter is MN-major eight columns of a
    // channel.
    struct Piece {
        const char *from;
        int left;  // elements from there on
        int place; // in the row, of a packed group's first
    };

    static DEVICE Piece piece(const Convolution &convolution, const View &filter, TermRange range, int first_group,
                              int first_channel, u32 number) {
        constexpr bool MN_MAJOR = Config::B_ACCESS == Access::mn_major;
        const u32 row = number % 8, unit = number / 16 % UNITS;
        const Term term = load_shared<Term>(entry(range.first + number / (16 * UNITS) * 2 + number / 8 % 2));
        int group = first_group + unit / (DOWN * TILES), place = 0;
        int column = unit % TILES * 8 + (MN_MAJOR ? 0 : row),
            channel = first_channel + STRAND_CHANNELS<Config> * term.strand + (MN_MAJOR ? row : 0);
        bool exists = term.halo_offset >= 0;
        if constexpr (Config::PACK > 1) {
            const int own = u32(column) / Config::OWN_WIDTH, start = own * Config::OWN_DEPTH;
            exists &= channel > start - 8 && channel < start + Config::OWN_DEPTH;
            group = group * Config::PACK + own, column = u32(column) % Config::OWN_WIDTH;
            place = start % 8, channel = greatest(channel - start, 0);
        }
        const int tap = unit / TILES % DOWN, down = GOES_UP != bool(convolution.flipped) ? -tap : tap;
        const i64 offset = term.filter_offset + down * filter.strides[1] + group * filter.group_stride +
                           column * filter.outer_stride + channel * filter.channel_stride;
        const int columns = filter.outer - column, channels = filter.channels - channel;
        return {filter.data + SIZE * offset,
                exists && least(columns, channels) > 0 ? (MN_MAJOR ? columns : channels) : 0, place};
    }

    // The block calls it once the list is whole. Copies may still be on their way afterwards.
    static DEVICE void stage(const Convolution &convolution, const View &filter, TermRange range, int first_group,
                             int first_channel) {
        constexpr int COUNT = Config::PACK > 1 ? least(Config::OWN_DEPTH, 8) : 8;
        constexpr int BATCH = Config::B_ACCESS != Access::elements || SIZE == 4 ? 1
                              : COUNT > 2                                       ? 2
                                                                                : 4; // are in flight together
        const u32 pieces = (range.end - range.first) * 8 * UNITS;
        NO_UNROLL for (u32 first = thread_index(); first < pieces; first += BATCH * Config::THREADS) {
            const Shared to = weights(range, range.first) + 16 * first;
            Piece all[BATCH];
            UNROLL for (int j = 0; j < BATCH; j++) all[j] = piece(
                convolution, filter, range, first_group, first_channel, least(first + j * Config::THREADS, pieces - 1));
            if constexpr (Config::B_ACCESS != Access::elements) {
                copy_vector<SIZE, Config::B_UNIT, Config::B_RAGGED>(to, all[0].from, true, all[0].left);
            } else if constexpr (SIZE == 4) {
                UNROLL for (int i = 0; i < 4; i++)
                    copy_async<4>(to + 4 * i, all[0].from + 4 * i * filter.channel_stride, i < all[0].left ? 4 : 0);
            } else {
                u32 bits[BATCH][COUNT];
                UNROLL for (int n = 0; n < BATCH * COUNT; n++) {
                    const int j = n / COUNT, i = n % COUNT;
                    bits[j][i] =
                        load_global_if<2>(i < all[j].left, all[j].from + 2 * i * filter.channel_stride, 0, 0).word[0];
                }
                UNROLL for (int j = 0; j < BATCH; j++) {
                    if (first + j * Config::THREADS >= pieces)
                        continue;
                    const Shared row = to + 16 * j * Config::THREADS;
                    UNROLL for (int i = 0; i < 8; i++)
                        store_shared(row + 2 * (i ^ all[j].place), u16(i < COUNT ? bits[j][i % COUNT] : 0));
                }
            }
        }
    }
};
