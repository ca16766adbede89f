#include "check/accum_bounds.h"

#include "check/lone_dot.h"
#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "ir/matmul.h"

#include <string.h>

enum { COLUMNS_AT_ONCE = 64, TRACED_SUMS = 256 };

struct AccumBounds {
    Scope *scope;
    const Dag *dag;
    const Budget *budget;
    Product product;
    Summation *summations; // one for each part of k
    int has_uncertain_offsets;

    // If elements are summed as they are read.
    Scope *factor_scope;
    Factors *factors;

    // If all are computed beforehand.
    const DeviceProduct *on_device;
    Factor operands[2];     // their values turn into magnitudes
    Line *lines[2];         // all of an operand's for one part of k, then for the next
    Line *scale_lines[2];   // likewise; NULL if it has no scales
    int64_t line_counts[2]; // in one part
    double *sums, *magnitudes;
    double *outer_magnitudes; // NULL until an operand is uncertain
    double drift;             // a usual excursion, as a multiple of the magnitude over the root of k
};

static int64_t line_count(const Dag *dag, int which) {
    Product product = product_of(dag);
    int64_t depth = line_layout(&product, which).depth;
    return depth > 0 ? node_count(dag->accum->operands[which]) / depth : 0;
}

/* Groups along k are summed apart. Any other product has one part. */
static int64_t part_count(const Product *product) { return product->ragged == RAGGED_DEPTH ? product->groups : 1; }

static int64_t part_at(const Product *product, int64_t position) {
    return product->ragged == RAGGED_DEPTH ? position / product->n / product->m : 0;
}

