#include "codegen/emit/writer.h"

#include "codegen/emit/same_kernel.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

const char *cuda_type_name(Scope *scope, evt_type type) {
    return scope_printf(scope, "Type::%s", type == EVT_BOOL ? "boolean" : type_name(type));
}

const char *cuda_value_type(evt_type type) { return type_is_float(type) ? "float" : type == EVT_I64 ? "i64" : "int"; }

/* Half of what an int holds, which leaves room for a loop's last stride. */
static bool is_narrow(Size size) { return size_at_most(size, size_literal(size->table, 1 << 30)); }

static bool has_narrow_offsets(const Lowering *lowering, const Buffer *buffer) {
    if (buffer->argument == WORKSPACE)
        return is_narrow(buffer->count);
    const Shape *shape = &lowering->dag->arguments.items[buffer->argument].node->shape;
    Size span = lowering_literal(lowering, 0);
    for (int axis = 0; axis < shape->rank; axis++) {
        Size magnitude = size_maximum(buffer->strides[axis], size_times(buffer->strides[axis], -1));
        span = size_add(span, size_multiply(size_plus(shape->extents[axis], -1), magnitude));
    }
    return is_narrow(span);
}

static bool have_narrow_indices(const Lowering *lowering, ExprList all) {
    bool narrow = true;
    for (int i = 0; narrow && i < all.count; i++) {
        const Expr *expr = all.items[i];
        narrow = (!expr->extent || is_narrow(expr->extent)) &&
                 (!expr_reads_memory(expr) || has_narrow_offsets(lowering, expr->buffer)) &&
                 (expr->kind != EXPR_RANDOM || is_narrow(shape_count(lowering->sizes, &lowering->dag->accum->shape)));
    }
    return narrow;
}

static bool needs_wide_indices(Lowering *lowering, const StoreList *stores) {
    for (int i = 0; i < stores->count; i++)
        if (!has_narrow_offsets(lowering, stores->items[i].buffer))
            return true;
    return !have_narrow_indices(lowering, stores_reachable(lowering, stores));
}

void writer_widen_for(Writer *writer, ExprList roots) {
    writer->wide |= !have_narrow_indices(writer->lowering, exprs_reachable(writer->scope, roots, false));
}

Writer *writer_create(Lowering *lowering, const StoreList *stores) {
    Scope *scope = lowering->scope;
    Writer *writer = NEW(scope, Writer, 1);
    *writer = (Writer){lowering,
                       scope,
                       {scope},
                       {scope},
                       {scope},
                       .parameter_alignment = 1,
                       .parameter_names = {scope},
                       .assertions = {scope},
                       .wide = needs_wide_indices(lowering, stores),
                       .values = {scope}};
    return writer;
}

void write_line(Writer *writer, const char *format, ...) {
    writer->depth -= format[0] == '}';
    text_printf(&writer->code, "%*s", 4 * writer->depth, "");
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&writer->code, format, arguments);
    va_end(arguments);
    writer->depth += writer->code.bytes[writer->code.length - 1] == '{';
    text_append(&writer->code, "\n");
}

void write_blank_line(Writer *writer) { text_append(&writer->code, "\n"); }

static void align_to(Writer *writer, int alignment) {
    writer->parameter_bytes = round_up(writer->parameter_bytes, alignment);
    writer->parameter_alignment = alignment > writer->parameter_alignment ? alignment : writer->parameter_alignment;
}

static void add_recipe(Writer *writer, ParameterRecipe recipe, int bytes) {
    align_to(writer, bytes);
    recipe.offset = writer->parameter_bytes;
    writer->parameter_bytes += bytes;
    PUSH(writer->scope, writer->parameters, recipe);
}

static const char **name_of(Writer *writer, const void *key) {
    return (const char **)map_slot(&writer->parameter_names, &key, sizeof key);
}

static const char *declare(Writer *writer, const char *type, const char *name) {
    text_printf(&writer->fields, "    %s%s%s;\n", type, strchr(type, '*') ? "" : " ", name);
    return scope_printf(writer->scope, "p.%s", name);
}

