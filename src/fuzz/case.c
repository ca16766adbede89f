#include "fuzz/case.h"

#include "frontend/frontend.h"
#include "ir/aliasing.h"
#include "ir/interleave.h"
#include "ir/matmul.h"
#include "plan/options.h"
#include "support/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *const operand_names[2] = {[ARGUMENT_A] = "A", [ARGUMENT_B] = "B"};

void statement_set_text(Statement *statement, const char *text) {
    snprintf(statement->text, sizeof statement->text, "%s", text);
}

Statement *case_find(const FuzzCase *fuzz_case, Role role, const char *name) {
    for (int i = 0; i < fuzz_case->statement_count; i++)
        if (fuzz_case->statements[i].role == role && strcmp(fuzz_case->statements[i].name, name) == 0)
            return (Statement *)&fuzz_case->statements[i];
    return NULL;
}

bool continues_name(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

const char *find_name(const char *text, const char *name) {
    for (const char *at = text; (at = strstr(at, name)); at++)
        if ((at == text || !continues_name(at[-1])) && !continues_name(at[strlen(name)]))
            return at;
    return NULL;
}

static bool is_needed_itself(const FuzzCase *fuzz_case, const Statement *statement) {
    if (statement->role != ROLE_CONTENTS && statement->role != ROLE_STORE)
        return statement->is_output || statement->role == ROLE_TRANSFORM || statement->role == ROLE_PRODUCT;
    const Statement *contents = case_find(fuzz_case, ROLE_CONTENTS, statement->name);
    return contents && contents->is_output && case_find(fuzz_case, ROLE_STORE, statement->name);
}

static void find_needed(const FuzzCase *fuzz_case, bool *needed) {
    const Statement *statements = fuzz_case->statements;
    for (int i = fuzz_case->statement_count - 1; i >= 0; i--) {
        needed[i] = is_needed_itself(fuzz_case, &statements[i]);
        for (int user = i + 1; !needed[i] && user < fuzz_case->statement_count; user++)
            needed[i] = needed[user] && find_name(statements[user].text, statements[i].name);
    }
}

void case_prune(FuzzCase *fuzz_case) {
    bool needed[MOST_STATEMENTS];
    find_needed(fuzz_case, needed);
    int kept = 0;
    for (int i = 0; i < fuzz_case->statement_count; i++)
        if (needed[i])
            fuzz_case->statements[kept++] = fuzz_case->statements[i];
    memset(fuzz_case->statements + kept, 0, (size_t)(MOST_STATEMENTS - kept) * sizeof(Statement));
    fuzz_case->statement_count = kept;
}

static const FuzzCase *pruned(Scope *scope, const FuzzCase *fuzz_case) {
    FuzzCase *copy = scope_copy(scope, fuzz_case, 1, sizeof *copy);
    case_prune(copy);
    return copy;
}

const char *case_program(Scope *scope, const FuzzCase *fuzz_case) {
    fuzz_case = pruned(scope, fuzz_case);
    Text text = {scope}, outputs = {scope};
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        const Statement *statement = &fuzz_case->statements[i];
        text_append(&text, statement->name);
        evt_type type = statement->role == ROLE_OPERAND ? fuzz_case->types[*statement->name == 'B'] : statement->type;
        if (type)
            text_printf(&text, ": %s", type_name(type));
        if (statement->role == ROLE_STORE)
            text_printf(&text, "%s; ", statement->text);
        else if (statement->role == ROLE_INPUT || statement->role == ROLE_OPERAND || statement->role == ROLE_CONTENTS)
            text_printf(&text, "[%s]; ", *statement->text ? statement->text : "()");
        else
            text_printf(&text, " = %s; ", statement->text);
        if (statement->is_output)
            text_printf(&outputs, "%s%s", outputs.length ? ", " : "", statement->name);
    }
    text_printf(&text, "return %s", text_string(&outputs));
    return text_string(&text);
}