static void describe_lines(const AccumBounds *bounds, int which, int64_t part) {
    const Factor *operand = &bounds->operands[which];
    LineLayout layout = line_layout(&bounds->product, which);
    GroupSpan rows =
        bounds->product.ragged == RAGGED_DEPTH ? product_group(&bounds->product, part) : (GroupSpan){0, layout.depth};
    int64_t count = bounds->line_counts[which], columns = layout.columns, matrices = count / columns;
    int64_t strips = (columns + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
    Line *all = memset(bounds->lines[which] + part * count, 0, sizeof(Line) * (size_t)count);
#pragma omp parallel for if (count * (rows.end - rows.begin) >= PARALLEL_ELEMENTS)
    for (int64_t task = 0; task < matrices * strips; task++) {
        int64_t matrix = task / strips, first = task % strips * COLUMNS_AT_ONCE;
        int64_t width = columns - first < COLUMNS_AT_ONCE ? columns - first : COLUMNS_AT_ONCE;
        Line *lines = all + matrix * columns + first;
        for (int64_t row = rows.begin; row < rows.end; row++)
            for (int64_t i = 0, at = (matrix * layout.depth + row) * columns + first; i < width; i++, at++)
                line_add(&lines[i], operand->values[at], operand_radius(operand, at));
    }
}

static void describe_scales(const AccumBounds *bounds, int which, const Factor *scales, int64_t part) {
    LineLayout layout = scale_layout(&bounds->product, which);
    GroupSpan blocks = blocks_of(&bounds->product, product_depth(&bounds->product, part));
    int64_t count = bounds->line_counts[which];
#pragma omp parallel for if (count * (blocks.end - blocks.begin) >= PARALLEL_ELEMENTS)
    for (int64_t line = 0; line < count; line++) {
        Line found = {0};
        for (int64_t block = blocks.begin; block < blocks.end; block++) {
            int64_t at = line_position(layout, line, block);
            line_add_scale(&found, scales->values[at], operand_radius(scales, at));
        }
        bounds->scale_lines[which][part * count + line] = found;
    }
}

static double limit_of(const AccumBounds *bounds, int which) {
    return denormal_limit(bounds->budget, bounds->dag->accum->operands[which]->type);
}

static void take_magnitudes(const Factor *operand, double limit) {
    int64_t count = operand->count;
#pragma omp parallel for if (count >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < count; i++)
        operand->values[i] = (float)nominal_magnitude(operand->values[i], limit);
}

static void add_radii(const Factor *operand, double limit) {
    int64_t count = operand->uncertain ? operand->count : 0;
#pragma omp parallel for if (count >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < count; i++)
        operand->values[i] = rounded_up(operand->values[i] + nominal(operand->radii[i], limit));
}

static void multiply(const AccumBounds *bounds, double *sums) {
    if (bounds->on_device)
        device_product_compute(bounds->scope, bounds->on_device, &bounds->product, sums);
    else
        product_compute(bounds->scope, &bounds->product, sums);
}

double accum_bounds_bytes(const Dag *dag, bool samples) {
    Product product = product_of(dag);
    double bytes = samples ? 0 : 2 * sizeof(double) * (double)node_count(dag->accum);
    for (int i = 0; i < 2; i++) {
        const Node *node = dag->accum->operands[i];
        bytes += samples && node->kind == NODE_ARGUMENT ? 0 : sizeof(float) * (double)node_count(node);
        bytes += sizeof(float) * (double)product_scale_count(dag, i);
        double lines = (double)line_count(dag, i) * (double)part_count(&product) * (dag_scale(dag, i) ? 2 : 1);
        bytes += samples ? 0 : sizeof(Line) * lines;
    }
    return bytes;
}

AccumBounds *accum_bounds_create(Scope *scope, const Dag *dag, const Budget *budget, const Device *device,
                                 bool samples) {
    AccumBounds *bounds = NEW(scope, AccumBounds, 1);
    *bounds = (AccumBounds){scope, dag, budget, product_of(dag)};
    bounds->product.ends = NEW(scope, int64_t, bounds->product.groups);
    bounds->summations = NEW(scope, Summation, part_count(&bounds->product));
    // An empty operand leaves nothing to compute beforehand, and no lines.
    if (samples || node_count(dag->accum->operands[0]) == 0 || node_count(dag->accum->operands[1]) == 0) {
        bounds->factors = NEW(scope, Factors, 2);
        return bounds;
    }
    for (int i = 0; i < 2; i++) {
        const Node *node = dag->accum->operands[i];
        bounds->operands[i] = (Factor){node, NEW(scope, float, node_count(node))};
        bounds->line_counts[i] = line_count(dag, i);
        bounds->lines[i] = NEW(scope, Line, bounds->line_counts[i] * part_count(&bounds->product));
        if (dag_scale(dag, i))
            bounds->scale_lines[i] = NEW(scope, Line, bounds->line_counts[i] * part_count(&bounds->product));
    }
    bounds->product.a = bounds->operands[0].values;
    bounds->product.b = bounds->operands[1].values;
    bounds->sums = NEW(scope, double, node_count(dag->accum));
    bounds->magnitudes = NEW(scope, double, node_count(dag->accum));
    if (device && node_count(dag->accum) > 0)
        bounds->on_device = device_product_create(scope, device, dag);
    return bounds;
}

/* Partial sums go further than a random walk where a few terms are large, or where signs come in long stretches. */
static double measure_drift(const AccumBounds *bounds, const Factor *scales) {
    const Factors factors[] = {factors_in_hand(bounds->operands[0], scales[0], bounds->budget),
                               factors_in_hand(bounds->operands[1], scales[1], bounds->budget)};
    int64_t count = node_count(bounds->dag->accum), traced = count < TRACED_SUMS ? count : TRACED_SUMS;
    double drifts[TRACED_SUMS], squares = 0, seen = 0;
#pragma omp parallel for if (traced * bounds->product.k >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < traced; i++) {
        int64_t position = traced == count ? i : (int64_t)(random_element(0, i) * (double)count);
        Dot dot = lone_dot(&bounds->product, factors, position);
        drifts[i] = dot.excursion / dot.magnitude * sqrt(bounds->summations[part_at(&bounds->product, position)].k);
    }
    for (int64_t i = 0; i < traced; i++)
        if (isfinite(drifts[i]))
            squares += drifts[i] * drifts[i], seen++;
    return seen > 0 ? sqrt(squares / seen) : INFINITY;
}

