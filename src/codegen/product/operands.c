#include "codegen/product/operands.h"

#include "codegen/scalar/pull.h"

#include <string.h>

const char *const access_names[] = {"k_major", "mn_major", "elements"};

const char *operand_conversion(const OperandRequest *request) {
    const Dag *dag = request->lowering->dag;
    const Node *node = dag->accum->operands[request->which];
    evt_type multiplied = request->arithmetic->types[request->which];
    if (request->lowering->sources[request->which].obstacle)
        return request->lowering->sources[request->which].obstacle;
    if (request->arithmetic->planes > 1)
        return "f32 is multiplied as two tf32 parts";
    if (node->type != multiplied)
        return scope_printf(request->lowering->scope, "%s is multiplied as %s here", type_name(node->type),
                            type_name(multiplied));
    return NULL;
}

bool is_pitch(const Lowering *lowering, const Buffer *buffer, Size stride, int unit) {
    return lowering_aligned(lowering, buffer, stride, unit) && size_at_most(lowering_literal(lowering, 1), stride) &&
           size_at_most(stride, lowering_literal(lowering, (int64_t)1 << 37));
}

bool may_be_mn_major(const OperandRequest *request) {
    int bits = type_bits(request->arithmetic->types[request->which]);
    if (request->clips_groups)
        return false;
    if (request->which == ARGUMENT_A && dag_raggedness(request->lowering->dag) == RAGGED_ROWS)
        return false; // a group's first row would not start a vector
    return (bits == 16 || (bits == 32 && !request->by_tma && request->arithmetic->multiply != MULTIPLY_SCALAR)) &&
           size_divides(lowering_literal(request->lowering, 8), request->row_granule);
}

Size padded_elements(Size elements, evt_type type, int bytes) {
    Size unit = size_literal(elements->table, bytes * 8 / type_bits(type));
    return size_multiply(size_divide_up(elements, unit), unit);
}

static const Expr *zero_outside(Exprs *exprs, const Expr *value, const Expr *clamp) {
    const Expr *zero = expr_constant(exprs, value->type, 0);
    const Expr *before_end = expr_of_index(exprs, EXPR_BELOW, clamp->index, clamp->extent);
    const Expr *before_start = expr_of_index(exprs, EXPR_BELOW, clamp->index, size_literal(exprs->sizes, 0));
    value = expr_intern(exprs, (Expr){EXPR_MAP, value->type, OP_WHERE, .operands = {before_end, value, zero}});
    return expr_intern(exprs, (Expr){EXPR_MAP, value->type, OP_WHERE, .operands = {before_start, zero, value}});
}

int preparation_run(const OperandRequest *request) {
    bool is_given = !request->lowering->sources[request->which].obstacle;
    return is_given ? 128 / type_bits(request->arithmetic->types[request->which]) : 1;
}

void preparation_add_run(Exprs *exprs, Preparation *preparation, Tuple at, int axis, int run, const Index *first,
                         Size extent) {
    const Index *start = index_scale(exprs, at.axes[axis], size_literal(exprs->sizes, run));
    for (int j = 0; j < run; j++) {
        const Index *index = index_plus(exprs, start, size_literal(exprs->sizes, j));
        // What is stored past the end is never read.
        at.axes[axis] =
            index_add(exprs, first, j ? index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, index, extent)) : index);
        PUSH(exprs->scope, preparation->sources, ((CopiedElement){at}));
    }
}

static const Expr *source_value(Puller *puller, const Node *node, const CopiedElement *source) {
    Exprs *exprs = &puller->lowering->exprs;
    evt_type type = node->type == EVT_E8M0 ? EVT_BF16 : node->type; // which has a zero to pad with
    if (source->is_zero)
        return expr_constant(exprs, type, 0);
    const Expr *value = pull_value(puller, node, &source->at, false);
    value = type == node->type ? value : EXPR_OF(exprs, type, OP_CAST, value);
    for (int i = 0; i < source->clamps.count; i++)
        value = zero_outside(exprs, value, source->clamps.items[i]);
    return value;
}

const Buffer *add_preparation(const OperandRequest *request, const Preparation *preparation, Size count) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    int planes = request->arithmetic->planes;
    const char *name = !lowering->dag->writes_product ? lowering->arguments[request->which].name
                       : request->which == ARGUMENT_A ? "the left operand"
                                                      : "the right operand";
    const Buffer *buffer =
        lowering_temporary(lowering, name, request->arithmetic->types[request->which], size_times(count, planes));
    GeneralKernel kernel = {scope_printf(lowering->scope, "prepares %s: %s", buffer->name, preparation->reason),
                            preparation->element, .stores_vectors = preparation->sources.count > 1};
    Puller puller = {lowering, {lowering->scope}};
    for (int plane = 0; plane < planes; plane++)
        for (int i = 0; i < preparation->sources.count; i++) {
            const Expr *value =
                source_value(&puller, lowering->dag->accum->operands[request->which], &preparation->sources.items[i]);
            if (planes > 1)
                value = expr_intern(
                    exprs, (Expr){EXPR_SPLIT, EVT_F32, plane, .operands = {value}, .name = plane ? "low" : "high"});
            Size further = size_plus(size_times(preparation->plane_stride, plane), i);
            PUSH(lowering->scope, kernel.stores,
                 ((Store){buffer, index_plus(exprs, preparation->offset, further), value, .group = 1}));
        }
    PUSH(lowering->scope, *request->preparations, kernel);
    return buffer;
}

void dense_strides(Sizes *sizes, const Shape *shape, Size *strides) {
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        strides[axis] = axis + 1 == shape->rank ? size_literal(sizes, 1)
                                                : size_multiply(strides[axis + 1], shape->extents[axis + 1]);
}

const Buffer *operand_in_any_layout(const OperandRequest *request, Size *strides) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    const Shape *shape = &lowering->dag->accum->operands[request->which]->shape;
    const char *conversion = operand_conversion(request);
    if (!conversion) {
        memcpy(strides, lowering->arguments[request->which].strides, (size_t)shape->rank * sizeof(Size));
        return &lowering->arguments[request->which];
    }
    Size count = shape_count(lowering->sizes, shape);
    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, count);
    Preparation preparation = {conversion, element, index_of(exprs, element), count};
    PUSH(lowering->scope, preparation.sources,
         ((CopiedElement){tuple_unflatten(exprs, preparation.offset, shape, ALL_AXES)}));
    dense_strides(lowering->sizes, shape, strides);
    return add_preparation(request, &preparation, count);
}

TensorMapRecipe operand_map(const Lowering *lowering, const Operand *operand, int rank) {
    Size start = lowering->dag->convolution ? lowering_literal(lowering, 0) : operand->matrix.start;
    return (TensorMapRecipe){{.offset_step = size_times(start, type_bits(operand->buffer->type) / 8)->step},
                             type_bits(operand->buffer->type) / 8,
                             operand->buffer->type == EVT_TF32,
                             rank,
                             .swizzle_bytes = STEP_BYTES};
}

void map_set_axis(TensorMapRecipe *map, int axis, Size extent, Size stride_elements, int box) {
    map->extent_steps[axis] = extent->step;
    map->stride_steps[axis] =
        size_maximum(size_times(stride_elements, map->element_bytes), size_literal(extent->table, 16))->step;
    map->box[axis] = box;
}

void map_shorten_last_box(TensorMapRecipe *map, int axis, Size extent) {
    map->edge_axis = axis;
    map->edge_step =
        size_plus(size_modulo(size_plus(extent, -1), size_literal(extent->table, map->box[axis])), 1)->step;
}
