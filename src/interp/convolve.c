#include "interp/convolve.h"

#include "interp/strides.h"

#include <string.h>

enum { D, H, W };
enum { FILTERS_AT_ONCE = 16 };

Conv conv_of(const Convolution *convolution) {
    if (!convolution)
        return (Conv){0};
    int64_t groups = convolution->groups->value;
    Conv conv = {convolution->kind,
                 convolution->flipped,
                 convolution->images->value,
                 groups,
                 convolution->channels->value / groups,
                 convolution->filters->value / groups};
    for (int axis = 0, given = convolution->rank - MAX_SPATIAL_RANK; axis < MAX_SPATIAL_RANK; axis++, given++) {
        if (given < 0)
            conv.axes[axis] = (ConvAxis){1, 1, 1, 0, 1, 1};
        else
            conv.axes[axis] = (ConvAxis){convolution->input[given]->value,  convolution->filter[given]->value,
                                         convolution->output[given]->value, convolution->pad_before[given]->value,
                                         convolution->stride[given]->value, convolution->dilation[given]->value};
    }
    return conv;
}

int64_t conv_taps(const Conv *conv) { return conv->axes[D].filter * conv->axes[H].filter * conv->axes[W].filter; }

int64_t conv_input_pixels(const Conv *conv) {
    return conv->images * conv->axes[D].input * conv->axes[H].input * conv->axes[W].input;
}

int64_t conv_output_pixels(const Conv *conv) {
    return conv->images * conv->axes[D].output * conv->axes[H].output * conv->axes[W].output;
}

ConvPlace conv_place(const Conv *conv, int64_t position) {
    int64_t columns = conv->kind == EVT_CONV_FPROP ? conv->filters : conv->channels;
    int64_t column = position % columns, row = position / columns;
    if (conv->kind == EVT_CONV_FPROP)
        return (ConvPlace){row / conv->groups, row % conv->groups, .filter = column};
    if (conv->kind == EVT_CONV_DGRAD)
        return (ConvPlace){row / conv->groups, row % conv->groups, .channel = column};
    int64_t filter = row / conv_taps(conv);
    return (ConvPlace){row % conv_taps(conv), filter / conv->filters, filter % conv->filters, column};
}

/* One axis of the loops of one site. */
typedef struct Loop {
    const ConvAxis *axis;
    int64_t at;         // the site's coordinate
    int64_t count;      // of taps; for wgrad, of output pixels
    int64_t met_extent; // of the tensor whose pixels they meet
} Loop;

/* Returns the site's image. */
static int64_t open_loops(const Conv *conv, int64_t site, Loop *loops) {
    for (int i = W; i >= D; i--) {
        const ConvAxis *axis = &conv->axes[i];
        if (conv->kind == EVT_CONV_FPROP)
            loops[i] = (Loop){axis, site % axis->output, axis->filter, axis->input}, site /= axis->output;
        else if (conv->kind == EVT_CONV_DGRAD)
            loops[i] = (Loop){axis, site % axis->input, axis->filter, axis->output}, site /= axis->input;
        else
            loops[i] = (Loop){axis, site % axis->filter, axis->output, axis->input}, site /= axis->filter;
    }
    return site;
}

/* The coordinate that one turn of a loop meets. */
static int64_t met_by(const Conv *conv, const Loop *loop, int64_t turn) {
    const ConvAxis *axis = loop->axis;
    bool is_wgrad = conv->kind == EVT_CONV_WGRAD;
    int64_t pixel = is_wgrad ? turn : loop->at, element = is_wgrad ? loop->at : turn;
    int64_t shift = (conv->flipped ? axis->filter - 1 - element : element) * axis->dilation - axis->pad;
    int64_t met = pixel * axis->stride + shift;
    if (conv->kind == EVT_CONV_DGRAD)
        met = (pixel - shift) % axis->stride ? -1 : (pixel - shift) / axis->stride;
    return met >= 0 && met < loop->met_extent ? met : CONV_PADDING;
}

/* Appends the coordinate that a turn meets to the number of a pixel. */
static int64_t descend(const Conv *conv, const Loop *loop, int64_t turn, int64_t outer) {
    int64_t met = outer == CONV_PADDING ? CONV_PADDING : met_by(conv, loop, turn);
    return met == CONV_PADDING ? CONV_PADDING : outer * loop->met_extent + met;
}

void conv_visit(const Conv *conv, int64_t site, ConvVisitor *visit, void *context) {
    Loop loops[MAX_SPATIAL_RANK];
    int64_t first = open_loops(conv, site, loops), own = 0;
    int64_t end = conv->kind == EVT_CONV_WGRAD ? conv->images : first + 1;
    for (int64_t image = first; image < end; image++)
        for (int64_t d = 0; d < loops[D].count; d++) {
            int64_t plane = descend(conv, &loops[D], d, image);
            for (int64_t h = 0; h < loops[H].count; h++) {
                int64_t row = descend(conv, &loops[H], h, plane);
                for (int64_t w = 0; w < loops[W].count; w++)
                    visit(context, own++, descend(conv, &loops[W], w, row));
            }
        }
}

bool conv_meets_padding(const Conv *conv, int64_t site) {
    Loop loops[MAX_SPATIAL_RANK];
    open_loops(conv, site, loops);
    for (int axis = D; axis <= W; axis++)
        for (int64_t turn = 0; turn < loops[axis].count; turn++)
            if (met_by(conv, &loops[axis], turn) == CONV_PADDING)
                return true;
    return false;
}