static void compute_whole(AccumBounds *bounds, const Domain *intervals, const evt_tensor *arguments) {
    const Node *accum = bounds->dag->accum;
    Factor scales[2];
    bool is_uncertain = false;
    Scope *scratch = scope_child(bounds->scope);
    for (int i = 0; i < 2; i++) {
        operand_evaluate(scratch, &bounds->operands[i], bounds->dag, intervals, arguments);
        scales[i] = scales_evaluate(scratch, bounds->dag, i, intervals, arguments);
        bounds->product.scales[i] = scales[i].values;
        is_uncertain |= bounds->operands[i].uncertain || scales[i].uncertain;
        for (int64_t part = 0; part < part_count(&bounds->product); part++) {
            describe_lines(bounds, i, part);
            if (scales[i].values)
                describe_scales(bounds, i, &scales[i], part);
        }
    }
    multiply(bounds, bounds->sums);
    if (bounds->budget->judges_wholes)
        bounds->drift = measure_drift(bounds, scales);
    if (type_is_float(accum->type) || is_uncertain) {
        for (int i = 0; i < 2; i++) {
            take_magnitudes(&bounds->operands[i], limit_of(bounds, i));
            take_magnitudes(&scales[i], 0);
        }
        multiply(bounds, bounds->magnitudes);
    }
    if (is_uncertain) {
        if (!bounds->outer_magnitudes)
            bounds->outer_magnitudes = NEW(bounds->scope, double, node_count(accum));
        for (int i = 0; i < 2; i++) {
            add_radii(&bounds->operands[i], limit_of(bounds, i));
            add_radii(&scales[i], 0);
        }
        multiply(bounds, bounds->outer_magnitudes);
    }
    scope_destroy(scratch);
}

static void note_uncertain(void *found, const WalkChunk *chunk) {
    for (int i = 0; i < chunk->count; i++)
        if (!interval_is_exact((const Interval *)chunk->elements + i)) {
#pragma omp atomic write
            *(int *)found = 1;
        }
}

static void find_groups(AccumBounds *bounds, const Domain *intervals, const evt_tensor *arguments) {
    const Dag *dag = bounds->dag;
    Scope *scratch = scope_child(bounds->scope);
    memcpy(bounds->product.ends, dag_interpret_ends(scratch, dag, arguments),
           sizeof(int64_t) * (size_t)bounds->product.groups);
    bounds->has_uncertain_offsets = 0;
    walk_run(scratch, &(Walk){dag, arguments, intervals, dag->accum->operands + ACCUM_OFFSETS, 1, note_uncertain,
                              &bounds->has_uncertain_offsets});
    scope_destroy(scratch);
}

/* Whether an operand is an input that holds only values of its type, as one of tf32 need not. */
static bool is_stored_rounded(const Node *operand, const evt_tensor *arguments) {
    if (operand->kind != NODE_ARGUMENT || operand->type != EVT_TF32)
        return false;
    const evt_tensor *tensor = &arguments[operand->argument];
    Strides strides = strides_of_tensor(tensor);
    for (int64_t i = 0, count = node_count(operand); i < count; i++) {
        int64_t offset = strides_offset(&strides, i);
        if (number_load(EVT_F32, tensor->data, offset) != number_load(EVT_TF32, tensor->data, offset))
            return false;
    }
    return true;
}

void accum_bounds_compute(AccumBounds *bounds, const Domain *intervals, const evt_tensor *arguments) {
    if (node_count(bounds->dag->accum) == 0)
        return;
    if (bounds->product.ragged)
        find_groups(bounds, intervals, arguments);
    const Node *const *operands = bounds->dag->accum->operands;
    bool has_nothing_to_cut = bounds->budget->operand_error > 0 && is_stored_rounded(operands[0], arguments) &&
                              is_stored_rounded(operands[1], arguments);
    for (int64_t part = 0; part < part_count(&bounds->product); part++) {
        Product alone = bounds->product;
        GroupSpan depth = product_depth(&alone, part);
        alone.k = depth.end - depth.begin;
        bounds->summations[part] = summation_of(bounds->budget, &alone, fmax(limit_of(bounds, 0), limit_of(bounds, 1)));
        if (has_nothing_to_cut)
            bounds->summations[part].operand_error = 0;
    }
    if (!bounds->factors) {
        compute_whole(bounds, intervals, arguments);
        return;
    }
    scope_destroy(bounds->factor_scope);
    bounds->factor_scope = scope_child(bounds->scope);
    for (int i = 0; i < 2; i++)
        bounds->factors[i] = factors_of(bounds->factor_scope, bounds->dag, i, bounds->budget, intervals, arguments);
}

