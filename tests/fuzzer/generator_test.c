#include "codegen/pipeline.h"
#include "fuzz/generate.h"
#include "harness/scoped.h"
#include "ir/build.h"
#include "ir/matmul.h"
#include "support/text.h"

#include <string.h>

enum { CASES = 1500 };

extern const EmbeddedFile prelude_files[];

// clang-format off
#define FORMS(X) \
    X(LOOKUP_IN_INPUT) X(LOOKUP_IN_VALUE) X(PLACES_FROM_ACCUM) X(LOOKUP_BY_TOP) \
    X(SHORT_SCATTER) X(LONG_SCATTER) X(SHORT_TOP) X(SORTED_TOP) X(TOP_DOWN_COLUMNS) \
    X(STORE_BY_SLOTS) X(STORE_BY_SLICES) X(STORES_APART) X(STORES_OVERLAPPING) X(NORM_OF_THOUSANDS) \
    X(A_GATHERED) X(B_GATHERED) X(K_GATHERED) X(A_JOINED) X(B_JOINED) X(BOTH_JOINED_ALONG_K) X(FOUR_PARTS) \
    X(ALIGNED_PARTS) X(RAGGED_PARTS) X(OPERAND_TRANSPOSED) X(OPERAND_SLICED) X(OPERAND_RESHAPED) X(OPERAND_COMPUTED) \
    X(ROWS_IN_GROUPS) X(GATHERED_ROWS_IN_GROUPS) X(K_IN_GROUPS) X(GATHERED_K_IN_GROUPS) X(ONE_GROUP) X(MANY_GROUPS) \
    X(COMPUTED_OFFSETS) X(I64_OFFSETS) X(SCALE_OF_A_ALONE) X(SCALE_OF_B_ALONE) X(WIDE_SPAN_OF_A) X(WIDE_SPAN_OF_B) \
    X(SCALED_ROWS_IN_GROUPS) X(SCALED_K_IN_GROUPS) X(SCALED_INTEGERS) X(PART_OF_A_BLOCK) X(LOOKUP_BY_FIELDS)
// clang-format on
#define AS_NUMBER(name) name,
#define AS_TEXT(name) #name,
enum { FORMS(AS_NUMBER) FORM_COUNT };
static const char *const form_names[] = {FORMS(AS_TEXT)};

typedef struct Census {
    bool ops[OP_COUNT], reducers[REDUCER_COUNT], kinds[NODE_STORE + 1];
    bool forms[FORM_COUNT], index_types[TYPE_COUNT];
    bool ragged_types[TYPE_COUNT], field_types[TYPE_COUNT];
    bool operand_types[TYPE_COUNT], input_types[TYPE_COUNT], output_types[TYPE_COUNT];
    Text commands, notes;
} Census;

static int64_t extent_along(const Node *node, int axis) { return node->shape.extents[axis]->value; }

static const Node *below_views(const Node *node) {
    while (node_is_view(node))
        node = node->operands[0];
    return node;
}

static void count_indexing(Census *census, const Node *node, const bool *reads_accum) {
    bool *forms = census->forms;
    if (node->kind == NODE_GATHER) {
        const Node *places = below_views(node->operands[1]);
        forms[reads_accum[node->operands[0]->id] ? LOOKUP_IN_VALUE : LOOKUP_IN_INPUT] = true;
        forms[PLACES_FROM_ACCUM] |= reads_accum[places->id];
        forms[LOOKUP_BY_TOP] |= places->kind == NODE_TOP;
        forms[LOOKUP_BY_FIELDS] |= node_is_map(places, OP_FIELD);
        census->index_types[places->type] = true;
    } else if (node->kind == NODE_SCATTER) {
        forms[extent_along(node->operands[0], node->axis) <= 16 ? SHORT_SCATTER : LONG_SCATTER] = true;
    } else if (node->kind == NODE_TOP) {
        forms[extent_along(node, node->axis) <= 16 ? SHORT_TOP : SORTED_TOP] = true;
        forms[TOP_DOWN_COLUMNS] |= node->axis < node->shape.rank - 1;
    } else if (node->kind == NODE_STORE) {
        const Node *before = node->operands[STORE_BEFORE];
        forms[node->operand_count > STORE_PLACES ? STORE_BY_SLOTS : STORE_BY_SLICES] = true;
        if (before->kind == NODE_STORE)
            forms[stores_are_apart(before, node) ? STORES_APART : STORES_OVERLAPPING] = true;
    }
}

