/* A convolution's operands. */
#include "codegen/product/operands.h"
#include "codegen/product/stem.h"
#include "codegen/product/views.h"

typedef enum TensorRole {
    ROLE_SHIFTED,    // the tensor that taps move over
    ROLE_GRADIENT,   // wgrad's A
    ROLE_FILTER,     // fprop's B: its outer axis is k, and its channels are c
    ROLE_TRANSPOSED, // dgrad's B: the other way round
} TensorRole;

static TensorRole role_of(const Convolution *convolution, int which) {
    if (convolution->kind == EVT_CONV_WGRAD)
        return which == ARGUMENT_A ? ROLE_GRADIENT : ROLE_SHIFTED;
    return which == ARGUMENT_A ? ROLE_SHIFTED : convolution->kind == EVT_CONV_FPROP ? ROLE_FILTER : ROLE_TRANSPOSED;
}

static bool is_filter(TensorRole role) { return role == ROLE_FILTER || role == ROLE_TRANSPOSED; }

static View extents_of(const Convolution *convolution, TensorRole role, const Shape *shape) {
    Size first = shape->extents[0], last = shape->extents[shape->rank - 1];
    View view = {first, size_divide(last, convolution->groups)};
    if (is_filter(role)) {
        Size filters = size_divide(first, convolution->groups);
        view = role == ROLE_FILTER ? (View){filters, last} : (View){last, filters};
    }
    for (int axis = 0; axis < convolution->rank; axis++)
        view.extents[axis] = shape->extents[1 + axis];
    return view;
}

static void take_strides(const Convolution *convolution, TensorRole role, const Buffer *buffer, View *view) {
    Size first = buffer->strides[0], last = buffer->strides[1 + convolution->rank];
    view->outer_stride = role == ROLE_TRANSPOSED ? last : first;
    view->channel_stride = role == ROLE_TRANSPOSED ? first : last;
    view->group_stride =
        role == ROLE_FILTER ? size_multiply(view->outer, first) : size_multiply(view->channels, view->channel_stride);
    if (size_is(convolution->groups, 1))
        view->group_stride = size_literal(first->table, 0);
    for (int axis = 0; axis < convolution->rank; axis++)
        view->strides[axis] = buffer->strides[1 + axis];
}

/* The stride of an axis of one means nothing, so one that suits takes its place. */
static bool fix_pitch(const Lowering *lowering, const Operand *operand, Size extent, Size *stride) {
    if (is_pitch(lowering, operand->buffer, *stride, operand->unit))
        return true;
    *stride = lowering_literal(lowering, 16);
    return size_is(extent, 1);
}

/* The stride of the spatial axes, and of the outer one too if asked, taken as one axis; NULL if they have none. */
static Size joint_stride(const Convolution *convolution, const View *view, bool with_outer) {
    Size stride = view->strides[convolution->rank - 1], count = view->extents[convolution->rank - 1];
    for (int axis = convolution->rank - 2; axis >= (with_outer ? -1 : 0); axis--) {
        Size extent = axis < 0 ? view->outer : view->extents[axis],
             next = axis < 0 ? view->outer_stride : view->strides[axis];
        if (!size_equal(next, size_multiply(stride, count)) && !size_is(extent, 1)) {
            if (!size_is(count, 1))
                return NULL;
            stride = next;
        }
        count = size_multiply(count, extent);
    }
    return stride;
}

/* Whether the tensor is made of aligned lines of what the mainloop wants contiguous. */
static bool has_lines(const OperandRequest *request, TensorRole role, bool along_outer, Operand *operand) {
    const Lowering *lowering = request->lowering;
    const Convolution *convolution = lowering->view.convolution;
    const Buffer *buffer = operand->buffer;
    View *view = &operand->view;
    Size length = along_outer ? view->outer : view->channels, count = along_outer ? view->channels : view->outer;
    Size *step = along_outer ? &view->outer_stride : &view->channel_stride,
         *pitch = along_outer ? &view->channel_stride : &view->outer_stride;
    if (!lowering_starts_aligned(lowering, buffer, operand->unit) ||
        (!size_is(*step, 1) && !(size_is(length, 1) && size_is(convolution->groups, 1))))
        return false;
    *step = lowering_literal(lowering, 1);
    if (!fix_pitch(lowering, operand, is_filter(role) ? size_multiply(count, convolution->groups) : count, pitch) ||
        !lowering_aligned(lowering, buffer, view->group_stride, operand->unit))
        return false;
    for (int axis = 0; axis < convolution->rank; axis++)
        if (!fix_pitch(lowering, operand, view->extents[axis], &view->strides[axis]))
            return false;
    return !request->by_tma || role == ROLE_SHIFTED || joint_stride(convolution, view, role == ROLE_GRADIENT);
}