static void find_matrix_lines(const AccumBounds *bounds, int64_t position, Dot *dot) {
    Meeting meeting = meeting_at(&bounds->product, position);
    int64_t part = part_at(&bounds->product, position);
    if (meeting.depth.begin == meeting.depth.end)
        return;
    dot->row = bounds->lines[0][part * bounds->line_counts[0] + meeting.lines[0]];
    dot->column = bounds->lines[1][part * bounds->line_counts[1] + meeting.lines[1]];
    for (int i = 0; bounds->product.block && i < 2; i++) {
        if (bounds->scale_lines[i])
            dot->scales[i] = bounds->scale_lines[i][part * bounds->line_counts[i] + meeting.lines[i]];
        else
            line_add_scale(&dot->scales[i], 1, 0);
    }
}

/* The lines of A that one pixel of accum sums over in one group, as one. Neighbouring elements share it. */
typedef struct Window {
    int64_t pixel, group, groups;
    const Line *lines;
    Line merged;
} Window;

static void add_to_window(void *context, int64_t tap, int64_t pixel) {
    Window *window = context;
    (void)tap;
    if (pixel != CONV_PADDING)
        line_merge(&window->merged, &window->lines[pixel * window->groups + window->group]);
}

static void find_convolution_lines(const AccumBounds *bounds, int64_t position, Window *window, Dot *dot) {
    const Conv *conv = &bounds->product.conv;
    ConvPlace place = conv_place(conv, position);
    int64_t filter = place.group * conv->filters + place.filter, channel = place.group * conv->channels + place.channel;
    bool is_wgrad = conv->kind == EVT_CONV_WGRAD;
    if (!is_wgrad && (window->pixel != place.site || window->group != place.group)) {
        *window = (Window){place.site, place.group, conv->groups, bounds->lines[0]};
        conv_visit(conv, place.site, add_to_window, window);
    }
    dot->row = is_wgrad ? bounds->lines[0][filter] : window->merged;
    dot->column = bounds->lines[1][conv->kind == EVT_CONV_FPROP ? filter : channel];

    // The sum takes all of this line but what meets padding, so a lone special that is not in the sum has met some.
    const Line *whole = is_wgrad ? &dot->row : &dot->column, *padded = is_wgrad ? &dot->column : &dot->row;
    bool lone_one_is_summed = whole->specials == 1 && !isfinite(dot->sum) && padded->specials == 0;
    dot->pads_a_special = whole->specials > 0 && !lone_one_is_summed && conv_meets_padding(conv, place.site);
}

static Dot computed_dot(const AccumBounds *bounds, int64_t position, Window *window) {
    Dot dot = {.sum = bounds->sums[position],
               bounds->magnitudes[position],
               bounds->outer_magnitudes ? bounds->outer_magnitudes[position] : 0};
    dot.excursion = bounds->drift * dot.magnitude / sqrt(bounds->summations[part_at(&bounds->product, position)].k);
    if (bounds->dag->convolution)
        find_convolution_lines(bounds, position, window, &dot);
    else
        find_matrix_lines(bounds, position, &dot);
    return dot;
}

void accum_bounds_read(const AccumBounds *bounds, const int64_t *positions, int count, Certainty certainty,
                       Interval *intervals) {
    Window window = {.pixel = -1};
    for (int i = 0; i < count; i++) {
        Dot dot = bounds->factors ? lone_dot(&bounds->product, bounds->factors, positions[i])
                                  : computed_dot(bounds, positions[i], &window);
        intervals[i] = dot_interval(&bounds->summations[part_at(&bounds->product, positions[i])], &dot, certainty);
        if (bounds->has_uncertain_offsets)
            intervals[i] = interval_anything(bounds->dag->accum->type, intervals[i].value);
    }
}