static evt_options *options_with_types(Scope *scope, const FuzzCase *fuzz_case) {
    LIST(evt_named_type) types = {0};
    evt_options *options = scope_copy(scope, &fuzz_case->options, 1, sizeof *options);
    options->size = sizeof *options;
    options->convolution = conv_case_options(&fuzz_case->conv);
    options->dtype = fuzz_case->types[ARGUMENT_A];
    if (fuzz_case->types[ARGUMENT_B] != options->dtype)
        PUSH(scope, types, (evt_named_type){"B", fuzz_case->types[ARGUMENT_B]});
    if (fuzz_case->has_f16_accum)
        PUSH(scope, types, (evt_named_type){"accum", EVT_F16});
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        const Statement *statement = &fuzz_case->statements[i];
        if (statement->is_output && statement->stored_type)
            PUSH(scope, types, (evt_named_type){statement->name, statement->stored_type});
    }
    LIST(const char *) prepared = {0};
    if (fuzz_case->prepares_b)
        PUSH(scope, prepared, operand_names[ARGUMENT_B]);
    for (int i = 0; fuzz_case->prepares_b && i < fuzz_case->statement_count; i++)
        if (fuzz_case->statements[i].is_prepared)
            PUSH(scope, prepared, fuzz_case->statements[i].name);
    options->prepared = prepared.items;
    options->prepared_count = (size_t)prepared.count;
    options->types = types.items;
    options->type_count = (size_t)types.count;
    return options;
}

evt_tensor case_shape(const FuzzCase *fuzz_case, int place) {
    if (fuzz_case->conv.kind)
        return conv_case_tensor(&fuzz_case->conv, place);
    const Placement *placements = fuzz_case->placements;
    if (place != CONV_ACCUM)
        return gemm_operand(&fuzz_case->gemm, &placements[place], place);
    evt_tensor a = case_shape(fuzz_case, ARGUMENT_A), b = case_shape(fuzz_case, ARGUMENT_B), accum = {0};
    for (; accum.rank + 2 < a.rank || accum.rank + 2 < b.rank; accum.rank++)
        accum.shape[accum.rank] = (a.rank > 2 && (a.shape[accum.rank] != 1 || b.rank <= 2) ? a : b).shape[accum.rank];
    if (a.rank > 1)
        accum.shape[accum.rank++] = fuzz_case->gemm.m;
    if (b.rank > 1)
        accum.shape[accum.rank++] = fuzz_case->gemm.n;
    return accum;
}

static evt_tensor operand_of(Scope *scope, const FuzzCase *fuzz_case, int which) {
    const ConvCase *conv = &fuzz_case->conv;
    evt_tensor tensor = case_shape(fuzz_case, which);
    tensor.name = operand_names[which];
    tensor.memory = EVT_DEVICE;
    tensor.type = type_stored(fuzz_case->types[which]);
    if (!conv->interleave)
        return tensor;
    return tensor_packed_view(scope, &tensor, conv_tensor_packing(conv_tensor_at(conv->kind, which)), conv->interleave);
}

static Problem problem_of(Scope *scope, const FuzzCase *fuzz_case, const evt_options *options) {
    LIST(evt_tensor) tensors = {0};
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++)
        if (!case_find(fuzz_case, ROLE_OPERAND, operand_names[which]))
            PUSH(scope, tensors, operand_of(scope, fuzz_case, which));
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        const Statement *input = &fuzz_case->statements[i];
        if (input->role == ROLE_INPUT && input->placement.is_scalar)
            PUSH(scope, tensors, (evt_tensor){input->name, NULL, EVT_DEVICE, type_stored(input->type)});
    }
    Problem problem = {tensors.items, tensors.count, *options};
    if (!fuzz_case->conv.kind)
        gemm_sizes_expect(scope, fuzz_case->gemm, &problem);
    return problem;
}

static int argument_named(Scope *scope, const Dag *dag, const char *name) {
    int argument = dag_find_argument(dag, name);
    if (argument < 0)
        fail(scope, EVT_ERROR_ARGUMENT, "the program has no tensor '%s'", name);
    return argument;
}

static Order usual_order(const Dag *dag, int source) {
    return source == ARGUMENT_B && !dag->convolution ? ORDER_COLUMN : ORDER_ROW;
}

static void place(Scope *scope, const Placement *placement, Order usual, evt_tensor *tensor, CheckPlacement *where) {
    placement_apply(scope, placement, usual, tensor);
    where->offset = placement->offset;
    if (where->offset * type_bits(tensor->type) % 8)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' would start in the middle of a byte", tensor->name);
}

static void require_legal_in_place(Scope *scope, const CheckRequest *request) {
    const Dag *dag = request->dag;
    const evt_tensor *arguments = request_addressed_arguments(scope, request);
    for (int output = 0; output < dag->arguments.count; output++) {
        const char *name = request->placements[output].in_place;
        if (!name)
            continue;
        int input = argument_named(scope, dag, name);
        if (dag->arguments.items[input].by_value || arguments[input].rank != arguments[output].rank ||
            memcmp(arguments[input].shape, arguments[output].shape, sizeof arguments->shape) != 0 ||
            !is_in_place(dag, arguments, output, input))
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' does not fit the place of '%s'", arguments[output].name, name);
    }
    dag_check_in_place(scope, dag, arguments);
}

