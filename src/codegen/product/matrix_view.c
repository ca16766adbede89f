#include "codegen/product/matrix_view.h"

#include "codegen/fuse/epilogue.h"
#include "ir/matmul.h"

#include <string.h>

/* With more rows than this, a batch fills its tiles and reuses B well enough to be left as a batch. */
enum { AMPLE_ROWS = 256, TILE_ROWS = 128, FEW_ROWS = 32 };
/* Copying an element takes as long as multiplying it by this many. */
enum { PRODUCTS_PER_COPY = 640 };

/* The axes of accum that make an operand's rows, outermost first. */
typedef struct Rows {
    int count, axes[EVT_MAX_RANK];
    Size extent, stride; // the latter is NULL while there is one row
} Rows;

int varying_axis(const Lowering *lowering, int which, int accum_axis) {
    const Dag *dag = lowering->dag;
    if (accum_axis == NO_AXIS)
        return which == ARGUMENT_B ? 0 : -1;
    Matmul matmul = dag_matmul(dag);
    int axis = matmul_operand_axis(&matmul, which, accum_axis);
    if (axis < 0 || lowering->sizes->wants_generality)
        return axis;
    const Source *source = &lowering->sources[which];
    bool is_expanded = !source->obstacle && !dag_scale(dag, which) && accum_axis < matmul.leading.rank &&
                       !(source->gathered_axes >> axis & 1) && !(source->count > 1 && source->joined_axis == axis);
    for (int i = 0; i < source->count; i++)
        is_expanded = is_expanded && size_is(source->segments[i].strides[axis], 0);
    return is_expanded || size_is(dag->accum->shape.extents[accum_axis], 1) ? -1 : axis;
}

static ProductView view_with(const Dag *dag, const Rows *rows) {
    const Shape *shape = &dag->accum->shape;
    ProductView view = view_empty(dag->sizes);
    unsigned taken = 0;
    for (int which = 0; which < 2; which++)
        for (int i = 0; i < rows[which].count; i++) {
            int axis = rows[which].axes[i];
            view_add_axis(&view, operand_coordinate(which), axis, shape->extents[axis]);
            taken |= 1U << axis;
        }
    for (int axis = 0; axis < shape->rank; axis++)
        if (!(taken >> axis & 1))
            view_add_axis(&view, COORDINATE_BATCH, axis, shape->extents[axis]);
    view.k = dag_matmul(dag).k;
    if (dag_raggedness(dag) == RAGGED_ROWS)
        view_add_axis(&view, COORDINATE_BATCH, NO_AXIS, dag_matmul(dag).groups);
    return view;
}

static Rows own_rows(const Matmul *matmul, int which) {
    int axis = matmul->own_axes[which];
    return (Rows){axis >= 0, {axis}, which == ARGUMENT_A ? matmul->m : matmul->n};
}

ProductView view_of_matrices(const Dag *dag) {
    Matmul matmul = dag_matmul(dag);
    return view_with(dag, (Rows[]){own_rows(&matmul, ARGUMENT_A), own_rows(&matmul, ARGUMENT_B)});
}

static void insert_axis(Rows *rows, int place, int axis, Size extent) {
    memmove(rows->axes + place + 1, rows->axes + place, (size_t)(rows->count++ - place) * sizeof *rows->axes);
    rows->axes[place] = axis;
    rows->extent = size_multiply(rows->extent, extent);
}

/* Adds the axis if the rows then still have one stride. Inside them it disorders the outputs, so only few take it. */
static bool join_in_place(const Lowering *lowering, int which, int axis, Rows *rows) {
    Size extent = lowering->dag->accum->shape.extents[axis];
    int own_axis = varying_axis(lowering, which, axis);
    Size stride = own_axis < 0 ? lowering_literal(lowering, 0) : lowering->sources[which].segments->strides[own_axis];
    bool is_outside = !rows->stride || size_equal(stride, size_multiply(rows->stride, rows->extent));
    if (!is_outside &&
        !(size_within(rows->extent, TILE_ROWS - 1) && size_equal(rows->stride, size_multiply(stride, extent))))
        return false;
    insert_axis(rows, is_outside ? 0 : rows->count, axis, extent);
    rows->stride = is_outside && rows->stride ? rows->stride : stride;
    return true;
}

