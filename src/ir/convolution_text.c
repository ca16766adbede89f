#include "ir/convolution.h"

#include "support/text.h"

#include <inttypes.h>

static void append_shape(Text *text, const char *option, int rank, int64_t outer, const int64_t *spatial,
                         int64_t channels) {
    text_printf(text, "%s %" PRId64, option, outer);
    for (int axis = 0; axis < rank; axis++)
        text_printf(text, "x%" PRId64, spatial[axis]);
    text_printf(text, "x%" PRId64, channels);
}

/* `first` and `second` differ only for a padding. Leaves out the default, and repeats nothing. */
static void append_by_axis(Text *text, const char *option, int rank, const int64_t *first, const int64_t *second,
                           int64_t usual) {
    bool uniform = true;
    for (int axis = 1; axis < rank; axis++)
        uniform &= first[axis] == first[0] && second[axis] == second[0];
    if (uniform && first[0] == usual && second[0] == usual)
        return;
    text_printf(text, " %s ", option);
    for (int axis = 0; axis < (uniform ? 1 : rank); axis++) {
        text_printf(text, "%s%" PRId64, axis ? "," : "", first[axis]);
        if (second[axis] != first[axis])
            text_printf(text, ":%" PRId64, second[axis]);
    }
}

const char *conv_numbers_text(Scope *scope, const ConvNumbers *numbers) {
    Text text = {scope};
    int rank = numbers->rank;
    append_shape(&text, "--input", rank, numbers->images, numbers->input, numbers->channels);
    append_shape(&text, " --filter", rank, numbers->filters, numbers->filter,
                 numbers->groups ? numbers->channels / numbers->groups : 0);
    append_by_axis(&text, "--pad", rank, numbers->pad_before, numbers->pad_after, 0);
    append_by_axis(&text, "--stride", rank, numbers->stride, numbers->stride, 1);
    append_by_axis(&text, "--dilation", rank, numbers->dilation, numbers->dilation, 1);
    append_by_axis(&text, "--groups", 1, &numbers->groups, &numbers->groups, 1);
    return text_string(&text);
}

const char *convolution_text(Scope *scope, const Convolution *convolution) {
    ConvNumbers numbers = {convolution->rank, convolution->images->value, convolution->channels->value,
                           convolution->filters->value, convolution->groups->value};
    for (int axis = 0; axis < numbers.rank; axis++) {
        numbers.input[axis] = convolution->input[axis]->value;
        numbers.filter[axis] = convolution->filter[axis]->value;
        numbers.pad_before[axis] = convolution->pad_before[axis]->value;
        numbers.pad_after[axis] = convolution->pad_after[axis]->value;
        numbers.stride[axis] = convolution->stride[axis]->value;
        numbers.dilation[axis] = convolution->dilation[axis]->value;
    }
    Text text = {scope};
    text_printf(&text, "--conv %s %s", conv_kind_names[convolution->kind], conv_numbers_text(scope, &numbers));
    if (convolution->flipped)
        text_printf(&text, " --mode %s", conv_mode_names[EVT_CONVOLUTION]);
    if (convolution->interleave)
        text_printf(&text, " --interleave %d", convolution->interleave);
    return text_string(&text);
}
