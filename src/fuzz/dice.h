/* Seeded choices (SplitMix64). Roll at most once in an expression, or in operands whose order C fixes: a case must not
 * depend on the compiler. */
#pragma once

#include "support/scope.h"

typedef struct Dice {
    uint64_t state;
} Dice;

static inline uint64_t dice_roll(Dice *dice) {
    uint64_t bits = dice->state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* From 0 to count - 1; 0 if there is nothing to choose from. */
static inline int dice_below(Dice *dice, int64_t count) { return count > 0 ? (int)(dice_roll(dice) % count) : 0; }
static inline int dice_between(Dice *dice, int least, int most) { return least + dice_below(dice, most - least + 1); }
static inline bool dice_percent(Dice *dice, int percent) { return dice_below(dice, 100) < percent; }

#define PICK(dice, choices) ((choices)[dice_below(dice, COUNT_OF(choices))])
#define ONE_OF(dice, type, ...) PICK(dice, ((const type[]){__VA_ARGS__}))
#define ONE_NUMBER(dice, ...) ONE_OF(dice, int, __VA_ARGS__)
#define ONE_TEXT(dice, ...) ONE_OF(dice, char *, __VA_ARGS__)

/* 1 if it finds no other. */
static inline int dice_divisor(Dice *dice, int64_t extent) {
    for (int tries = 0; tries < 8; tries++) {
        int divisor = ONE_NUMBER(dice, 2, 2, 3, 4, 5, 7, 8, 12, 16, 16, 32, 32, 64, 64, 128);
        if (extent % divisor == 0)
            return divisor;
    }
    return 1;
}
