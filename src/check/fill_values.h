/* The value that each fill gives each element. */
#pragma once

#include "check/fill.h"

typedef struct FillRecipe {
    Fill fill;
    uint64_t seed;
    int argument;
    evt_type type;
    evt_type product_type; // of A, after any transform
    int64_t k, count, columns;

    // What the program does with the argument.
    bool program_reduces;
    bool is_seed;
    int64_t positions; // it is compared with an index that has this many values, or 0

    // Set by fill_recipe_complete.
    uint64_t stream;
    double density, scale; // of an operand
} FillRecipe;

void fill_recipe_complete(FillRecipe *recipe);

/* Not yet rounded to the type. */
double fill_value(const FillRecipe *recipe, int64_t position);

/* Scrambles the bits, one to one. */
uint64_t mix_bits(uint64_t bits);
