/* A move is a numbered family of simplifications. Each makes the case strictly simpler, or leaves it as it is, so
 * shrinking ends. Whether the result is still valid is for the trial to find, which costs no compile. */
#include "fuzz/shrink.h"

#include "plan/options.h"
#include "support/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* False if the family has no such member. */
typedef bool Move(FuzzCase *fuzz_case, int choice);

static void reset_options(FuzzCase *fuzz_case) {
    fuzz_case->options = (evt_options){.arch = fuzz_case->options.arch, .split_k = fuzz_case->options.split_k > 0};
    fuzz_case->prepares_b = false;
}

static void reset_placements(FuzzCase *fuzz_case) {
    memset(fuzz_case->placements, 0, sizeof fuzz_case->placements);
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        memset(&fuzz_case->statements[i].placement, 0, sizeof(Placement));
        memset(fuzz_case->statements[i].in_place, 0, NAME_BYTES);
    }
}

static void reset_program(FuzzCase *fuzz_case) {
    memset(fuzz_case->statements, 0, sizeof fuzz_case->statements);
    fuzz_case->statement_count = 1;
    fuzz_case->statements[0] = (Statement){ROLE_VALUE, "D", EVT_TYPE_UNSET, "accum", true};
}

static void reset_types(FuzzCase *fuzz_case) {
    const Statement *product = case_find(fuzz_case, ROLE_PRODUCT, "accum");
    for (Statement *input = fuzz_case->statements; product && input < product; input++)
        input->type = *input->name == OPERAND_PART_LETTER ? EVT_F16 : input->type;
    for (int i = 0; i < fuzz_case->statement_count; i++)
        if (fuzz_case->statements[i].role == ROLE_TRANSFORM)
            fuzz_case->statements[i].type = EVT_TYPE_UNSET;
    fuzz_case->types[ARGUMENT_A] = fuzz_case->types[ARGUMENT_B] = EVT_F16;
    fuzz_case->has_f16_accum = false;
}

/* Tells a fault of the epilogue from one of the convolution. */
static void reset_to_gemm(FuzzCase *fuzz_case) {
    if (!fuzz_case->conv.kind)
        return;
    evt_tensor accum = case_shape(fuzz_case, CONV_ACCUM);
    int columns = (int)accum.shape[accum.rank - 1];
    fuzz_case->gemm =
        (GemmSizes){.m = columns ? tensor_count(&accum) / columns : 0, columns, conv_case_depth(&fuzz_case->conv)};
    fuzz_case->conv = (ConvCase){0};
}

/* Most of a case has nothing to do with its failure, so these save many small steps. */
static bool reset_a_whole_part(FuzzCase *fuzz_case, int choice) {
    static void (*const resets[])(FuzzCase *) = {reset_program, reset_options, reset_placements, reset_types,
                                                 reset_to_gemm};
    if (choice < COUNT_OF(resets))
        resets[choice](fuzz_case);
    return choice < COUNT_OF(resets);
}

static bool keep_one_fill(FuzzCase *fuzz_case, int choice) {
    if (choice < FILL_COUNT && fuzz_case->fills >> choice & 1)
        fuzz_case->fills = 1U << choice;
    return choice < FILL_COUNT;
}

static bool end_the_program_at(FuzzCase *fuzz_case, int choice) {
    if (choice >= fuzz_case->statement_count)
        return false;
    for (int i = 0; fuzz_case->statements[choice].role == ROLE_VALUE && i < fuzz_case->statement_count; i++)
        fuzz_case->statements[i].is_output = i == choice;
    return true;
}

/* An output, a transform, a store, or the product in favour of A @ B. */
static bool drop_effect(FuzzCase *fuzz_case, int choice) {
    if (choice >= fuzz_case->statement_count)
        return false;
    Statement *statement = &fuzz_case->statements[choice];
    statement->is_output = false;
    if (statement->role == ROLE_TRANSFORM || statement->role == ROLE_PRODUCT || statement->role == ROLE_STORE) {
        statement->role = ROLE_VALUE;
        snprintf(statement->name, sizeof statement->name, "_");
    }
    return true;
}