CheckRequest case_request(Scope *scope, const FuzzCase *fuzz_case) {
    fuzz_case = pruned(scope, fuzz_case);
    const char *text = case_program(scope, fuzz_case);
    const evt_options *options = options_with_types(scope, fuzz_case);
    Problem problem = problem_of(scope, fuzz_case, options);
    const Dag *dag = frontend_build(scope, frontend_parse(scope, "<program>", text, strlen(text)), &problem);
    evt_tensor *arguments = problem_arguments(scope, &problem, dag);
    CheckPlacement *placements = NEW(scope, CheckPlacement, dag->arguments.count);
    const int *sources = dag_operand_sources(scope, dag);
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++)
        place(scope, &fuzz_case->placements[which], usual_order(dag, sources[which]), &arguments[which],
              &placements[which]);
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        const Statement *statement = &fuzz_case->statements[i];
        if (statement->role != ROLE_INPUT && !statement->is_output)
            continue;
        int number = argument_named(scope, dag, statement->name);
        place(scope, &statement->placement, usual_order(dag, sources[number]), &arguments[number], &placements[number]);
        placements[number].in_place = *statement->in_place ? statement->in_place : NULL;
    }
    CheckRequest request = {dag, arguments, placements, options, .fills = fuzz_case->fills, .seed = fuzz_case->seed};
    require_legal_in_place(scope, &request);
    return request;
}

evt_tensor *request_addressed_arguments(Scope *scope, const CheckRequest *request) {
    int count = request->dag->arguments.count;
    evt_tensor *tensors = scope_copy(scope, request->arguments, (size_t)count, sizeof *tensors);
    for (int i = 0; i < count; i++) {
        const CheckPlacement *placement = &request->placements[i];
        uintptr_t address = ((uintptr_t)(i + 1) << 40) + placement->offset * type_bits(tensors[i].type) / 8;
        tensors[i].data = (void *)address; // NOLINT(performance-no-int-to-ptr)
        if (placement->in_place) {
            const evt_tensor *input = &tensors[argument_named(scope, request->dag, placement->in_place)];
            tensors[i].data = input->data;
            memcpy(tensors[i].strides, input->strides, sizeof input->strides);
        }
    }
    return tensors;
}

static void append_placement(Text *text, const char *name, const Placement *placement) {
    const char *words = placement_text(text->scope, placement);
    if (*words)
        text_printf(text, " --place %s=%s", name, words);
}

const char *case_check_options(Scope *scope, const FuzzCase *fuzz_case) {
    fuzz_case = pruned(scope, fuzz_case);
    const evt_options *options = options_with_types(scope, fuzz_case);
    Text text = {scope};
    text_printf(&text, "-e '%s' %s%s", case_program(scope, fuzz_case), fuzz_case->conv.kind ? "" : "--gemm ",
                fuzz_case->conv.kind ? conv_case_text(scope, &fuzz_case->conv)
                                     : gemm_sizes_text(scope, &fuzz_case->gemm));
    text_printf(&text, " --dtype %s", type_name(options->dtype));
    for (size_t i = 0; i < options->type_count; i++)
        text_printf(&text, " --type %s=%s", options->types[i].name, type_name(options->types[i].type));
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++)
        append_placement(&text, operand_names[which], &fuzz_case->placements[which]);
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        const Statement *statement = &fuzz_case->statements[i];
        if (statement->role == ROLE_INPUT || statement->is_output)
            append_placement(&text, statement->name, &statement->placement);
        if (statement->is_output && *statement->in_place)
            text_printf(&text, " --in-place %s=%s", statement->name, statement->in_place);
    }
    for (size_t i = 0; i < options->prepared_count; i++)
        text_printf(&text, "%s%s", i ? "," : " --prepare ", options->prepared[i]);
    text_printf(&text, " --arch %s%s", target_arch_name(scope, options->arch), options_text(scope, options, ~0U));
    const char *separator = " --fill ";
    for (int fill = 0; fill < FILL_COUNT; fill++)
        if (fuzz_case->fills >> fill & 1) {
            text_printf(&text, "%s%s", separator, fill_names[fill]);
            separator = ",";
        }
    text_printf(&text, " --seed %" PRIu64, fuzz_case->seed);
    return text_string(&text);
}