int64_t conv_input_met(const Conv *conv, int64_t tap, int64_t pixel) {
    Loop loops[MAX_SPATIAL_RANK];
    open_loops(conv, tap, loops);
    int64_t inner = loops[D].count * loops[H].count * loops[W].count, met = pixel / inner;
    for (int axis = D; axis <= W; axis++) {
        inner /= loops[axis].count;
        met = descend(conv, &loops[axis], pixel / inner % loops[axis].count, met);
    }
    return met;
}

const float *conv_arrange_filter(Scope *scope, const Conv *conv, const float *b) {
    if (conv->kind != EVT_CONV_FPROP)
        return b;
    int64_t taps = conv_taps(conv), channels = conv->channels, filters = conv->filters;
    int64_t count = conv->groups * filters * taps * channels;
    float *arranged = NEW(scope, float, count);
#pragma omp parallel for collapse(2) if (count >= PARALLEL_ELEMENTS)
    for (int64_t group = 0; group < conv->groups; group++)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t channel = 0; channel < channels; channel++)
                for (int64_t filter = 0; filter < filters; filter++)
                    arranged[((group * channels + channel) * taps + tap) * filters + filter] =
                        b[((group * filters + filter) * taps + tap) * channels + channel];
    return arranged;
}

/* One thread's share of accum: a pixel, or one tap of a few filters. */
typedef struct Task {
    const Conv *conv;
    int64_t taps;
    const float *a, *b;
    double *sums;
    int64_t first_filter, end_filter; // wgrad; counted across groups
} Task;

/* fprop and dgrad. */
WITH_WIDE_VECTORS static void add_tap(void *context, int64_t tap, int64_t pixel) {
    const Task *task = context;
    const Conv *conv = task->conv;
    bool is_fprop = conv->kind == EVT_CONV_FPROP;
    int64_t depth = is_fprop ? conv->channels : conv->filters, columns = is_fprop ? conv->filters : conv->channels;
    for (int64_t group = 0; pixel != CONV_PADDING && group < conv->groups; group++)
        for (int64_t i = group * depth; i < (group + 1) * depth; i++) {
            double factor = task->a[pixel * conv->groups * depth + i], *sums = task->sums + group * columns;
            const float *weights = task->b + (i * task->taps + tap) * columns;
            for (int64_t column = 0; column < columns; column++)
                sums[column] += factor * weights[column];
        }
}

/* wgrad. */
WITH_WIDE_VECTORS static void add_pixel(void *context, int64_t output, int64_t input) {
    const Task *task = context;
    const Conv *conv = task->conv;
    int64_t channels = conv->channels, group = task->first_filter / conv->filters;
    for (int64_t filter = task->first_filter; input != CONV_PADDING && filter < task->end_filter; filter++) {
        group += filter == (group + 1) * conv->filters;
        double factor = task->a[output * conv->groups * conv->filters + filter];
        double *sums = task->sums + filter * task->taps * channels;
        const float *activations = task->b + (input * conv->groups + group) * channels;
        for (int64_t channel = 0; channel < channels; channel++)
            sums[channel] += factor * activations[channel];
    }
}

static void compute_pixels(const Task *all, bool in_parallel) {
    const Conv *conv = all->conv;
    bool is_fprop = conv->kind == EVT_CONV_FPROP;
    int64_t pixels = is_fprop ? conv_output_pixels(conv) : conv_input_pixels(conv);
    int64_t columns = conv->groups * (is_fprop ? conv->filters : conv->channels);
#pragma omp parallel for schedule(guided) if (in_parallel)
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        Task task = *all;
        task.sums = memset(all->sums + pixel * columns, 0, sizeof(double) * (size_t)columns);
        conv_visit(conv, pixel, add_tap, &task);
    }
}

static void compute_filters(const Task *all, bool in_parallel) {
    const Conv *conv = all->conv;
    int64_t filters = conv->groups * conv->filters;
    fill_bytes(all->sums, 0, sizeof(double) * (size_t)(filters * all->taps * conv->channels));
#pragma omp parallel for collapse(2) schedule(guided) if (in_parallel)
    for (int64_t first = 0; first < filters; first += FILTERS_AT_ONCE)
        for (int64_t tap = 0; tap < all->taps; tap++) {
            Task task = *all;
            task.sums += tap * conv->channels;
            task.first_filter = first;
            task.end_filter = first + FILTERS_AT_ONCE < filters ? first + FILTERS_AT_ONCE : filters;
            conv_visit(conv, tap, add_pixel, &task);
        }
}

void conv_compute(Scope *scope, const Conv *conv, const float *a, const float *b, double *sums) {
    Scope *scratch = scope_child(scope);
    Task all = {conv, conv_taps(conv), a, conv_arrange_filter(scratch, conv, b), sums};
    double weights = (double)(conv->groups * conv->filters) * (double)(all.taps * conv->channels);
    bool in_parallel = (double)conv_output_pixels(conv) * weights >= 16.0 * PARALLEL_ELEMENTS;
    if (conv->kind == EVT_CONV_WGRAD)
        compute_filters(&all, in_parallel);
    else
        compute_pixels(&all, in_parallel);
    scope_destroy(scratch);
}
