#include "cli/convolution.h"

#include "cli/options.h"
#include "ir/interleave.h"

#include <inttypes.h>
#include <string.h>

static const char *const shape_options[] = {[CONV_ACTIVATION] = "--input", [CONV_FILTER] = "--filter"};
static const char *const shape_placeholders[] = {[CONV_ACTIVATION] = "NxHxWxC", [CONV_FILTER] = "KxRxSxC"};

void settings_require_one_problem(Scope *scope, const Settings *settings) {
    static const char *const of_gemms[] = {"--gemm", "--layout-a", "--layout-b"};
    static const char *const of_convolutions[] = {"--input",    "--filter", "--pad",  "--stride",
                                                  "--dilation", "--groups", "--mode", "--interleave"};
    const char *misplaced = settings->conv.kinds ? option_given(settings, of_gemms, COUNT_OF(of_gemms))
                                                 : option_given(settings, of_convolutions, COUNT_OF(of_convolutions));
    if (misplaced && settings->conv.kinds)
        fail(scope, EVT_ERROR_ARGUMENT, "%s is for a GEMM, but this problem is a convolution", misplaced);
    if (misplaced)
        fail(scope, EVT_ERROR_ARGUMENT, "%s is for a convolution: add --conv fprop, dgrad or wgrad", misplaced);
}

/* The one value of a list, or 0 if it is empty. */
static int only_choice(Scope *scope, const char *option, unsigned choices) {
    if (choices & (choices - 1))
        fail(scope, EVT_ERROR_ARGUMENT, "%s takes several values only with 'check --sizes'", option);
    return choices ? __builtin_ctz(choices) : 0;
}

static bool extents_equal(const Extents *left, const Extents *right) {
    return left->rank == right->rank && memcmp(left->values, right->values, left->rank * sizeof(int64_t)) == 0;
}

static const char *text_of(Scope *scope, const Extents *extents) {
    return extents_text(scope, extents->rank, extents->values);
}

static void spread(Scope *scope, const char *option, const ByAxis *given, int rank, int32_t *first, int32_t *second) {
    if (given->count > 1 && given->count != rank)
        fail(scope, EVT_ERROR_ARGUMENT, "%s has %d values, but the convolution is %d-D", option, given->count, rank);
    for (int axis = 0; given->count && axis < rank; axis++) {
        first[axis] = given->first[given->count > 1 ? axis : 0];
        second[axis] = given->second[given->count > 1 ? axis : 0];
    }
}

static evt_convolution options_for_rank(Scope *scope, const ConvSettings *settings, evt_conv_kind kind, int rank) {
    evt_convolution options = {kind, (evt_conv_mode)only_choice(scope, "--mode", settings->modes), settings->groups,
                               settings->interleave};
    if (rank >= 1 && rank <= MAX_SPATIAL_RANK) { // any other is refused later, with both shapes
        spread(scope, "--pad", &settings->pad, rank, options.pad_before, options.pad_after);
        spread(scope, "--stride", &settings->stride, rank, options.stride, options.stride);
        spread(scope, "--dilation", &settings->dilation, rank, options.dilation, options.dilation);
    }
    return options;
}