/* 0 unless the product is ragged. */
static int group_count(const FuzzCase *fuzz_case) {
    const Statement *offsets = case_find(fuzz_case, ROLE_INPUT, OFFSETS_NAME);
    return offsets ? (int)strtol(offsets->text, NULL, 10) : 0;
}

/* One side of a written product becomes A or B as the problem gives it; or, as a third choice, B with its groups. */
static bool reset_one_operand(FuzzCase *fuzz_case, int choice) {
    Statement *product = case_find(fuzz_case, ROLE_PRODUCT, "accum");
    char names[2][NAME_BYTES], rest[STATEMENT_BYTES / 2] = "";
    int which = choice ? ARGUMENT_B : ARGUMENT_A;
    Statement *declaration = case_find(fuzz_case, ROLE_OPERAND, operand_names[which]);
    bool keeps_groups = choice == 2 && declaration && group_count(fuzz_case);
    if ((choice > ARGUMENT_B && !keeps_groups) || !product ||
        (sscanf(product->text, "matmul(%7[^,], %7[^,)]%119[^\n]", names[0], names[1], rest) != 3 &&
         sscanf(product->text, "%7s @ %7s", names[0], names[1]) != 2))
        return false;
    snprintf(names[which], NAME_BYTES, "%s", operand_names[which]);
    if (*rest == ',')
        snprintf(product->text, sizeof product->text, "matmul(%s, %s%s", names[0], names[1], rest);
    else
        snprintf(product->text, sizeof product->text, "%s @ %s", names[0], names[1]);
    if (keeps_groups)
        snprintf(declaration->text, sizeof declaration->text, "%d, k, n", group_count(fuzz_case));
    else if (declaration)
        *declaration = (Statement){ROLE_VALUE, "_"};
    return true;
}

/* For words that only their unpacking suits, and operands that have changed places. */
static bool reset_both_operands(FuzzCase *fuzz_case, int choice) {
    if (choice > 1 || !reset_one_operand(fuzz_case, ARGUMENT_A) || !reset_one_operand(fuzz_case, 1 + choice))
        return false;
    fuzz_case->types[ARGUMENT_B] = fuzz_case->types[ARGUMENT_A];
    return true;
}

/* The offsets go, or computed ones give way to an input. */
static bool reset_offsets(FuzzCase *fuzz_case, int choice) {
    Statement *product = case_find(fuzz_case, ROLE_PRODUCT, "accum");
    Statement *input = case_find(fuzz_case, ROLE_INPUT, OFFSETS_NAME);
    char *keyword = product && input && choice < 2 ? strstr(product->text, ", offsets=") : NULL;
    if (!keyword)
        return false;
    snprintf(keyword, sizeof product->text - (size_t)(keyword - product->text), "%s)",
             choice ? ", offsets=" OFFSETS_NAME : "");
    snprintf(input->text, sizeof input->text, "%d", group_count(fuzz_case));
    return true;
}

static bool drop_scaling(FuzzCase *fuzz_case, int choice) {
    static const char *const keywords[] = {", scale_a=", ", scale_b=", ", block="};
    Statement *product = case_find(fuzz_case, ROLE_PRODUCT, "accum");
    char *keyword = product && choice < COUNT_OF(keywords) ? strstr(product->text, keywords[choice]) : NULL;
    if (keyword) {
        const char *next = keyword + 1 + strcspn(keyword + 1, ",)");
        memmove(keyword, next, strlen(next) + 1);
    }
    return choice < COUNT_OF(keywords);
}

/* A store gives way to an ordinary output of its value. */
static bool unstore(FuzzCase *fuzz_case, int choice) {
    if (choice >= fuzz_case->statement_count)
        return false;
    Statement *statement = &fuzz_case->statements[choice], output = {ROLE_VALUE, .is_output = true};
    if (statement->role != ROLE_STORE)
        return true;
    snprintf(output.name, sizeof output.name, "S%d", choice % MOST_STATEMENTS);
    statement_set_text(&output, strstr(statement->text, "] = ") + strlen("] = "));
    *statement = output;
    return true;
}