static void add_size(Writer *writer, Size size, int bytes) {
    add_recipe(writer, (ParameterRecipe){bytes == 8 ? PARAMETER_SIZE_64 : PARAMETER_SIZE_32, .step = size->step},
               bytes);
}

static AddressRecipe address_of(const Buffer *buffer, Size bytes) {
    return (AddressRecipe){buffer->argument, (buffer->offset ? size_add(buffer->offset, bytes) : bytes)->step};
}

static void add_address(Writer *writer, const Buffer *buffer) {
    add_recipe(
        writer,
        (ParameterRecipe){PARAMETER_ADDRESS, .address = address_of(buffer, lowering_literal(writer->lowering, 0))}, 8);
}

void parameter_begin_struct(Writer *writer, const char *type, const char *name, int alignment) {
    align_to(writer, alignment);
    declare(writer, type, name);
    writer->struct_type = type;
    writer->struct_offset = writer->parameter_bytes;
}

void parameter_begin_segment(Writer *writer, const char *type, const char *name, int alignment, int number, int count) {
    if (number < 2)
        parameter_begin_struct(writer, type,
                               number ? scope_printf(writer->scope, "%s_more[%d]", name, count - 1) : name, alignment);
    writer->struct_offset = writer->parameter_bytes;
}

/* Of the recipe that was added last. */
static void assert_member(Writer *writer, const char *within, const char *member, int bytes) {
    enum { LINE = 120 };
    Text *all = &writer->assertions;
    const char *one = scope_printf(writer->scope, "ASSERT_MEMBER(%s, %s%s, %d, %d);", writer->struct_type, within,
                                   member, writer->parameter_bytes - bytes - writer->struct_offset, bytes);
    const char *line = strrchr(text_string(all), '\n');
    text_printf(all, "%c%s", line && strlen(line) + strlen(one) <= LINE ? ' ' : '\n', one);
}

void parameter_members(Writer *writer, const char *within, int bytes, const Member *members, int count) {
    for (int i = 0; i < count; i++) {
        add_size(writer, members[i].size, bytes);
        assert_member(writer, within, members[i].name, bytes);
    }
}

void parameter_member_address_past(Writer *writer, const char *member, const Buffer *buffer, Size bytes) {
    add_recipe(writer, (ParameterRecipe){PARAMETER_ADDRESS, .address = address_of(buffer, bytes)}, 8);
    assert_member(writer, "", member, 8);
}

void parameter_member_address_at(Writer *writer, const char *member, const Buffer *buffer, Size element) {
    parameter_member_address_past(writer, member, buffer, size_times(element, type_bits(buffer->type) / 8));
}

void parameter_member_address(Writer *writer, const char *member, const Buffer *buffer) {
    parameter_member_address_at(writer, member, buffer, lowering_literal(writer->lowering, 0));
}

static const char *size_name(Writer *writer, Size size) {
    const Lowering *lowering = writer->lowering;
    SizeStep step = lowering->sizes->steps.items[size->step];
    const Size known[] = {lowering->view.batches, lowering->view.m, lowering->view.n, lowering->view.k};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (size == known[i])
            return scope_printf(writer->scope, "%c", "lmnk"[i]);
    if (step.op == SIZE_EXTENT || step.op == SIZE_STRIDE)
        return scope_printf(writer->scope, "%s_%s%" PRId64, lowering->arguments[step.left].label,
                            step.op == SIZE_EXTENT ? "extent" : "stride", step.right);
    return scope_printf(writer->scope, "size%d", writer->parameters.count);
}

const char *parameter_size(Writer *writer, Size size) {
    if (size_is_literal(size))
        return scope_printf(writer->scope, "%" PRId64, size->value);
    const char **name = name_of(writer, size);
    if (!*name) {
        *name = declare(writer, "Index", size_name(writer, size));
        add_size(writer, size, writer->wide ? 8 : 4);
    }
    return *name;
}

const char *parameter_variable(Writer *writer, const char *name, Size size) {
    add_size(writer, size, 4);
    return declare(writer, "int", name);
}

const char *parameter_address(Writer *writer, const Buffer *buffer) {
    const char **name = name_of(writer, buffer);
    if (!*name) {
        *name = declare(writer, "char *", buffer->label);
        add_address(writer, buffer);
    }
    return *name;
}

