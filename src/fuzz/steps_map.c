/* Element-wise steps. */
#include "fuzz/author.h"

#include "support/text.h"

#include <math.h>

/* In a pattern, $x is the value, $t the value at a magnitude of about 1, and $i the value as an integer. $y is a
 * partner of any type, $j an integer one, and $c a condition. */
typedef struct Pattern {
    const char *text;
    double magnitude; // of the result; 0 for about the value's own
} Pattern;

// clang-format off
static const Pattern common_patterns[] = {
    {"$x + $y"}, {"$x - $y"}, {"$y - $x"}, {"$x * $y"}, {"$x * $y + $y"}, {"relu($x + $y)"}, {"multiply_add($x, $y, $y)"},
    {"where($c, $x, $y)"}, {"maximum($x, $y)"},
};

static const Pattern float_patterns[] = {
    {"-$x"}, {"abs($x)"}, {"minimum($x, $y)"}, {"clamp($t, -1, abs($y))", 1}, {"$t * $t", 4}, {"$x / $y"},
    {"$x / (abs($y) + 1)"}, {"$y / ($t * $t + 0.5)", 2}, {"$t // 0.25", 8}, {"$t // $y", 4}, {"$t % 0.75", 1},
    {"$t % $y", 1}, {"$t ** 2", 4}, {"$t ** 3", 8}, {"(abs($t) + 0.5) ** clamp($y, -2, 2)", 4}, {"2 ** $t", 4},
    {"exp($t)", 8}, {"exp2($t)", 4}, {"expm1($t)", 8}, {"log(abs($x) + 0.5)", 2}, {"log($x)", 2},
    {"log2(abs($x) + 2)", 2}, {"log1p(abs($x))", 2}, {"sqrt(abs($t))", 1}, {"sqrt($t + 2)", 1},
    {"rsqrt($t * $t + 0.25)", 1}, {"sign($x) * $y", 1}, {"floor($t * 4)", 8}, {"ceil($t * 4)", 8}, {"round($t * 4)", 8},
    {"erf($t)", 1}, {"erfc($t)", 1}, {"sin($t)", 1}, {"cos($t * 3)", 1}, {"tanh($t)", 1}, {"sigmoid($t)", 1},
    {"where(isnan(sqrt($x)), $y, $x)"}, {"where($c, -inf, $x)"}, {"where($x > $y, $x, nan)"}, {"identity($x)"},
    {"leaky_relu($x)"}, {"leaky_relu($x, $y)"}, {"elu($t)", 2}, {"gelu($t)", 2}, {"gelu_tanh($t)", 2}, {"silu($t)", 2},
    {"hardswish($t)", 2}, {"hardsigmoid($t)", 1}, {"softplus($t)", 2}, {"softplus($t, 2.0, 3.0)", 2}, {"mish($t)", 2},
    {"drelu($x, $y)"}, {"drelu($y, $x)", 2}, {"dgelu($x, $y)"}, {"dgelu($y, $t)", 2}, {"dgelu_tanh($y, $t)", 2},
    {"dsilu($y, $t)", 2}, {"$x * ($x < $y)"}, {"$x + ($x >= $y)"}, {"$x > $y"}, {"($x <= $y) ^ $c"},
    {"($x > 0) & $c | ~$c"}, {"$x - (round($t) == $j)"}, {"where(floor($t) != $j, $x, $y)"},
    {"square($t)", 4}, {"logsigmoid($t)", 2}, {"where(isinf($x / $y), 1, $x)"}, {"$x * isfinite(log($x))"},
    {"clamp($x, min=$y)"}, {"clamp($t, max=1)", 2}, {"detach($x)"},
};

static const Pattern integer_patterns[] = {
    {"$i + $j", 64}, {"$j - $i", 64}, {"$i * $j", 256}, {"$i * 40503 * 40503", 1e9}, {"$i // $j", 64}, {"$i // 3", 32},
    {"$i % $j", 8}, {"$i % -5", 4}, {"$i & $j", 8}, {"$i | $j", 64}, {"$i ^ $j", 64}, {"~$i", 64}, {"-abs($i)", 64},
    {"$i << ($j & 3)", 256}, {"$i << $j", 4096}, {"$i >> $j", 32}, {"$i >> 1", 32}, {"clamp($i, -20, 100)", 32},
    {"maximum($i, $j)", 64}, {"minimum($i, $j)", 64}, {"where($i < $j, $i, $j)", 64}, {"$i % 3 == $j % 3"},
    {"cast($i, i64) * 6364136223846793005 + $j", 1e18}, {"(cast($i, i64) << 33 | 5) // (abs($j) + 3) % 1000", 1000},
    {"cast($i, i64) - (1 << 40) < $j", 1}, {"(cast($i, i64) + 2**62) >> ($j & 63) & 255", 256},
};
// clang-format on

