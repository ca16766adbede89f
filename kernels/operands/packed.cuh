// A right operand that the kernel computes from narrow codes, as product/packing.c has laid them out.
//
// It comes in STREAMS: the codes, and then tensors that have one value for each run of k, such as scales. Each has a
// line of LINE_BYTES for each column and step, in the order [layer][step][column]. Four threads share a line of codes,
// and each finds its 16 pairs side by side: pair q of thread c is k = 8 q + 2 c and the next. Pairs of bytes are
// adjacent; of nibbles, a word has four first ones and then their four second ones.
//
// A generated Decoder turns a thread's part of a line into pairs of Config::B, by pair(p, line, q). If that is
// just e2m1 codes times a stream of e8m0, POWERS is that stream, and otherwise 0.
#pragma once

#include "operands/stored_codes.cuh"

constexpr int PACKED_STEP = 128; // of k

// Mirrored by the planner.
template <int STREAMS> struct Packed {
    const char *streams[STREAMS];
    int columns, depth; // the former are rounded up to 16, so that any stream's lines make whole vectors
};

// Of one column, in the streams before that one.
template <class Config, int STREAM>
constexpr int LINE_BYTES_BEFORE = LINE_BYTES_BEFORE<Config, STREAM - 1> + Config::LINE_BYTES[STREAM - 1];
template <class Config> constexpr int LINE_BYTES_BEFORE<Config, 0> = 0;

template <class Config> constexpr int FIRST_PACKED = Config::CODES != Codes::packed; // of the streams

template <Type T> DEVICE u32 pair_of(float x) { return encode_pair<T>(x, x); }
template <Type T> constexpr u32 ONES = T == Type::f16 ? 0x3c003c00 : 0x3f803f80;
constexpr u32 PAIR_SIGNS = 0x80008000;

template <Type T> DEVICE u32 pairs_add(u32 a, u32 b) { return multiply_add_pairs<T>(a, ONES<T>, b); }
template <Type T> DEVICE u32 pairs_subtract(u32 a, u32 b) { return multiply_add_pairs<T>(b, ONES<T> | PAIR_SIGNS, a); }
template <Type T> DEVICE u32 pairs_multiply(u32 a, u32 b) { return multiply_add_pairs<T>(a, b, PAIR_SIGNS); }

// The integer whose last place in T is 1, and its bits.
template <Type T> constexpr int WHOLE_BASE = T == Type::f16 ? 1024 : 128;
template <Type T> constexpr u32 WHOLE_BITS = T == Type::f16 ? 0x64006400 : 0x43004300;

// By how much PackedLine::pair exceeds integer codes. Subtracting it can be joined to subtracting a zero point.
template <Type CODE, Type T>
constexpr int CODE_BIAS = CODE == Type::u4   ? WHOLE_BASE<T>
                          : CODE == Type::i4 ? WHOLE_BASE<T> + 8
                          : T == Type::f16   ? WHOLE_BASE<T> + (CODE == Type::i8 ? 128 : 0)
                          : CODE == Type::u8 ? -128
                                             : 0;