/* wgrad sums over pixels, which no layout makes contiguous: not every type can be transposed on their way. */
static Access access_for(const OperandRequest *request) {
    if (request->lowering->view.convolution->kind != EVT_CONV_WGRAD)
        return ACCESS_K_MAJOR;
    return may_be_mn_major(request) ? ACCESS_MN_MAJOR : ACCESS_ELEMENTS;
}

/* As is_crowded of a matrix. Each step then takes over twice as long, so a copy soon pays, unless a stride spares most
 * of the steps. */
static bool is_crowded(const OperandRequest *request, const View *filter) {
    const Lowering *lowering = request->lowering;
    const Convolution *convolution = lowering->view.convolution;
    return request->by_tma && !lowering->sizes->wants_generality && size_is(convolution->groups, 1) &&
           !product_has_residues(convolution) && size_within(filter->outer, STEP_BYTES / 2 - 1) &&
           !size_within(request->arithmetic->steps, FEW_STEPS) && !size_within(lowering->view.m, FEWEST_CROWDING - 1);
}

/* dgrad's filter lies along n. Without TMA that takes more addresses than a copy along k would, so it suits only a
 * request that spares copies. */
const char *convolution_in_place(const OperandRequest *request, Operand *operand) {
    const Lowering *lowering = request->lowering;
    const Convolution *convolution = lowering->view.convolution;
    TensorRole role = role_of(convolution, request->which);
    View extents = extents_of(convolution, role, &lowering->dag->accum->operands[request->which]->shape);
    *operand = (Operand){&lowering->arguments[request->which],
                         request->by_elements ? ACCESS_ELEMENTS : access_for(request), 16, .view = extents};
    const char *conversion = operand_conversion(request);
    if (conversion)
        return conversion;
    take_strides(convolution, role, operand->buffer, &operand->view);
    if (operand->access == ACCESS_ELEMENTS)
        return NULL;
    bool along_outer =
        role == ROLE_TRANSPOSED && (request->by_tma || request->spares_copies) && may_be_mn_major(request);
    if (along_outer && is_crowded(request, &operand->view))
        return "so few channels are read faster along k";
    if (along_outer)
        operand->access = ACCESS_MN_MAJOR;
    for (const View given = operand->view; operand->unit >= least_unit(request); operand->unit /= 2) {
        if (has_lines(request, role, along_outer, operand))
            return NULL;
        operand->view = given;
    }
    return role == ROLE_TRANSPOSED && !along_outer
               ? "it must be contiguous along k"
               : scope_printf(lowering->scope, "its channels are not contiguous lines that start on %d bytes",
                              least_unit(request));
}

