#include "check/fill_values.h"

#include "ir/evaluate.h"

#include <float.h>
#include <math.h>

/* Random numbers for one element or line, which no other shares. */
typedef struct Dice {
    uint64_t state;
} Dice;

/* A place in A or B. */
typedef struct Place {
    int64_t line, depth;
} Place;

typedef enum Purpose { FOR_ELEMENT, FOR_LINE, FOR_TENSOR, FOR_IMAGE } Purpose;

/* The finaliser of SplitMix64 (Steele, Lea and Flood 2014). */
uint64_t mix_bits(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

static uint64_t roll(Dice *dice) { return mix_bits(dice->state += 0x9E3779B97F4A7C15); }

static Dice dice_for(const FillRecipe *recipe, Purpose purpose, int64_t number) {
    return (Dice){mix_bits(recipe->stream + 4 * (uint64_t)number + purpose)};
}

static double unit(Dice *dice) { return (double)(roll(dice) >> 11) * 0x1p-53; }
static int64_t below(Dice *dice, int64_t limit) { return (int64_t)(unit(dice) * (double)limit); }
static double between(Dice *dice, int64_t least, int64_t most) {
    return (double)(least + below(dice, most - least + 1));
}

static double signed_at_random(Dice *dice, evt_type type, double magnitude) {
    return type_table[type].lowest < 0 && roll(dice) & 1 ? -magnitude : magnitude;
}

static double gaussian(Dice *dice) {
    float radius = sqrtf(-2 * logf((float)(1 - unit(dice))));
    return radius * cosf((float)(2 * M_PI * unit(dice)));
}

/* In [1, 2), with at most `bits` significant bits, of which the last is set. */
static double short_significand(Dice *dice, int bits) {
    return ldexp((double)(below(dice, 1 << (bits - 1)) | 1 << (bits - 1) | 1), 1 - bits);
}

/* Spread over the type's whole range, or, for i32 and i64, over one in which sums and squares do not wrap. */
static double wide_integer(Dice *dice, evt_type type, bool positive) {
    const TypeInfo *info = &type_table[type];
    int64_t least = info->bits >= 32 ? -1000 : (int64_t)info->lowest;
    return between(dice, positive && type != EVT_BOOL ? 1 : least, info->bits >= 32 ? 1000 : (int64_t)info->highest);
}

static double gaussian_integer(Dice *dice, evt_type type) {
    const TypeInfo *info = &type_table[type];
    if (info->bits >= 32)
        return 100 * gaussian(dice);
    return (info->lowest + info->highest) / 2 + gaussian(dice) * (info->highest - info->lowest) / 6;
}

/* Where conversions saturate or tie, and where functions overflow. */
static double extreme(const FillRecipe *recipe, Dice *dice) {
    enum { TAME_EDGES = 5 };
    static const double edges[] = {7.5, 20, 88, 89, 104, 127.5, 128.5, 255.5, 448, 464, 480, 1000, 65520, 0x1p31, 1e20};
    evt_type type = recipe->type;
    int64_t choice = below(dice, recipe->is_tame && type_is_float(type) ? TAME_EDGES : COUNT_OF(edges) + 2);
    if (choice == COUNT_OF(edges))
        return type_table[type].lowest;
    return choice > COUNT_OF(edges) ? type_table[type].highest
                                    : signed_at_random(dice, type, fmin(edges[choice], type_table[type].highest));
}

/* Many kernels flush the denormals of f32, and so those of bf16. */
static double denormal(const FillRecipe *recipe, Dice *dice) {
    evt_type type = recipe->type;
    bool has_any = type_is_float(type) && (!recipe->is_tame || type_least_normal(type) > FLT_MIN);
    return has_any ? signed_at_random(dice, type, unit(dice) * type_least_normal(type)) : 0;
}

static double not_finite(Dice *dice) { return roll(dice) & 1 ? NAN : roll(dice) & 1 ? INFINITY : -INFINITY; }

/* The special fill is finite and modest for even seeds: one NaN or extreme would hide all else in a reduction. */
static bool is_wild(const FillRecipe *recipe) { return recipe->seed % 2 == 1; }
static bool is_lawless(const FillRecipe *recipe) { return is_wild(recipe) && !recipe->is_tame; }

/* For even seeds the sparse fill has A select elements of B, and for odd ones B selects those of A. */
bool fill_selects(const FillRecipe *recipe) {
    if (recipe->is_code || recipe->type != recipe->word_type || recipe->type == EVT_E8M0)
        return false;
    if (recipe->fill == FILL_SPARSE)
        return recipe->operand == (int)(recipe->seed % 2);
    return recipe->operand == ARGUMENT_A && (recipe->fill == FILL_IDENTITY || recipe->fill == FILL_SPECIAL);
}

/* Whether a pixel is on a lattice that no window meets twice. In the last image it holds the last pixel. */
static bool is_on_lattice(const FillRecipe *recipe, int64_t pixel) {
    const WindowAxis *window = recipe->window;
    int64_t image = pixel / (window[0].extent * window[1].extent * window[2].extent);
    Dice dice = dice_for(recipe, FOR_IMAGE, image);
    for (int axis = MAX_SPATIAL_RANK - 1; axis >= 0; axis--) {
        int64_t from_end = window[axis].extent - 1 - pixel % window[axis].extent;
        int64_t phase = image == recipe->product.conv.images - 1 ? 0 : below(&dice, window[axis].count);
        if (window[axis].count > 1 && from_end / window[axis].spacing % window[axis].count != phase)
            return false;
        pixel /= window[axis].extent;
    }
    return true;
}

/* Every fourth line takes one of the last few, where a ragged k goes wrong. */
static int64_t chosen_depth(Dice *dice, int64_t line, int64_t length) {
    return line % 4 == 0 ? length - 1 - line / 4 % 4 % length : below(dice, length);
}

/* A strided wgrad never reads most of the activation, so this finds a pixel that some tap meets. */
static int64_t chosen_activation(const Product *product, Dice *dice, int64_t line) {
    enum { TRIES = 16 };
    for (int i = 0; i < TRIES; i++) {
        int64_t pixel = i == 0 ? chosen_depth(dice, line, product->k) : below(dice, product->k);
        int64_t met = conv_input_met(&product->conv, below(dice, conv_taps(&product->conv)), pixel);
        if (met != CONV_PADDING)
            return met;
    }
    return 0;
}

int64_t fill_selected(const FillRecipe *recipe, int64_t line) {
    const Product *product = &recipe->product;
    bool is_a = recipe->operand == ARGUMENT_A;
    if (is_a && sums_over_windows(product) && !is_on_lattice(recipe, line / product->conv.groups))
        return -1;
    if (recipe->fill == FILL_IDENTITY)
        return line_position(recipe->lines, line, line % recipe->lines.depth);
    Dice dice = dice_for(recipe, FOR_LINE, line);
    if (!is_a && product->conv.kind == EVT_CONV_WGRAD)
        return line_position(recipe->lines, line, chosen_activation(product, &dice, line));
    return line_position(recipe->lines, line, chosen_depth(&dice, line, recipe->lines.depth));
}

/* Takes turns among eight kinds, so that a small matrix has them all. */
static int kind_of(const FillRecipe *recipe, int64_t number) {
    Dice dice = dice_for(recipe, FOR_TENSOR, 0);
    return (int)((number + below(&dice, 8)) % 8);
}

static double sparse_operand(const FillRecipe *recipe, Dice *dice) {
    bool is_float = type_is_float(recipe->type);
    if (fill_selects(recipe))
        return signed_at_random(dice, recipe->type, is_float ? ldexp(1, (int)between(dice, -1, 1)) : 1);
    if (!is_float)
        return wide_integer(dice, recipe->type, false);
    int bits = type_table[recipe->type].fraction_bits + 1;
    double fraction = ldexp((double)below(dice, 1 << 21), -21); // a split f32 holds 22 bits
    double magnitude = ldexp(1 + (bits > 22 ? fraction : unit(dice)), (int)between(dice, -3, 1));
    return signed_at_random(dice, recipe->type, magnitude);
}

/* Each row selects one row of B, with a positive factor. Short significands make products that tie in narrow types. */
static double special_a(const FillRecipe *recipe, Place place, Dice *dice) {
    // Lines on a lattice may all be multiples of eight apart.
    int kind = sums_over_windows(&recipe->product) ? (int)below(dice, 8) : kind_of(recipe, place.line);
    if (!type_is_float(recipe->type))
        return is_wild(recipe) && kind == 0 ? type_table[recipe->type].lowest : 1;
    if (is_lawless(recipe) && kind < 2)
        return kind == 0 ? NAN : signed_at_random(dice, recipe->type, INFINITY);
    return kind < 5 ? 1 : short_significand(dice, (int)between(dice, 1, 7));
}

static double special_b(const FillRecipe *recipe, Place place, Dice *dice) {
    evt_type type = recipe->type;
    int row_kind = kind_of(recipe, place.depth), column_kind = kind_of(recipe, place.line);
    double step = type_is_float(type) ? 0.5 : 1;
    if (row_kind == 0)
        return -3 * step; // all equal
    if (row_kind == 1 || column_kind == 0)
        return -between(dice, 1, 6) * step;
    if (is_lawless(recipe) && column_kind == 1 && !recipe->program_reduces && below(dice, recipe->lines.depth) == 0)
        return not_finite(dice);
    if (is_wild(recipe) && row_kind < 5 && column_kind < 5)
        return extreme(recipe, dice);
    if (row_kind == 2 || column_kind == 2)
        return denormal(recipe, dice);
    if (row_kind < 5 || !type_is_float(type))
        return between(dice, -6, 6) * step;
    return signed_at_random(dice, type, short_significand(dice, (int)between(dice, 1, 8)));
}

static double counted(evt_type type, int64_t position, int64_t prime) {
    int64_t middle = type_table[type].lowest < 0 ? prime / 2 : 0;
    return (double)(position % prime - middle);
}

static Place place_of(const FillRecipe *recipe, int64_t position) {
    LineLayout lines = recipe->lines;
    int64_t row = position / lines.columns;
    return (Place){row / lines.depth * lines.columns + position % lines.columns, row % lines.depth};
}

static double operand_value(const FillRecipe *recipe, int64_t position, Dice *dice) {
    bool is_a = recipe->operand == ARGUMENT_A, is_float = type_is_float(recipe->type);
    switch (recipe->fill) {
    case FILL_INTEGER:
        if (is_a && unit(dice) >= recipe->density)
            return 0;
        return signed_at_random(dice, recipe->type, between(dice, 1, recipe->most) * recipe->scale);
    case FILL_SPARSE:
        return sparse_operand(recipe, dice);
    case FILL_UNIFORM:
        return is_float ? unit(dice) * recipe->scale : wide_integer(dice, recipe->type, true);
    case FILL_GAUSSIAN:
        return is_float ? gaussian(dice) * recipe->scale : gaussian_integer(dice, recipe->type);
    case FILL_IDENTITY:
        return is_a ? 1 : between(dice, -7, 7) * (is_float ? 0.5 : 1);
    case FILL_SEQUENTIAL:
        return counted(recipe->type, position + (int64_t)(recipe->seed % 143), is_a ? 13 : 11) * recipe->scale;
    default:
        return is_a ? special_a(recipe, place_of(recipe, position), dice)
                    : special_b(recipe, place_of(recipe, position), dice);
    }
}

static double special_input(const FillRecipe *recipe, Dice *dice) {
    bool is_float = type_is_float(recipe->type);
    if (is_wild(recipe) && below(dice, 4 * recipe->columns + 16) < 2) // so that most rows have none
        return is_float && !recipe->is_tame && roll(dice) & 1 ? not_finite(dice) : extreme(recipe, dice);
    if (below(dice, 8) == 0)
        return denormal(recipe, dice);
    return between(dice, -2, 1) * (is_float ? 0.5 : 1);
}

static double input_value(const FillRecipe *recipe, int64_t position, Dice *dice) {
    bool is_float = type_is_float(recipe->type);
    if (recipe->type == EVT_BOOL)
        return (double)(roll(dice) & 1);
    switch (recipe->fill) {
    case FILL_INTEGER:
    case FILL_IDENTITY:
        return signed_at_random(dice, recipe->type, between(dice, 0, 8) * (is_float ? 0.25 : 1));
    case FILL_SPARSE:
        return is_float ? signed_at_random(dice, recipe->type, 0.125 + 2 * unit(dice))
                        : wide_integer(dice, recipe->type, false);
    case FILL_UNIFORM:
        return is_float ? 0.25 + 1.5 * unit(dice) : wide_integer(dice, recipe->type, true);
    case FILL_GAUSSIAN:
        return is_float ? gaussian(dice) : gaussian_integer(dice, recipe->type);
    case FILL_SEQUENTIAL:
        return counted(recipe->type, position + recipe->argument + (int64_t)(recipe->seed % 17), 17) *
               (is_float ? 0.25 : 1);
    default:
        return special_input(recipe, dice);
    }
}

/* Never 0 or 1, which hide a scalar, and other than its neighbours', which would hide a swap. */
static double scalar_value(const FillRecipe *recipe, Dice *dice) {
    static const double short_values[] = {1.5, 0.75, 2.5, 0.375, 1.25, 0.625, 1.75, 0.875};
    uint64_t turn = (uint64_t)recipe->argument + recipe->seed % 40 + 3 * (uint64_t)recipe->fill;
    if (recipe->type == EVT_BOOL)
        return (double)(turn % 2);
    double value = type_is_float(recipe->type) ? short_values[turn % COUNT_OF(short_values)] : (double)(2 + turn % 5);
    if (type_is_float(recipe->type) && recipe->fill == FILL_UNIFORM)
        value = 0.1 + 0.7 * unit(dice); // may be a probability
    if (type_is_float(recipe->type) && (recipe->fill == FILL_SPARSE || recipe->fill == FILL_GAUSSIAN))
        value *= 1 + unit(dice) / 16;
    if (recipe->fill == FILL_SPECIAL && is_wild(recipe) && type_table[recipe->type].lowest < 0)
        value = -value;
    return fabs(number_round(recipe->type, value)) == 1 ? 3 * value : value;
}

/* Slots differ from one another, so that each has one right value, and only the special fill repeats them. It also has
 * places outside the extent: for reads only with odd seeds, since their NaNs would hide much else. */
static double place_value(const FillRecipe *recipe, int64_t position, Dice *dice) {
    static const int64_t prime = 2654435761;
    int64_t extent = (int64_t)fmin((double)recipe->places, type_table[recipe->type].highest + 1);
    bool is_special = recipe->fill == FILL_SPECIAL && !recipe->is_tame;
    if (is_special && (recipe->names_slots || is_wild(recipe)) && position % 8 == 1) {
        // In turn, so that a short vector too has those that are most often mishandled.
        const double outside[] = {-1, 0x1p32, (double)recipe->places, -(double)extent, INT32_MAX, INT32_MIN, -0x1p63};
        return number_round(recipe->type, outside[position / 8 % COUNT_OF(outside)]);
    }
    if (!recipe->names_slots || (is_special && is_wild(recipe)))
        return (double)below(dice, extent);
    Dice whole = dice_for(recipe, FOR_TENSOR, 0);
    return (double)((below(&whole, extent) + (__int128)position * prime) % extent);
}

/* A narrow range keeps sums of scaled integers exact. */
static double exponent_value(const FillRecipe *recipe, Dice *dice) {
    bool is_extreme = recipe->fill == FILL_SPECIAL && is_lawless(recipe) && below(dice, 4 * recipe->columns + 16) < 2;
    int reach = recipe->fill == FILL_INTEGER ? 1 : 3;
    return is_extreme ? signed_at_random(dice, EVT_I32, between(dice, 126, 128)) : between(dice, -reach, reach);
}

static double power_value(const FillRecipe *recipe, Dice *dice) {
    double exponent = exponent_value(recipe, dice);
    return fabs(exponent) > 127 ? NAN : exp2(exponent);
}

static double real_value(const FillRecipe *recipe, int64_t position) {
    Dice dice = dice_for(recipe, FOR_ELEMENT, position);
    if (recipe->places > 0)
        return place_value(recipe, position, &dice);
    if (recipe->type == EVT_E8M0)
        return power_value(recipe, &dice);
    if (recipe->exponent_bias != 0)
        return recipe->exponent_bias + exponent_value(recipe, &dice);
    if (recipe->operand >= 0)
        return operand_value(recipe, position, &dice);
    if (recipe->is_seed)
        return signed_at_random(&dice, recipe->type, between(&dice, 2, INT32_MAX));
    if (recipe->positions > 0)
        return between(&dice, recipe->count == 1 && recipe->positions > 2 ? 2 : 0, recipe->positions - 1);
    return recipe->count == 1 ? scalar_value(recipe, &dice) : input_value(recipe, position, &dice);
}

/* Random bits, or else fields that are filled as a tensor of their type would be. */
static Number word_value(const FillRecipe *recipe, int64_t position) {
    Dice dice = dice_for(recipe, FOR_ELEMENT, position);
    NumberBits word = {(int64_t)roll(&dice)};
    int count = type_bits(recipe->word_type) / type_bits(recipe->type);
    for (int i = 0; !recipe->is_code && i < count; i++)
        number_store(recipe->type, &word, i, real_value(recipe, position * count + i));
    return number_read(recipe->word_type, &word, 0);
}

/* An i64 has high bits in a seed, and in some elements of the sparse fill, so that a kernel that drops them is seen. */
Number fill_value(const FillRecipe *recipe, int64_t position) {
    if (recipe->is_code || recipe->type != recipe->word_type)
        return word_value(recipe, position);
    Number value = {real_value(recipe, position)};
    if (recipe->type != EVT_I64)
        return value;
    Dice dice = dice_for(recipe, FOR_LINE, position); // only A and B have lines
    value = number_convert(EVT_I64, EVT_F32, value);
    bool stays_in_range = recipe->is_tame && (recipe->places || recipe->positions);
    if (recipe->is_seed || (recipe->fill == FILL_SPARSE && recipe->count > 1 && !stays_in_range &&
                            below(&dice, recipe->places ? 64 : 4) == 0))
        value.whole ^= (int64_t)(roll(&dice) >> 32 >> below(&dice, 32) << 32);
    return value;
}

/* What to multiply an operand by, so that accum is near 1 if it would otherwise be near `size`. */
static double operand_scale(const FillRecipe *recipe, double size) {
    if (!type_is_float(recipe->type))
        return 1;
    return fmax(1 / sqrt(size), fmin(4 * type_least_normal(recipe->type), type_table[recipe->type].highest / 3));
}

void fill_recipe_complete(FillRecipe *recipe) {
    recipe->stream = mix_bits(mix_bits(recipe->seed) + (uint64_t)recipe->argument * FILL_COUNT + recipe->fill);
    recipe->k = longest_sum(&recipe->product);
    for (int axis = 0; sums_over_windows(&recipe->product) && axis < MAX_SPATIAL_RANK; axis++)
        recipe->window[axis] = window_axis(&recipe->product.conv, axis);
    // The integer fill's products average 4, half of them of either sign, so partial sums stay near half the limit.
    double k = fmax((double)recipe->k, 1), exact_limit = type_is_fp8(recipe->product_type) ? 0x1p14 : 0x1p24;
    if (recipe->product.block) // blocks are added in f32, and two scales average 16 of their least steps
        exact_limit = 0x1p20;
    recipe->density = fmin(1, exact_limit / 4 / k);
    // Its second form uses all of f32's bits, so that any rounding of a sum shows.
    bool is_wide = recipe->is_tame && recipe->seed % 2 == 1 && exact_limit == 0x1p24 && type_is_float(recipe->type) &&
                   type_bits(recipe->type) >= 16;
    recipe->most = is_wide ? (int64_t)fmax(fmin(sqrt(4 * exact_limit / k), 127), 3) : 3;
    k = fmax(usual_sum(&recipe->product), 1);
    if (recipe->fill == FILL_UNIFORM)
        recipe->scale = operand_scale(recipe, k / 6);
    else if (recipe->fill == FILL_GAUSSIAN)
        recipe->scale = operand_scale(recipe, sqrt(k));
    else
        recipe->scale = exp2(
            round(log2(operand_scale(recipe, (double)(recipe->most * recipe->most) / 3 * sqrt(k * recipe->density)))));
}