template <class Config> struct PackedLine {
    static constexpr Type T = Config::B;
    static constexpr int COLUMNS = 2 * Config::TILE_N; // in a stage
    static constexpr bool IN_NIBBLES = Config::LINE_BYTES[0] == PACKED_STEP / 2;
    u32 words[Config::STREAMS][8];

    template <int STREAM = 0> DEVICE void load(Shared stage, int column) {
        constexpr int LINE = Config::LINE_BYTES[STREAM], SIZE = STREAM ? LINE : LINE / 4;
        const Shared from = stage + COLUMNS * LINE_BYTES_BEFORE<Config, STREAM> + column * LINE +
                            (STREAM ? 0 : u32(thread_index()) % 4 * SIZE);
        if constexpr (STREAM < FIRST_PACKED<Config>) {
            StoredCodes<Config>::pick(words[0], stage, column);
        } else if constexpr (SIZE <= 4) {
            words[STREAM][0] = load_shared<Bytes<SIZE>>(from);
        } else {
            UNROLL for (int byte = 0; byte < SIZE; byte += 16) {
                const auto part = load_shared<Bytes<least(SIZE, 16)>>(from + byte);
                UNROLL for (int j = 0; j < least(SIZE, 16) / 4; j++) words[STREAM][byte / 4 + j] = part.word[j];
            }
        }
        if constexpr (STREAM + 1 < Config::STREAMS)
            load<STREAM + 1>(stage, column);
    }

    // Element `number` of the stream's words.
    template <int STREAM, Type TYPE> DEVICE Value<TYPE> element(int number) const {
        const int byte = number * BYTES<TYPE>;
        const u32 word = words[STREAM][byte / 4];
#if EVT_ARCH >= 89
        if constexpr (TYPE == Type::e4m3)
            return decode<Type::f16>(e4m3_pair_to_f16(u16(word >> 8 * (byte & 2))), byte % 2);
#endif
        return decode<TYPE>(word, byte % 4 / BYTES<TYPE>);
    }

    // The value of pair q's run, as it is or twice over.
    template <int STREAM, Type TYPE> DEVICE Value<TYPE> run(int q) const {
        constexpr int RUNS = Config::LINE_BYTES[STREAM] / BYTES<TYPE>;
        return element<STREAM, TYPE>(q * RUNS / 16);
    }
    template <int STREAM, Type TYPE> DEVICE u32 run_pair(int q) const {
        constexpr int RUNS = Config::LINE_BYTES[STREAM] / BYTES<TYPE>;
        const int number = q * RUNS / 16;
        if constexpr (TYPE == T)
            return repeat_half(words[STREAM][number / 2], number % 2);
#if EVT_ARCH >= 80
        if constexpr (TYPE == Type::e8m0) { // an exponent of 0 is 2^-127 here, and the greatest is NaN
            const u32 exponents = permute_bytes(words[STREAM][number / 4], 0, number & 2 ? 0x4342 : 0x4140) << 7;
            const u32 powers = greater_bf16_pairs(exponents, 0x00400040);
            return repeat_half(multiply_add_pairs<T>(powers, 0, powers), number % 2);
        }
#endif
        const auto value = [&](int neighbour) { return float(element<STREAM, TYPE>(least(neighbour, RUNS - 1))); };
        return repeat_half(encode_pair<T>(value(number & ~1), value(number | 1)), number % 2);
    }

    // One code of pair q, with others above it.
    DEVICE u32 nibble(int q, int half) const { return words[0][q / 4] >> (16 * half + q % 4 * 4); }
    template <Type CODE> DEVICE Value<CODE> code(int q, int half) const {
        return IN_NIBBLES ? decode<CODE>(nibble(q, half)) : element<0, CODE>(2 * q + half);
    }

    // Each lane has the value for the code that is its number, modulo 16.
    template <Type TYPE> DEVICE Value<TYPE> look_up(Value<TYPE> table, int q, int half) const {
        constexpr Type WIDE = IS_FLOAT<TYPE> ? Type::f32 : Type::i32;
        return decode<WIDE>(shuffle_from(encode<WIDE>(table), nibble(q, half)));
    }

    // Both codes, exactly, as a pair of T.
    template <Type CODE> DEVICE u32 pair(int q) const {
        if constexpr (CODE == Type::e2m1)
            return pairs_multiply<T>(fields_of_nibbles(words[0][q / 4], q % 4),
                                     T == Type::f16 ? 0x74007400 : 0x7e807e80);
        else if constexpr (IS_FLOAT<CODE>)
            return encode_pair<T>(code<CODE>(q, 0), code<CODE>(q, 1));
        else if constexpr (IN_NIBBLES)
            return mask_and_flip(nibble(q, 0), 0x000f000f, WHOLE_BITS<T> | (CODE == Type::i4 ? 0x00080008 : 0));
        else
            return integers_of_bytes<CODE == Type::i8>(words[0][q / 2], q % 2);
    }

    // The fields go where T has them, which leaves a factor. A multiplication makes both copies where they stay apart.
    static DEVICE u32 fields_of_nibbles(u32 word, int place) {
        constexpr int LOWEST = T == Type::f16 ? 9 : 6;
        const int from = place % 2 * 4;
        const u32 codes = word >> place / 2 * 8 & 0x000f000f << from;
        const u32 copies = T == Type::f16 ? codes << (LOWEST - from) | codes << (12 - from)
                                          : codes * ((1 << (LOWEST - from)) + (1 << (12 - from)));
        return copies & (PAIR_SIGNS | 0x00070007 << LOWEST);
    }

    // Two e2m1 codes times their power, in bf16. One of at most 1 can take the fields' factor of 2^126.
    template <int STREAM> DEVICE u32 pair_times_small_power(int q) const {
        const int number = q * Config::LINE_BYTES[STREAM] / 16;
        const u32 exponents = permute_bytes(words[STREAM][number / 4], 0, number & 2 ? 0x4342 : 0x4140);
        return pairs_multiply<T>(fields_of_nibbles(words[0][q / 4], q % 4),
                                 repeat_half(exponents * 128 + 0x3f003f00, number % 2));
    }

    // bf16 holds seven of the bits beside 128, and the eighth chooses whether to take away 128 or 256.
    template <bool IS_SIGNED> static DEVICE u32 integers_of_bytes(u32 word, int place) {
        if constexpr (T == Type::f16)
            return permute_bytes(IS_SIGNED ? word ^ 0x80808080 : word, WHOLE_BITS<T>, place ? 0x5352 : 0x5150);
        const u32 bytes = permute_bytes(word, 0, place ? 0x4342 : 0x4140);
        return pairs_subtract<T>(mask_and_flip(bytes, 0x007f007f, WHOLE_BITS<T>),
                                 mask_and_flip(bytes, 0x00800080, WHOLE_BITS<T> | (IS_SIGNED ? 0 : 0x00800080)));
    }
};