static void replace_name(char *text, const char *name, const char *replacement) {
    char changed[STATEMENT_BYTES];
    for (const char *at; (at = find_name(text, name));) {
        int length =
            snprintf(changed, sizeof changed, "%.*s%s%s", (int)(at - text), text, replacement, at + strlen(name));
        if (length >= STATEMENT_BYTES)
            return;
        memcpy(text, changed, (size_t)length + 1);
    }
}

/* The choice is a statement and something before it, or accum. A value gives way to one of its operands, and an input
 * to a constant. */
static bool bypass_statement(FuzzCase *fuzz_case, int choice) {
    int number = fuzz_case->statement_count - 1 - choice / MOST_STATEMENTS, source = choice % MOST_STATEMENTS;
    if (number < 0)
        return false;
    Statement *statement = &fuzz_case->statements[number];
    const char *replacement = source < number ? fuzz_case->statements[source].name : "accum";
    if (statement->role == ROLE_INPUT && source == 0)
        replacement = "2";
    else if (statement->role != ROLE_VALUE || source > number || !find_name(statement->text, replacement))
        return true;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s", replacement);
    if (statement->is_output)
        snprintf(statement->text, sizeof statement->text, "%s", name);
    for (int user = number + 1; user < fuzz_case->statement_count; user++)
        replace_name(fuzz_case->statements[user].text, statement->name, name);
    return true;
}

/* The choice is a statement and a place in its text. A call or a bracket that opens there gives way to the first value
 * or input within it. */
static bool unwrap_brackets(FuzzCase *fuzz_case, int choice) {
    int number = choice / STATEMENT_BYTES, begin = choice % STATEMENT_BYTES, end = begin + 1;
    if (number >= fuzz_case->statement_count)
        return false;
    char *text = fuzz_case->statements[number].text, changed[STATEMENT_BYTES];
    if (begin >= (int)strlen(text) || text[begin] != '(')
        return true;
    for (int depth = 1; depth > 0; end++)
        depth += (text[end] == '(') - (text[end] == ')');
    const char *first = text + end, *inner = NULL;
    for (int source = -1; source < number; source++) {
        const char *name = source < 0 ? "accum" : fuzz_case->statements[source].name,
                   *at = find_name(text + begin, name);
        if (at && at < first) {
            first = at;
            inner = name;
        }
    }
    while (begin > 0 && continues_name(text[begin - 1]))
        begin--;
    if (inner)
        memcpy(text, changed,
               1 + (size_t)snprintf(changed, sizeof changed, "%.*s%s%s", begin, text, inner, text + end));
    return true;
}

static bool reset_one_type(FuzzCase *fuzz_case, int choice) {
    if (choice >= fuzz_case->statement_count) {
        fuzz_case->has_f16_accum = false;
        return choice == fuzz_case->statement_count;
    }
    Statement *statement = &fuzz_case->statements[choice];
    bool is_declared = statement->role == ROLE_INPUT || statement->role == ROLE_CONTENTS;
    statement->type = is_declared ? type_widened(statement->type) : EVT_TYPE_UNSET;
    statement->stored_type = EVT_TYPE_UNSET;
    return true;
}

static bool reset_one_option(FuzzCase *fuzz_case, int choice) {
    evt_options *options = &fuzz_case->options;
    if (choice < KERNEL_OPTION_COUNT)
        option_clear(&kernel_options[choice], options);
    else if (choice > KERNEL_OPTION_COUNT)
        fuzz_case->prepares_b = false;
    else if (options->split_k > 2)
        options->split_k = 2;
    return choice <= KERNEL_OPTION_COUNT + 1;
}

/* The choice is a tensor and a part of its placement. */
static bool reset_one_placement(FuzzCase *fuzz_case, int choice) {
    enum { PARTS = 7 };
    int tensor = choice / PARTS - 2, part = choice % PARTS;
    if (tensor >= fuzz_case->statement_count)
        return false;
    Placement *placement = tensor < 0 ? &fuzz_case->placements[tensor + 2] : &fuzz_case->statements[tensor].placement;
    placement->order = part == 0 ? ORDER_USUAL : placement->order;
    placement->step = part == 1 ? 0 : placement->step;
    placement->pad = part == 2 ? 0 : placement->pad;
    placement->offset = part == 3 ? 0 : placement->offset;
    placement->flipped = part == 4 ? 0 : placement->flipped;
    placement->zeroed = part == 5 ? 0 : placement->zeroed;
    if (part == 6) {
        placement->is_shared = placement->is_vector = placement->is_scalar = false;
        placement->broadcast = 0;
        if (tensor >= 0)
            fuzz_case->statements[tensor].in_place[0] = '\0';
    }
    return true;
}