void parameter_named_address(Writer *writer, const char *name, const Buffer *buffer) {
    declare(writer, "char *", name);
    add_address(writer, buffer);
}

const char *parameter_scalar(Writer *writer, const Buffer *buffer) {
    const char **name = name_of(writer, buffer);
    if (!*name) {
        *name = declare(writer, cuda_value_type(buffer->type), buffer->label);
        add_recipe(writer, (ParameterRecipe){PARAMETER_SCALAR, .address = {buffer->argument}},
                   type_bits(type_widened(buffer->type)) / 8);
    }
    return *name;
}

const char *parameter_tensor_map(Writer *writer, const char *name, const Buffer *buffer, const TensorMapRecipe *map) {
    TensorMapRecipe *placed = scope_copy(writer->scope, map, 1, sizeof *map);
    placed->address = address_of(buffer, writer->lowering->sizes->recipes.items[map->address.offset_step]);
    PUSH(writer->scope, writer->parameters,
         (ParameterRecipe){PARAMETER_TENSOR_MAP, writer->map_bytes, .tensor_map = placed});
    name = name ? name : scope_printf(writer->scope, "%s_map%d", buffer->label, writer->map_bytes / TENSOR_MAP_BYTES);
    writer->map_bytes += TENSOR_MAP_BYTES;
    writer->parameter_alignment = TENSOR_MAP_BYTES;
    if (*name)
        text_printf(&writer->map_fields, "    TensorMap %s;\n", name);
    return scope_printf(writer->scope, "p.%s", name);
}

/* Returns the entry point, which is an earlier kernel's if only their names differ. A preamble may use those names. */
static const char *define_kernel(Writer *writer, Module *module, const KernelShape *shape, const char *preamble,
                                 int bytes) {
    const char *fields =
        scope_printf(writer->scope, "%s%s", text_string(&writer->map_fields), text_string(&writer->fields));
    const char *key =
        scope_printf(writer->scope, "%d %d %s %s", writer->wide, shape->shared_bytes, *preamble ? shape->name : "",
                     kernel_without_names(writer->scope, shape->name, fields, text_string(&writer->code)));
    module->code = XXH3_64bits_withSeed(key, strlen(key), module->code);
    void **earlier = map_slot(&module->entry_points, key, strlen(key));
    if (*earlier)
        return *earlier;
    *earlier = (void *)shape->name;
    text_printf(&module->source,
                "\nnamespace for_%s {\n\nusing Index = %s;\n\n%sstruct Parameters {\n%s};\n"
                "static_assert(sizeof(Parameters) == %d);%s\n\n%s\n} // namespace for_%s\n",
                shape->name, writer->wide ? "i64" : "int", preamble, fields, bytes, text_string(&writer->assertions),
                text_string(&writer->code), shape->name);
    return shape->name;
}

void writer_finish(Writer *writer, Module *module, const KernelShape *shape, const char *preamble) {
    Lowering *lowering = writer->lowering;
    int bytes = writer->map_bytes + round_up(writer->parameter_bytes, writer->parameter_alignment);
    for (int i = 0; i < writer->parameters.count; i++)
        if (writer->parameters.items[i].kind != PARAMETER_TENSOR_MAP)
            writer->parameters.items[i].offset += writer->map_bytes;
    if (bytes > MAX_PARAMETER_BYTES)
        fail(writer->scope, EVT_ERROR_SOURCE,
             "the program is too large: one kernel would need %d bytes of parameters, and the limit is %d", bytes,
             MAX_PARAMETER_BYTES);
    const char *name = define_kernel(writer, module, shape, preamble, bytes);
    PUSH(writer->scope, module->recipes,
         (KernelRecipe){name, shape->blocks->step, shape->threads, shape->cluster, shape->shared_bytes,
                        shape->may_start_early && lowering->plan->target.arch >= ARCH_HOPPER, writer->parameters.items,
                        writer->parameters.count, bytes});
    PUSH(writer->scope, lowering->plan->kernels,
         (KernelReport){name, shape->purpose, shape->threads, shape->shared_bytes, shape->blocks->value});
}
