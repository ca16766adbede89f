#include "codegen/mainloop.h"

#include "codegen/pull.h"

/* Coordinates are 32-bit, with room for a ragged tile. */
static void require_addressable(const Lowering *lowering) {
    const Size sizes[] = {lowering->batches, lowering->m, lowering->n, lowering->k};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (!size_at_most(sizes[i], lowering_literal(lowering, INT32_MAX - (1 << 20) + 1)))
            fail(lowering->scope, EVT_ERROR_ARGUMENT, "%c is %lld; the limit for each of l, m, n and k is 2^31 - 2^20",
                 "lmnk"[i], (long long)sizes[i] -> value);
}

static bool is_small(const Lowering *lowering) {
    return size_at_most(lowering->k, lowering_literal(lowering, 256)) &&
           size_at_most(shape_count(lowering->sizes, &lowering->dag->accum->shape),
                        lowering_literal(lowering, 64 * 64));
}

/* The type in which this mainloop's tensor cores, or failing those its f32 units, hold every value of `type`. */
static evt_type multiplied_type(evt_type type, bool is_hopper, int arch) {
    if (type == EVT_I4)
        return EVT_I8;
    if (type_is_fp8(type) && !is_hopper)
        return EVT_F16;
    return arch < 80 && (type == EVT_BF16 || type == EVT_TF32) ? EVT_F32 : type;
}

/* Measured for Hopper, and published for older GPUs (Fasi, Higham, Mikaitis and Pranesh 2021). mma.sync gets the
 * older figures, the looser ones, since the same source runs on both. */
static ProductModel product_errors(const Mainloop *mainloop) {
    if (mainloop->multiply == MULTIPLY_SCALAR)
        return (ProductModel){1, 23, 23};
    bool is_fp8 = type_is_fp8(mainloop->types[0]), is_split = mainloop->multiply == MULTIPLY_SPLIT;
    return (ProductModel){.step_products = mainloop->step / (mainloop->is_hopper ? 4 : 8),
                          .term_bits = is_fp8                ? 13
                                       : mainloop->is_hopper ? 25
                                                             : 24,
                          .sum_bits = is_fp8 ? 13 : 23,
                          .run_length = mainloop->promotes ? mainloop->step : 0,
                          .split_operands = is_split};
}

Mainloop mainloop_choose(const Lowering *lowering) {
    require_addressable(lowering);
    const Node *const *operands = lowering->dag->accum->operands;
    const evt_options *options = lowering->options;
    int arch = lowering->plan->target.arch;
    bool is_f32 = operands[0]->type == EVT_F32;
    bool asks_for_hopper = options->schedule == EVT_SCHEDULE_PINGPONG || options->cluster > 1;
    Mainloop mainloop = {.is_small = (is_f32 || arch != ARCH_HOPPER) && is_small(lowering)};
    // wgmma needs f32 operands split beforehand, in two more launches; mma.sync splits them in registers.
    mainloop.is_hopper = arch == ARCH_HOPPER && (!mainloop.is_small || asks_for_hopper);
    for (int which = 0; which < 2; which++)
        mainloop.types[which] = multiplied_type(operands[which]->type, mainloop.is_hopper, arch);
    if (mainloop.types[0] == EVT_F32)
        mainloop.multiply = arch < 80 ? MULTIPLY_SCALAR : MULTIPLY_SPLIT;
    mainloop.planes = mainloop.is_hopper && is_f32 ? 2 : 1;
    if (mainloop.planes == 2)
        mainloop.types[0] = mainloop.types[1] = EVT_TF32;
    mainloop.promotes = mainloop.multiply == MULTIPLY_SPLIT || type_is_fp8(mainloop.types[0]);
    mainloop.step = STEP_BYTES * 8 / type_bits(mainloop.types[0]);
    mainloop.errors = product_errors(&mainloop);
    return mainloop;
}

static int row_axis(const Node *node, int which) { return node->shape.rank - (which == ARGUMENT_A ? 2 : 1); }
static int k_axis(const Node *node, int which) { return node->shape.rank - (which == ARGUMENT_A ? 1 : 2); }

static Operand as_given(const Lowering *lowering, int which) {
    const Node *node = lowering->dag->arguments.items[which].node;
    const Buffer *buffer = &lowering->arguments[which];
    Operand operand = {buffer,
                       .rows = which == ARGUMENT_A ? lowering->m : lowering->n,
                       .batches = lowering_literal(lowering, 1),
                       .batch_stride = lowering_literal(lowering, 0),
                       .row_stride = buffer->strides[row_axis(node, which)],
                       .k_stride = buffer->strides[k_axis(node, which)]};
    if (node->shape.rank == 3 && !size_is(node->shape.extents[0], 1) && !size_is(buffer->strides[0], 0)) {
        operand.batches = node->shape.extents[0];
        operand.batch_stride = buffer->strides[0];
    }
    return operand;
}

static Size padded_pitch(Size elements, evt_type type) {
    Size line = size_literal(elements->table, STEP_BYTES * 8 / type_bits(type));
    return size_multiply(size_divide_up(elements, line), line);
}

/* Whether TMA can step by this stride. */
static bool is_pitch(const Lowering *lowering, const Buffer *buffer, Size stride) {
    return lowering_aligned(lowering, buffer, stride) && size_at_most(lowering_literal(lowering, 1), stride) &&
           size_at_most(stride, lowering_literal(lowering, (int64_t)1 << 37));
}

