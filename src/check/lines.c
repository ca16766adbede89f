#include "check/lines.h"

LineLayout line_layout(const Product *product, int operand) {
    const Conv *conv = &product->conv;
    bool is_a = operand == ARGUMENT_A;
    switch (conv->kind) {
    case EVT_CONV_FPROP:
        return (LineLayout){is_a ? conv->channels : product->k, 1};
    case EVT_CONV_DGRAD:
        return is_a ? (LineLayout){conv->filters, 1} : (LineLayout){product->k, conv->channels};
    case EVT_CONV_WGRAD:
        return is_a ? (LineLayout){product->k, conv->groups * conv->filters}
                    : (LineLayout){conv_input_pixels(conv), conv->groups * conv->channels};
    default:
        return (LineLayout){product->k, is_a ? 1 : product->n};
    }
}

/* Of positive numbers. */
static int64_t greatest_common_divisor(int64_t left, int64_t right) {
    for (int64_t rest; (rest = left % right) != 0; right = rest)
        left = right;
    return right;
}

WindowAxis window_axis(const Conv *conv, int axis) {
    const ConvAxis *sizes = &conv->axes[axis];
    WindowAxis window = {sizes->input, sizes->filter, sizes->dilation};
    if (conv->kind == EVT_CONV_DGRAD) {
        int64_t common = greatest_common_divisor(sizes->stride, sizes->dilation), tap_step = sizes->stride / common;
        window = (WindowAxis){sizes->output, (sizes->filter + tap_step - 1) / tap_step, sizes->dilation / common};
    }
    int64_t room = (window.extent + window.spacing - 1) / window.spacing;
    window.count = window.count < room ? window.count : room;
    return window;
}

int64_t longest_sum(const Product *product) {
    int64_t length = line_layout(product, ARGUMENT_A).depth;
    for (int axis = 0; sums_over_windows(product) && axis < MAX_SPATIAL_RANK; axis++)
        length *= window_axis(&product->conv, axis).count;
    return length;
}

double usual_sum(const Product *product) {
    return (double)longest_sum(product) / (double)(product->ragged == RAGGED_DEPTH ? product->groups : 1);
}

/* The last group, for a row in none. */
static int64_t group_of_row(const Product *product, int64_t row) {
    int64_t first = 0;
    for (int64_t last = product->groups - 1; first < last;) {
        int64_t middle = (first + last) / 2;
        if (product->ends[middle] > row)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

Meeting meeting_at(const Product *product, int64_t position) {
    int64_t column = position % product->n, row = position / product->n % product->m;
    int64_t batch = position / product->n / product->m;
    if (product->ragged == RAGGED_ROWS) {
        int64_t group = group_of_row(product, row);
        return (Meeting){{row, group * product->n + column}, {0, row < product->ends[group] ? product->k : 0}};
    }
    return (Meeting){{product_matrix(product, ARGUMENT_A, batch) * product->m + row,
                      product_matrix(product, ARGUMENT_B, batch) * product->n + column},
                     product_depth(product, batch)};
}

Terms meeting_terms(const Product *product, Meeting meeting) {
    Terms terms = {.step = {1, product->n}, meeting.depth.end - meeting.depth.begin};
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        terms.first[i] = line_position(line_layout(product, i), meeting.lines[i], meeting.depth.begin);
    return terms;
}

typedef struct TermVisit {
    const Conv *conv;
    int64_t taps;
    ConvPlace place;
    void (*visit)(void *context, Terms terms);
    void *context;
} TermVisit;

static void visit_pair(void *context, int64_t own, int64_t met) {
    const TermVisit *visit = context;
    const Conv *conv = visit->conv;
    ConvPlace place = visit->place;
    int64_t filter = place.group * conv->filters + place.filter, met_line = met * conv->groups + place.group;
    Terms terms;
    if (conv->kind == EVT_CONV_WGRAD) {
        terms =
            (Terms){{own * conv->groups * conv->filters + filter, met_line * conv->channels + place.channel}, {0}, 1};
    } else {
        bool is_fprop = conv->kind == EVT_CONV_FPROP;
        int64_t depth = is_fprop ? conv->channels : conv->filters;
        terms = (Terms){{met_line * depth, (filter * visit->taps + own) * conv->channels + place.channel},
                        {1, is_fprop ? 1 : visit->taps * conv->channels},
                        depth};
    }
    if (met == CONV_PADDING)
        terms.first[conv->kind == EVT_CONV_WGRAD ? ARGUMENT_B : ARGUMENT_A] = CONV_PADDING;
    visit->visit(visit->context, terms);
}

void visit_terms(const Product *product, int64_t position, void (*visit)(void *context, Terms terms), void *context) {
    const Conv *conv = &product->conv;
    if (conv->kind != EVT_CONV_NONE) {
        TermVisit pairs = {conv, conv_taps(conv), conv_place(conv, position), visit, context};
        conv_visit(conv, pairs.place.site, visit_pair, &pairs);
        return;
    }
    visit(context, meeting_terms(product, meeting_at(product, position)));
}