static void count_operands(Census *census, const Dag *dag) {
    bool *forms = census->forms;
    int joined_along_k = 0;
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++) {
        const Node *operand = dag->accum->operands[which], *source = below_views(operand);
        bool is_along_k = source->axis == dag_matmul(dag).k_axes[which];
        if (source->kind == NODE_GATHER)
            forms[is_along_k ? K_GATHERED : A_GATHERED + which] = true;
        if (source->kind == NODE_CONCAT) {
            joined_along_k += is_along_k;
            forms[A_JOINED + which] |= !is_along_k;
            forms[FOUR_PARTS] |= source->operand_count == 4;
            forms[extent_along(source->operands[0], source->axis) % 64 ? RAGGED_PARTS : ALIGNED_PARTS] = true;
        }
        forms[OPERAND_COMPUTED] |= source->kind == NODE_MAP;
        for (; operand != source; operand = operand->operands[0]) {
            forms[OPERAND_TRANSPOSED] |= operand->kind == NODE_PERMUTE;
            forms[OPERAND_SLICED] |= operand->kind == NODE_SLICE;
            forms[OPERAND_RESHAPED] |= operand->kind == NODE_RESHAPE && source->shape.rank > operand->shape.rank;
        }
    }
    forms[BOTH_JOINED_ALONG_K] |= joined_along_k == 2;
}

static void count_groups(Census *census, const Dag *dag) {
    bool *forms = census->forms, by_rows = dag_raggedness(dag) == RAGGED_ROWS;
    const Node *a = below_views(dag->accum->operands[ARGUMENT_A]), *offsets = dag->accum->operands[ACCUM_OFFSETS];
    forms[by_rows ? ROWS_IN_GROUPS : K_IN_GROUPS] = true;
    forms[by_rows ? GATHERED_ROWS_IN_GROUPS : GATHERED_K_IN_GROUPS] |= a->kind == NODE_GATHER && a->axis == !by_rows;
    forms[ONE_GROUP] |= extent_along(offsets, 0) == 1;
    forms[MANY_GROUPS] |= extent_along(offsets, 0) > 1000;
    forms[COMPUTED_OFFSETS] |= below_views(offsets)->kind != NODE_ARGUMENT;
    forms[I64_OFFSETS] |= offsets->type == EVT_I64;
    census->ragged_types[dag->accum->operands[ARGUMENT_A]->type] = true;
}

static void count_scales(Census *census, const Dag *dag) {
    bool *forms = census->forms;
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++) {
        forms[SCALE_OF_A_ALONE + which] |= !dag_scale(dag, 1 - which);
        forms[WIDE_SPAN_OF_A + which] |= dag_scale_span(dag, which) > 1;
    }
    forms[SCALED_ROWS_IN_GROUPS] |= dag_raggedness(dag) == RAGGED_ROWS;
    forms[SCALED_K_IN_GROUPS] |= dag_raggedness(dag) == RAGGED_DEPTH;
    forms[SCALED_INTEGERS] |= !type_is_float(dag->accum->operands[ARGUMENT_A]->type);
    forms[PART_OF_A_BLOCK] |= dag_matmul(dag).k->value % dag_scale_block(dag) != 0;
}

static void count_dag(Census *census, const Dag *dag) {
    bool *reads_accum = NEW(dag->scope, bool, dag->nodes.count);
    reads_accum[dag->accum->id] = true;
    if (dag->writes_product)
        count_operands(census, dag);
    if (dag_raggedness(dag))
        count_groups(census, dag);
    if (dag_scale_block(dag))
        count_scales(census, dag);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++)
            reads_accum[id] |= reads_accum[node->operands[i]->id];
        count_indexing(census, node, reads_accum);
        census->kinds[node->kind] = true;
        census->field_types[node->type] |= node_is_map(node, OP_FIELD) && id < dag->accum->id;
        census->ops[node->op] |= node->kind == NODE_MAP;
        census->reducers[node->reducer] |= node->kind == NODE_REDUCE;
    }
    census->operand_types[dag->accum->operands[ARGUMENT_A]->type] = true;
    for (int i = ARGUMENT_B + 1; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        (argument->is_output ? census->output_types : census->input_types)[argument->node->type] = true;
    }
}

/* Fails if a case is not valid, or if the planner refuses it. */
static Census take_census(Scope *scope) {
    Census census = {.commands = {scope}, .notes = {scope}};
    FuzzCase *fuzz_case = NEW(scope, FuzzCase, 1);
    for (int number = 0; number < CASES; number++) {
        Scope *round = scope_child(scope);
        fuzz_generate(round, &(FuzzDomain){1, 0, number % 2 ? ARCH_HOPPER : 0}, number, fuzz_case);
        CheckRequest request = case_request(round, fuzz_case);
        const Plan *plan = plan_build(round, request.dag, request_addressed_arguments(round, &request), request.options,
                                      target_for_arch(round, request.options->arch));
        count_dag(&census, request.dag);
        census.forms[NORM_OF_THOUSANDS] |=
            fuzz_case->gemm.n > 4000 && strstr(case_program(round, fuzz_case), "_norm(accum, X");
        text_printf(&census.commands, "%s\n", case_check_options(round, fuzz_case));
        for (int i = 0; i < plan->notes.count; i++)
            text_printf(&census.notes, "%s\n", plan->notes.items[i]);
        scope_destroy(round);
    }
    return census;
}