/* A copy is (group, outer, spatial axes, channel) for a filter, and else (outer, spatial axes, group, channel). */
static Operand prepared(const OperandRequest *request, TensorRole role, View view, const char *reason) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    const Convolution *convolution = lowering->view.convolution;
    evt_type type = request->arithmetic->types[request->which];
    int rank = convolution->rank, outer_axis = is_filter(role), group_axis = is_filter(role) ? 0 : 1 + rank,
        channel_axis = 2 + rank;
    Shape shape = {3 + rank};
    Size *strides[EVT_MAX_RANK];
    shape.extents[outer_axis] = view.outer, strides[outer_axis] = &view.outer_stride;
    shape.extents[group_axis] = convolution->groups, strides[group_axis] = &view.group_stride;
    int run = preparation_run(request);
    shape.extents[channel_axis] = size_divide_up(view.channels, lowering_literal(lowering, run)),
    strides[channel_axis] = &view.channel_stride;
    for (int axis = 0; axis < rank; axis++)
        shape.extents[outer_axis + 1 + axis] = view.extents[axis], strides[outer_axis + 1 + axis] = &view.strides[axis];

    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &shape));
    Tuple in_copy = tuple_unflatten(exprs, index_of(exprs, element), &shape, ALL_AXES), at = {0};
    const Index *offset = index_zero(exprs);
    Size plane = lowering_literal(lowering, 1);
    for (int axis = channel_axis; axis >= 0; axis--) {
        *strides[axis] = plane;
        offset = index_add(exprs, offset,
                           index_scale(exprs, in_copy.axes[axis], size_times(plane, axis == channel_axis ? run : 1)));
        plane =
            size_multiply(plane, axis == channel_axis ? padded_elements(view.channels, type, 16) : shape.extents[axis]);
    }
    const Index *group = index_scale(exprs, in_copy.axes[group_axis], role == ROLE_FILTER ? view.outer : view.channels);
    int along = role == ROLE_TRANSPOSED ? 0 : 1 + rank;
    at.axes[1 + rank - along] =
        index_add(exprs, role == ROLE_FILTER ? group : index_zero(exprs), in_copy.axes[outer_axis]);
    at.axes[along] = in_copy.axes[channel_axis];
    for (int axis = 0; axis < rank; axis++)
        at.axes[1 + axis] = in_copy.axes[outer_axis + 1 + axis];

    Preparation preparation = {reason, element, offset, plane};
    preparation_add_run(exprs, &preparation, at, along, run, role == ROLE_FILTER ? index_zero(exprs) : group,
                        view.channels);
    const Buffer *buffer = add_preparation(request, &preparation, plane);
    return (Operand){buffer, access_for(request), 16, .view = view};
}

Operand convolution_operand(const OperandRequest *request) {
    const Lowering *lowering = request->lowering;
    const Convolution *convolution = lowering->view.convolution;
    bool is_stem = convolution != lowering->dag->convolution && size_is(lowering->dag->convolution->groups, 1);
    if (is_stem && role_of(convolution, request->which) != ROLE_GRADIENT)
        return stem_operand(request);
    Operand operand;
    const char *obstacle = convolution_in_place(request, &operand);
    if (obstacle)
        operand = prepared(request, role_of(convolution, request->which), operand.view, obstacle);
    operand.pitch = operand.view.strides[convolution->rank - 1];
    return operand;
}

static TensorMapRecipe pixel_map(const Lowering *lowering, const Arithmetic *arithmetic, const Operand *operand,
                                 TensorRole role, int box_rows) {
    const Convolution *convolution = lowering->view.convolution;
    const View *view = &operand->view;
    int rank = convolution->rank, pixels = operand->access == ACCESS_MN_MAJOR ? arithmetic->step : box_rows;
    TensorMapRecipe map = operand_map(lowering, operand, role == ROLE_SHIFTED ? rank + 2 : 3);
    Size all_channels = size_add(size_multiply(size_plus(convolution->groups, -1), view->group_stride), view->channels);
    map_set_axis(&map, 0, all_channels, view->channel_stride, arithmetic->step);
    if (role == ROLE_GRADIENT) {
        map_set_axis(&map, 1, lowering->view.k, joint_stride(convolution, view, true), pixels);
        map_set_axis(&map, 2, lowering_literal(lowering, 1), lowering_literal(lowering, 0), 1);
        return map;
    }
    map.is_im2col = true;
    for (int inner = 0; inner < rank; inner++) {
        int axis = rank - 1 - inner;
        ProductAxis along = product_axis(convolution, axis);
        map_set_axis(&map, 1 + inner, view->extents[axis], view->strides[axis], inner ? 1 : pixels);
        map.lower_steps[inner] = along.lower->step;
        map.upper_steps[inner] = along.upper->step;
        map.pixel_step_steps[inner] = along.pixel_step->step;
    }
    map_set_axis(&map, 1 + rank, size_times(view->outer, arithmetic->planes), view->outer_stride, 1);
    return map;
}

/* The filter's rows in one group: those of the axis that is not contiguous. */
static Size filter_rows(const Operand *operand) {
    return operand->access == ACCESS_MN_MAJOR ? operand->view.channels : operand->view.outer;
}