/* Whether batches with these rows lose more, to half-empty tiles or to reading the other operand again, than a copy
 * takes. */
static bool copy_pays(const Lowering *lowering, int which, Size rows) {
    Size others = which == ARGUMENT_A ? lowering->view.n : lowering->view.m;
    Size wasted = size_modulo(size_times(rows, TILE_ROWS - 1), lowering_literal(lowering, TILE_ROWS));
    return (size_within(rows, FEW_ROWS) && !size_at_most(others, size_times(rows, 4))) ||
           size_at_most(size_times(rows, PRODUCTS_PER_COPY), size_multiply(wasted, others));
}

/* Takes what it can of the `spare` leading axes. */
static void fold(const Lowering *lowering, int which, unsigned *spare, Rows *rows) {
    const Dag *dag = lowering->dag;
    const Shape *shape = &dag->accum->shape;
    unsigned shared = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (*spare >> axis & 1 && (!lowering->has_product || varying_axis(lowering, !which, axis) < 0))
            shared |= 1U << axis;
    if (!shared || (which == ARGUMENT_B && (lowering->options->invariant || !size_within(rows->extent, FEW_ROWS))))
        return;
    const Source *source = &lowering->sources[which];
    *spare &= ~shared;
    if (lowering->has_product && !source->obstacle && !source->gather) {
        int own_axis = rows->count ? varying_axis(lowering, which, rows->axes[0]) : -1;
        rows->stride = own_axis < 0 ? NULL : lowering->sources[which].segments->strides[own_axis];
        for (int axis = shape->rank - 1; axis >= 0; axis--)
            if (shared >> axis & 1 && join_in_place(lowering, which, axis, rows)) {
                shared &= ~(1U << axis);
                axis = shape->rank; // one that was passed over may join now
            }
        if (shared && !copy_pays(lowering, which, rows->extent)) {
            *spare |= shared;
            return;
        }
    }
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        if (shared >> axis & 1)
            insert_axis(rows, 0, axis, shape->extents[axis]);
}

/* What the epilogue cannot fuse under that view, or must read element by element. */
static int count_losses(const Lowering *lowering, const ProductView *view) {
    Scope *scope = lowering->scope;
    Lowering *trial = lowering_create(scope, scope_copy(scope, lowering->plan, 1, sizeof(Plan)), lowering->tensors,
                                      lowering->options, view);
    Fusion fusion = fusion_find(trial, (Widths){ALL_WIDTHS});
    Epilogue epilogue = epilogue_route(trial, &fusion, lowering->plan->target.arch == ARCH_HOPPER);
    int losses = fusion.cuts.count;
    for (int i = 0; i < epilogue.fetches.count; i++)
        losses += epilogue.fetches.items[i].route == ROUTE_DIRECT;
    return losses;
}

ProductView view_folded(const Lowering *lowering) {
    const Dag *dag = lowering->dag;
    Matmul matmul = dag_matmul(dag);
    if (!matmul.leading.rank || matmul.groups || lowering->sizes->wants_generality ||
        size_within(lowering->view.batches, 1))
        return lowering->view;
    unsigned spare = 0;
    for (int axis = 0; axis < matmul.leading.rank; axis++)
        spare |= (unsigned)!size_is(matmul.leading.extents[axis], 1) << axis;
    const unsigned all = spare;
    Rows rows[] = {own_rows(&matmul, ARGUMENT_A), own_rows(&matmul, ARGUMENT_B)};
    for (int which = 0; which < 2; which++)
        fold(lowering, which, &spare, &rows[which]);
    ProductView folded = view_with(dag, rows);
    if (spare == all || !size_within(size_maximum(folded.m, folded.n), 1 << 30))
        return lowering->view;
    int losses = count_losses(lowering, &folded);
    bool batches_suit_better = losses && losses > count_losses(lowering, &lowering->view) &&
                               !size_within(matmul.m, AMPLE_ROWS) && folded.n == matmul.n;
    return batches_suit_better ? lowering->view : folded;
}