static void expect_whole_language(Scope *scope, const Census *census) {
    for (int op = 0; op < OP_COUNT; op++)
        cr_expect(census->ops[op], "no case has %s", op_table[op].name);
    for (int reducer = 0; reducer < REDUCER_COUNT; reducer++)
        cr_expect(census->reducers[reducer], "no case has %s", reducer_names[reducer]);
    for (int kind = 0; kind < COUNT_OF(census->kinds); kind++)
        cr_expect(census->kinds[kind], "no case has a node of kind %d", kind);
    for (int form = 0; form < FORM_COUNT; form++)
        cr_expect(census->forms[form], "no case has %s", form_names[form]);
    for (evt_type type = EVT_F32; (int)type < TYPE_COUNT; type++)
        cr_expect(census->index_types[type] || type_is_float(type) || type == EVT_BOOL, "no %s index", type_name(type));
    for (evt_type type = EVT_F32; (int)type < TYPE_COUNT; type++) {
        cr_expect(census->field_types[type] || type_bits(type) > 8 || type == EVT_BOOL, "no packed %s",
                  type_name(type));
        cr_expect(census->input_types[type] && census->output_types[type], "no %s tensor", type_name(type));
        cr_expect(census->operand_types[type] || type == EVT_I32 || type == EVT_I64 || type == EVT_BOOL,
                  "no %s product", type_name(type));
        cr_expect(census->ragged_types[type] || !census->operand_types[type], "no ragged %s product", type_name(type));
    }
    for (const char *def = prelude_files[0].text; (def = strstr(def + 1, "\ndef "));) {
        const char *name = def + strlen("\ndef ");
        name = scope_printf(scope, "%.*s", (int)strcspn(name, "("), name);
        cr_expect(*name == '_' || find_name(text_string(&census->commands), name), "no case calls %s", name);
    }
}

ScopedTest(generator, cases_are_valid_and_reach_everything) {
    static const char *const options[] = {
        "sm_75",
        "sm_80",
        "sm_86",
        "sm_89",
        "sm_90a",
        "accum=f16",
        "--math precise",
        "--fuse none",
        "pingpong",
        "--cluster 2",
        "--stages",
        "mode serial",
        "mode parallel",
        "--alignment",
        "--in-place",
        "fortran",
        "step2",
        "pad",
        "offset",
        "flip",
        "zero",
        "shared",
        "scalar",
        "x0x",
        "x1x",
        "A = ",
        "B: bf16 = ",
        "repeat(",
        "take_along_axis(",
        "matmul(",
        "[group_index()]",
        "block=16",
        "block=32",
        "block=64",
        "block=128",
        "--prepare B,",
        "--conv fprop",
        "--conv dgrad",
        "--conv wgrad",
        "--groups",
        "--dilation",
        "--mode convolution",
        "--interleave 32",
        "--interleave 64",
    };
    static const char *const notes[] = {
        "loaded by TMA",          "stored by TMA",         "in vectors",
        "along the rows",         "down the columns",      "once for each tile",
        "once for each row",      "once for each column",  "filter stays in shared memory",
        "span several tiles",     "is not fused",          "instructions for each element",
        "stores, and its budget", "loads, and its budget",
    };
    Census census = take_census(scope);
    expect_whole_language(scope, &census);
    for (int i = 0; i < COUNT_OF(options); i++)
        cr_expect(strstr(text_string(&census.commands), options[i]), "no case has '%s'", options[i]);
    for (int i = 0; i < COUNT_OF(notes); i++)
        cr_expect(strstr(text_string(&census.notes), notes[i]), "no plan says '%s'", notes[i]);
}

static const char *generated(Scope *scope, FuzzCase *fuzz_case, FuzzDomain domain, int number) {
    fuzz_generate(scope, &domain, number, fuzz_case);
    return case_check_options(scope, fuzz_case);
}

ScopedTest(generator, a_case_depends_on_its_seed_and_number_alone) {
    FuzzCase *fuzz_case = NEW(scope, FuzzCase, 1);
    const char *first = generated(scope, fuzz_case, (FuzzDomain){5}, 7);
    cr_expect_str_neq(generated(scope, fuzz_case, (FuzzDomain){5}, 8), first);
    cr_expect_str_neq(generated(scope, fuzz_case, (FuzzDomain){7}, 5), first);
    cr_expect_str_eq(generated(scope, fuzz_case, (FuzzDomain){5}, 7), first);
}

ScopedTest(generator, architectures_suit_the_request_and_the_gpu) {
    FuzzCase *fuzz_case = NEW(scope, FuzzCase, 1);
    for (int number = 0; number < 40; number++) {
        fuzz_generate(scope, &(FuzzDomain){0, 89, ARCH_HOPPER}, number, fuzz_case);
        cr_expect_eq(fuzz_case->options.arch, 89);
        fuzz_generate(scope, &(FuzzDomain){0, 0, 86}, number, fuzz_case);
        cr_expect_leq(fuzz_case->options.arch, 86);
        fuzz_generate(scope, &(FuzzDomain){0, 0, 120}, number, fuzz_case);
        cr_expect_neq(fuzz_case->options.arch, ARCH_HOPPER);
    }
}