/* Whether one axis is contiguous and the other has an aligned pitch. The stride of an axis of one means nothing. */
static bool has_lines(const Lowering *lowering, const Buffer *buffer, Size length, Size step, Size count, Size *pitch) {
    if (!size_is(step, 1) && !size_is(length, 1))
        return false;
    if (is_pitch(lowering, buffer, *pitch))
        return true;
    if (!size_is(count, 1))
        return false;
    *pitch = padded_pitch(length, buffer->type);
    return true;
}

static bool may_be_mn_major(const Lowering *lowering, evt_type type, Size row_granule) {
    return type_bits(type) == 16 && size_divides(lowering_literal(lowering, 8), row_granule);
}

/* Sets the operand's access, or says why the mainloop cannot read it. */
static const char *find_access(const Lowering *lowering, const Mainloop *mainloop, int which, Size row_granule,
                               Operand *operand) {
    const Node *node = lowering->dag->accum->operands[which];
    const Buffer *buffer = operand->buffer;
    if (node != lowering->dag->arguments.items[which].node)
        return "the program transforms it";
    if (mainloop->planes > 1)
        return "f32 is multiplied as two tf32 parts";
    if (node->type != mainloop->types[which])
        return scope_printf(lowering->scope, "%s is multiplied as %s here", type_name(node->type),
                            type_name(mainloop->types[which]));
    operand->access = ACCESS_ELEMENTS;
    if (!mainloop->is_hopper && mainloop->is_small)
        return NULL;
    if (!lowering_starts_aligned(lowering, buffer) ||
        (!size_is(operand->batches, 1) && !is_pitch(lowering, buffer, operand->batch_stride)))
        return "it does not start on 16 bytes";
    operand->access = ACCESS_K_MAJOR;
    if (has_lines(lowering, buffer, lowering->k, operand->k_stride, operand->rows, &operand->row_stride))
        return NULL;
    operand->access = ACCESS_MN_MAJOR;
    if (!has_lines(lowering, buffer, operand->rows, operand->row_stride, lowering->k, &operand->k_stride))
        return "it is not stored as contiguous lines that start on 16 bytes";
    return may_be_mn_major(lowering, node->type, row_granule) ? NULL : "it must be contiguous along k";
}

static Operand prepared(Lowering *lowering, const Mainloop *mainloop, int which, Size row_granule, const Operand *given,
                        GeneralKernel *kernel) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = lowering->dag->accum->operands[which];
    evt_type type = mainloop->types[which];
    Size one = lowering_literal(lowering, 1);
    // The copy keeps the source's order where it may, so that both its reads and its writes coalesce.
    bool mn_major =
        size_is(given->row_stride, 1) && !size_is(given->k_stride, 1) && may_be_mn_major(lowering, type, row_granule);
    Shape lines = {3,
                   {node->shape.rank == 3 ? node->shape.extents[0] : one, mn_major ? lowering->k : given->rows,
                    mn_major ? given->rows : lowering->k}};
    Size pitch = padded_pitch(lines.extents[2], type), matrix = size_multiply(pitch, lines.extents[1]);
    Size batch_stride = size_times(matrix, mainloop->planes);
    const Buffer *buffer =
        lowering_temporary(lowering, given->buffer->name, type, size_multiply(batch_stride, lines.extents[0]));

    kernel->element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &lines));
    Tuple in_lines = tuple_unflatten(exprs, index_of(exprs, kernel->element), &lines, ALL_AXES),
          at = {{in_lines.axes[0]}};
    at.axes[row_axis(node, which)] = in_lines.axes[mn_major ? 2 : 1];
    at.axes[k_axis(node, which)] = in_lines.axes[mn_major ? 1 : 2];
    Puller puller = {lowering, {lowering->scope}};
    const Expr *value = pull_value(&puller, node, &at, false);
    const Index *offset = index_add(exprs, index_scale(exprs, in_lines.axes[0], batch_stride),
                                    index_add(exprs, index_scale(exprs, in_lines.axes[1], pitch), in_lines.axes[2]));
    for (int plane = 0; plane < mainloop->planes; plane++) {
        Store store = {buffer, index_plus(exprs, offset, size_times(matrix, plane)), value, .group = 1};
        if (mainloop->planes > 1)
            store.value = expr_intern(
                exprs, (Expr){EXPR_SPLIT, EVT_F32, plane, .operands = {value}, .name = plane ? "low" : "high"});
        PUSH(lowering->scope, kernel->stores, store);
    }
    bool batched = !size_is(lines.extents[0], 1);
    return (Operand){buffer,
                     mn_major ? ACCESS_MN_MAJOR : ACCESS_K_MAJOR,
                     given->rows,
                     batched ? lines.extents[0] : one,
                     batched || mainloop->planes > 1 ? matrix : lowering_literal(lowering, 0),
                     mn_major ? one : pitch,
                     mn_major ? pitch : one};
}

Operand mainloop_operand(Lowering *lowering, const Mainloop *mainloop, int which, Size row_granule,
                         GeneralKernelList *preparations) {
    Operand operand = as_given(lowering, which);
    const char *obstacle = find_access(lowering, mainloop, which, row_granule, &operand);
    if (!obstacle)
        return operand;
    GeneralKernel kernel = {scope_printf(lowering->scope, "prepares %s: %s", operand.buffer->name, obstacle)};
    operand = prepared(lowering, mainloop, which, row_granule, &operand, &kernel);
    PUSH(lowering->scope, *preparations, kernel);
    return operand;
}