// Where a tile's lines are, step by step. Each 64 of its columns are a box, unless all lie side by side.
template <class Config> struct PackedBoxes {
    static constexpr int COLUMNS = PackedLine<Config>::COLUMNS;
    static constexpr int WIDTH = PARTS_ARE_BOXES<Config> ? 64 : COLUMNS, BOXES = COLUMNS / WIDTH;
    static constexpr int STAGE_BYTES = COLUMNS * LINE_BYTES_BEFORE<Config, Config::STREAMS>;
    const Packed<Config::STREAMS> &packed;
    i64 line;                          // the step's first
    int columns[BOXES], widths[BOXES]; // what lies past the operand is left out
    int bytes = 0;

    template <class Parameters, class Walk>
    DEVICE PackedBoxes(const Parameters &p, const Walk &walk, const Tile &tile)
        : packed(p.packed),
          line((p.layers.of(false, tile.batch) * p.geometry.all_steps + tile.slice * p.geometry.steps) *
               packed.columns) {
        UNROLL for (int box = 0; box < BOXES; box++) {
            columns[box] = walk.b_column(tile, box * WIDTH);
            widths[box] = greatest(least(packed.columns - columns[box], WIDTH), 0);
            bytes += widths[box] *
                     (LINE_BYTES_BEFORE<Config, Config::STREAMS> - LINE_BYTES_BEFORE<Config, FIRST_PACKED<Config>>);
        }
    }

    // Calls copy(to, from, bytes, the most that those can be) for the next step.
    template <int STREAM = 0, class Copy> DEVICE void load_step(Shared stage, Copy copy) {
        constexpr int LINE = Config::LINE_BYTES[STREAM];
        UNROLL for (int box = 0; box < BOXES; box++) {
            if (STREAM >= FIRST_PACKED<Config> && widths[box])
                copy(stage + COLUMNS * LINE_BYTES_BEFORE<Config, STREAM> + box * WIDTH * LINE,
                     packed.streams[STREAM] + (line + columns[box]) * LINE, widths[box] * LINE, WIDTH * LINE);
        }
        if constexpr (STREAM + 1 < Config::STREAMS)
            load_step<STREAM + 1>(stage, copy);
        else
            line += packed.columns;
    }
};