static bool drop_leading_axis(FuzzCase *fuzz_case, int choice) {
    GemmSizes *gemm = &fuzz_case->gemm;
    gemm->leading_count -= choice == 0 && gemm->leading_count;
    for (int which = 0; which < 2; which++) {
        fuzz_case->placements[which].broadcast &= (1U << gemm->leading_count) - 1;
        fuzz_case->placements[which].is_shared &= gemm->leading_count > 0;
    }
    return choice == 0;
}

/* Faults tend to need an alignment, or to need it broken, so there are extents of both kinds. */
static bool shorten_one_size(FuzzCase *fuzz_case, int choice) {
    static const int extents[] = {1, 2, 8, 17, 64, 65, 128, 136, 256, 264, 512};
    int size = choice / (COUNT_OF(extents) + 1), step = choice % (COUNT_OF(extents) + 1);
    int64_t *extent = gemm_size(&fuzz_case->gemm, size);
    if (!extent)
        return false;
    int64_t shorter = step < COUNT_OF(extents) ? extents[step] : (*extent + 1) / 2;
    *extent = shorter < *extent ? shorter : *extent;
    return true;
}

/* The number changes wherever a declaration has it. */
static bool use_fewer_groups(FuzzCase *fuzz_case, int choice) {
    int groups = group_count(fuzz_case);
    const int counts[] = {1, 2, 3, 8, 33, (groups + 1) / 2};
    if (choice >= COUNT_OF(counts))
        return false;
    char before[16], after[16];
    snprintf(before, sizeof before, "%d", groups);
    snprintf(after, sizeof after, "%d", counts[choice]);
    for (int i = 0; counts[choice] > 0 && counts[choice] < groups && i < fuzz_case->statement_count; i++)
        if (fuzz_case->statements[i].role == ROLE_INPUT || fuzz_case->statements[i].role == ROLE_OPERAND)
            replace_name(fuzz_case->statements[i].text, before, after);
    return true;
}

static bool simplify_convolution(FuzzCase *fuzz_case, int choice) {
    return conv_case_simplify(&fuzz_case->conv, choice);
}

static Move *const moves[] = {reset_a_whole_part,  end_the_program_at, drop_effect,          reset_one_operand,
                              reset_offsets,       drop_scaling,       reset_both_operands,  unstore,
                              bypass_statement,    unwrap_brackets,    keep_one_fill,        drop_leading_axis,
                              shorten_one_size,    use_fewer_groups,   simplify_convolution, reset_one_option,
                              reset_one_placement, reset_one_type};

static bool are_alike(Scope *scope, const FuzzCase *left, const FuzzCase *right) {
    if (memcmp(left, right, sizeof *left) == 0) // NOLINT(bugprone-suspicious-memory-comparison): only a shortcut
        return true;
    Scope *texts = scope_child(scope);
    bool alike = strcmp(case_check_options(texts, left), case_check_options(texts, right)) == 0;
    scope_destroy(texts);
    return alike;
}

bool shrinker_propose(Scope *scope, Shrinker *shrinker, FuzzCase *candidate) {
    while (shrinker->move < COUNT_OF(moves) || shrinker->has_improved) {
        if (shrinker->move >= COUNT_OF(moves)) {
            shrinker->move = 0;
            shrinker->has_improved = false;
        }
        *candidate = shrinker->best;
        if (!moves[shrinker->move](candidate, shrinker->choice++)) {
            shrinker->move++;
            shrinker->choice = 0;
        } else if (!are_alike(scope, candidate, &shrinker->best)) {
            case_prune(candidate);
            return true;
        }
    }
    return false;
}

void shrinker_accept(Shrinker *shrinker, const FuzzCase *candidate) {
    shrinker->best = *candidate;
    shrinker->has_improved = true;
    shrinker->choice--; // the statements may have moved up, or the move may apply again
}