static Shape shape_of(Sizes *sizes, const Extents *extents) {
    Shape shape = {extents->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = size_literal(sizes, extents->values[axis]);
    return shape;
}

static void require_countable(Scope *scope, const Extents *extents) {
    double count = 1;
    for (int axis = 0; axis < extents->rank; axis++)
        count *= extents->values[axis] ? (double)extents->values[axis] : 1;
    if (count > (double)TENSOR_MAX_ELEMENTS)
        fail(scope, EVT_ERROR_ARGUMENT, "a size overflows: the shape %s has over 2^48 elements",
             text_of(scope, extents));
}

static Extents accum_extents(Scope *scope, const evt_convolution *options, const Extents *a, const Extents *b) {
    require_countable(scope, a);
    require_countable(scope, b);
    Sizes *sizes = sizes_create(scope);
    Shape a_shape = shape_of(sizes, a), b_shape = shape_of(sizes, b);
    Shape accum = convolution_shape(convolution_settle(sizes, options, &a_shape, &b_shape), CONV_ACCUM);
    Extents extents = {accum.rank};
    for (int axis = 0; axis < accum.rank; axis++)
        extents.values[axis] = accum.extents[axis]->value;
    return extents;
}

/* Small and ragged, with channels that suit the fastest loads and the interleave. */
static void pick_shapes(const Job *job, Extents *shapes) {
    static const int64_t pixels[MAX_SPATIAL_RANK] = {5, 11, 13};
    const ConvSettings *settings = &job->settings->conv;
    int rank = 2;
    const ByAxis *lists[] = {&settings->pad, &settings->stride, &settings->dilation};
    for (int i = 0; i < COUNT_OF(lists); i++)
        rank = lists[i]->count > 1 ? lists[i]->count : rank;
    int64_t groups = settings->groups ? settings->groups : 1, unit = settings->interleave ? settings->interleave : 32;
    Extents input = {rank + 2, {2}}, filter = {rank + 2, {3 * unit * groups}};
    for (int axis = 0; axis < rank; axis++) {
        input.values[1 + axis] = pixels[axis + MAX_SPATIAL_RANK - rank];
        filter.values[1 + axis] = 3;
    }
    filter.values[rank + 1] = 2 * unit;
    input.values[rank + 1] = 2 * unit * groups;
    shapes[CONV_ACTIVATION] = input;
    shapes[CONV_FILTER] = filter;
    report_note(job->report, "no sizes were given, so the input is %s and the filter %s", text_of(job->scope, &input),
                text_of(job->scope, &filter));
}

static void take_file(Scope *scope, int operand, ConvTensor tensor, const Extents *file, Extents *shape) {
    if (file->rank == 0)
        fail(scope, EVT_ERROR_ARGUMENT, "%c is a scalar, but a convolution's operands have rank 3, 4 or 5",
             "AB"[operand]);
    if (shape->rank && !extents_equal(shape, file))
        fail(scope, EVT_ERROR_ARGUMENT, "%s gives %c the shape %s, but --in gives it %s", shape_options[tensor],
             "AB"[operand], text_of(scope, shape), text_of(scope, file));
    *shape = *file;
}

static void require_shape(Scope *scope, const Extents *shapes, ConvTensor tensor) {
    if (!shapes[tensor].rank)
        fail(scope, EVT_ERROR_ARGUMENT, "the shape of the %s is missing: give %s %s", shape_options[tensor] + 2,
             shape_options[tensor], shape_placeholders[tensor]);
}

static void settle_forward(Scope *scope, const evt_convolution *options, Extents *shapes) {
    require_shape(scope, shapes, CONV_ACTIVATION);
    require_shape(scope, shapes, CONV_FILTER);
    evt_convolution forward = *options;
    forward.kind = EVT_CONV_FPROP;
    Extents result = accum_extents(scope, &forward, &shapes[CONV_ACTIVATION], &shapes[CONV_FILTER]);
    if (shapes[CONV_RESULT].rank && !extents_equal(&shapes[CONV_RESULT], &result))
        fail(scope, EVT_ERROR_ARGUMENT,
             "the sizes disagree: the input %s and the filter %s give the output gradient, A, the shape %s, but --in "
             "gives it %s",
             text_of(scope, &shapes[CONV_ACTIVATION]), text_of(scope, &shapes[CONV_FILTER]), text_of(scope, &result),
             text_of(scope, &shapes[CONV_RESULT]));
    shapes[CONV_RESULT] = result;
}

static void take_smallest(const Job *job, const evt_convolution *options, Extents *shapes) {
    ConvTensor open = conv_tensor_at(options->kind, CONV_ACCUM);
    shapes[open] = accum_extents(job->scope, options, &shapes[conv_tensor_at(options->kind, ARGUMENT_A)],
                                 &shapes[conv_tensor_at(options->kind, ARGUMENT_B)]);
    bool is_strided = false;
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++)
        is_strided |= options->stride[axis] > 1;
    if (is_strided)
        report_note(job->report,
                    "with a stride, the files leave accum's shape open: this is the smallest, %s, and %s "
                    "gives another",
                    text_of(job->scope, &shapes[open]), shape_options[open]);
}

ConvProblem conv_problem_settle(const Job *job, const Extents *const files[2], MissingProblem missing) {
    Scope *scope = job->scope;
    const ConvSettings *settings = &job->settings->conv;
    evt_conv_kind kind = (evt_conv_kind)only_choice(scope, "--conv", settings->kinds);
    Extents shapes[CONV_TENSOR_COUNT] = {settings->input, settings->filter};
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        ConvTensor tensor = conv_tensor_at(kind, operand);
        if (files[operand])
            take_file(scope, operand, tensor, files[operand], &shapes[tensor]);
    }
    if (missing == PROBLEM_IS_PICKED && !shapes[CONV_ACTIVATION].rank && !shapes[CONV_FILTER].rank &&
        !files[ARGUMENT_A])
        pick_shapes(job, shapes);
    ConvTensor second = conv_tensor_at(kind, ARGUMENT_B), open = conv_tensor_at(kind, CONV_ACCUM);
    require_shape(scope, shapes, second);
    int rank = shapes[second].rank - 2;
    ConvProblem problem = {options_for_rank(scope, settings, kind, rank)};
    if (kind != EVT_CONV_FPROP && files[ARGUMENT_A] && !shapes[open].rank)
        take_smallest(job, &problem.options, shapes);
    settle_forward(scope, &problem.options, shapes);
    for (int axis = 0; kind != EVT_CONV_FPROP && axis < rank; axis++)
        problem.options.extents[axis] = shapes[open].values[1 + axis];
    for (int place = 0; place <= CONV_ACCUM; place++)
        problem.shapes[place] = shapes[conv_tensor_at(kind, place)];
    return problem;
}

evt_tensor conv_problem_store(Scope *scope, const ConvProblem *problem, int place, const evt_tensor *plain) {
    Extents extents = tensor_extents(plain);
    if (!problem->options.interleave || !extents_equal(&extents, &problem->shapes[place]))
        return *plain;
    Packing packing = conv_tensor_packing(conv_tensor_at(problem->options.kind, place));
    evt_tensor packed = tensor_packed_view(scope, plain, packing, problem->options.interleave);
    tensor_make_dense(&packed);
    return packed;
}