static const char *as_integer(Author *author, const Known *value) {
    return value->kind != EVT_F32 ? value->name
                                  : scope_printf(author->scope, "cast(%s * 16, i32)", author_tamed(author, value));
}

static const char *condition(Author *author, const Known *value) {
    int rank = value->shape.rank;
    if (rank >= 1 && dice_percent(author->dice, 8))
        return scope_printf(author->scope, "(index(-1, %s) >= %s)", value->name,
                            author_input(author, EVT_I64, &value->shape));
    if (rank >= 2 && dice_percent(author->dice, 25))
        return scope_printf(author->scope, "(index(-1, %s) <= index(-2, %s))", value->name, value->name);
    if (dice_percent(author->dice, 35))
        return author_input(author, EVT_BOOL, &value->shape);
    return scope_printf(author->scope, "(%s > 0.25)", author_partner(author, value, false));
}

static const char *placeholder(Author *author, const Known *value, char letter) {
    switch (letter) {
    case 'x':
        return value->name;
    case 't':
        return author_tamed(author, value);
    case 'i':
        return as_integer(author, value);
    case 'c':
        return condition(author, value);
    default:
        return author_partner(author, value, letter == 'j');
    }
}

const Known *step_map(Author *author, const Known *value) {
    Dice *dice = author->dice;
    Pattern pattern = dice_percent(dice, value->kind == EVT_F32 ? 12 : 45) ? PICK(dice, integer_patterns)
                      : dice_percent(dice, 35)                             ? PICK(dice, common_patterns)
                                                                           : PICK(dice, float_patterns);
    Text text = {author->scope};
    for (const char *at = pattern.text; *at; at++)
        if (*at == '$')
            text_append(&text, placeholder(author, value, *++at));
        else
            text_append_bytes(&text, at, 1);
    return author_assign(author, pattern.magnitude > 0 ? pattern.magnitude : 1.25 * value->magnitude, "%s",
                         text_string(&text));
}

const Known *step_cast(Author *author, const Known *value) {
    evt_type type = (evt_type)dice_between(author->dice, EVT_F32, TYPE_COUNT - 1);
    const char *name = type_name(type), *tamed = author_tamed(author, value);
    if (type == EVT_BOOL)
        return author_assign(author, 1, "cast(relu(%s), bool)", value->name);
    if (type == EVT_E8M0)
        return author_assign(author, 4, "cast(abs(%s), e8m0)", tamed);
    if (type_bits(type) <= 8 && dice_percent(author->dice, 15))
        return author_assign(author, 8, "unpack(cast(%s * 24, %s), %s)", tamed, ONE_TEXT(author->dice, "i8", "i32"),
                             name);
    if (type_is_float(type))
        return author_assign(author, fmin(value->magnitude, 4), "cast(%s, %s)", tamed, name);
    int scale = type_is_nibble(type) ? 2 : 24;
    return author_assign(author, 2 * scale, "cast(%s * %d, %s)", tamed, scale, name);
}

const Known *step_combine_with(Author *author, const Known *value, const char *expression) {
    return step_combine(author, value, &(Known){expression, .magnitude = 2});
}

const Known *step_combine(Author *author, const Known *left, const Known *right) {
    const char *first = author_tamed(author, left), *second = author_tamed(author, right);
    switch (dice_below(author->dice, 7)) {
    case 0:
        return author_assign(author, 4, "%s * %s", first, second);
    case 1:
        return author_assign(author, 4, "silu(%s) * %s", first, second);
    case 2:
        return author_assign(author, 2, "%s / (abs(%s) + 1)", first, second);
    case 3:
        return author_assign(author, 4, "%s * %s + %s", first, author_partner(author, left, false), second);
    case 4:
        return author_assign(author, left->magnitude + right->magnitude, "%s + 2 * %s", left->name, right->name);
    default:
        return author_assign(author, left->magnitude + right->magnitude, "%s - %s", left->name, right->name);
    }
}