static TensorMapRecipe filter_map(const Lowering *lowering, const Arithmetic *arithmetic, const Operand *operand,
                                  int box_rows) {
    const Convolution *convolution = lowering->view.convolution;
    const View *view = &operand->view;
    bool mn_major = operand->access == ACCESS_MN_MAJOR;
    Size taps = view->extents[0];
    for (int axis = 1; axis < convolution->rank; axis++)
        taps = size_multiply(taps, view->extents[axis]);
    TensorMapRecipe map = operand_map(lowering, operand, 3);
    map_set_axis(&map, 0, mn_major ? view->outer : view->channels, operand->pitch, arithmetic->step);
    map_set_axis(&map, 1, taps, joint_stride(convolution, view, false), 1);
    map_set_axis(&map, 2, size_times(size_multiply(filter_rows(operand), convolution->groups), arithmetic->planes),
                 mn_major ? view->channel_stride : view->outer_stride, mn_major ? arithmetic->step : box_rows);
    return map;
}

void declare_per_axis(Writer *writer, const char *member, const Size *sizes, int bytes) {
    int rank = writer->lowering->dag->convolution->rank;
    for (int inner = 0; inner < MAX_SPATIAL_RANK; inner++)
        PARAMETER_MEMBERS(writer, member, bytes,
                          {scope_printf(writer->scope, "[%d]", inner), sizes[inner < rank ? rank - 1 - inner : 0]});
}

void declare_view(Writer *writer, const Operand *operand, int which) {
    const View *view = &operand->view;
    parameter_begin_struct(writer, "View", which == ARGUMENT_A ? "a" : "b", 8);
    parameter_member_address(writer, "data", operand->buffer);
    PARAMETER_MEMBERS(writer, "", 8, {"outer_stride", view->outer_stride}, {"channel_stride", view->channel_stride},
                      {"group_stride", view->group_stride});
    declare_per_axis(writer, "strides", view->strides, 8);
    PARAMETER_MEMBERS(writer, "", 4, {"outer", view->outer}, {"channels", view->channels});
    declare_per_axis(writer, "extents", view->extents, 4);
    PARAMETER_MEMBERS(writer, "", 4, {"unused", lowering_literal(writer->lowering, 0)});
}

void declare_convolution(Writer *writer, const Arithmetic *arithmetic, const Operand *operands) {
    const Lowering *lowering = writer->lowering;
    const Convolution *convolution = lowering->view.convolution;
    bool is_wgrad = convolution->kind == EVT_CONV_WGRAD;
    parameter_begin_struct(writer, "Convolution", "convolution", 4);
    for (int inner = 0; inner < MAX_SPATIAL_RANK; inner++) {
        int axis = inner < convolution->rank ? convolution->rank - 1 - inner : 0;
        ProductAxis along = product_axis(convolution, axis);
        PARAMETER_MEMBERS(writer, scope_printf(writer->scope, "axes[%d].", inner), 4, {"grid", along.grid},
                          {"pixel_step", along.pixel_step}, {"filter", convolution->filter[axis]},
                          {"stride", convolution->stride[axis]}, {"dilation", convolution->dilation[axis]},
                          {"pad", convolution->pad_before[axis]}, {"residues", along.residues},
                          {"tap_step", along.tap_step}, {"shift_step", along.shift_step}, {"lower", along.lower});
    }
    const Member members[] = {
        {"groups", convolution->groups},
        {"flipped", lowering_literal(lowering, convolution->flipped)},
        {"pixels", is_wgrad ? lowering->view.k : lowering->view.m},
        {"channels", product_channels(convolution)},
        {"channel_pitch", arithmetic->channel_pitch},
        {"a_group", operands[ARGUMENT_A].view.group_stride},
        {"b_group", is_wgrad ? operands[ARGUMENT_B].view.group_stride : filter_rows(&operands[ARGUMENT_B])},
        {"a_plane", convolution->images},
        {"b_plane", size_multiply(filter_rows(&operands[ARGUMENT_B]), convolution->groups)},
    };
    parameter_members(writer, "", 4, members, COUNT_OF(members));
}

TensorMapRecipe convolution_map(const Lowering *lowering, const Arithmetic *arithmetic, const Operand *operand,
                                int which, int box_rows) {
    TensorRole role = role_of(lowering->view.convolution, which);
    return is_filter(role) ? filter_map(lowering, arithmetic, operand, box_rows)
                           : pixel_map(lowering, arithmetic, operand, role, box_rows);
}
