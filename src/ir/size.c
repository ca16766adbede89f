#include "ir/size.h"

Sizes *sizes_create(Scope *scope) {
    Sizes *table = NEW(scope, Sizes, 1);
    table->scope = table->known_steps.scope = table->known_guards.scope = scope;
    return table;
}

static Size intern(Sizes *table, SizeStep step, int64_t value) {
    int64_t key[] = {step.op, step.left, step.right};
    void **slot = map_slot(&table->known_steps, key, sizeof key);
    if (!*slot) {
        struct SizeRecipe *recipe = NEW(table->scope, struct SizeRecipe, 1);
        *recipe = (struct SizeRecipe){table, table->steps.count, value};
        PUSH(table->scope, table->steps, step);
        PUSH(table->scope, table->recipes, recipe);
        *slot = recipe;
    }
    return *slot;
}

Size size_literal(Sizes *table, int64_t value) { return intern(table, (SizeStep){SIZE_LITERAL, value, 0}, value); }

Size size_setting(Sizes *table, int64_t value) { return size_tagged_setting(table, 0, value); }

Size size_tagged_setting(Sizes *table, int tag, int64_t value) {
    return intern(table, (SizeStep){SIZE_SETTING, value, tag}, value);
}

Size size_symbol(Sizes *table, SizeOp op, int argument, int axis, int64_t value) {
    return intern(table, (SizeStep){op, argument, axis}, value);
}

bool size_is_literal(Size size) { return size->table->steps.items[size->step].op == SIZE_LITERAL; }

bool size_is_literally(Size size, int64_t value) { return size->value == value && size_is_literal(size); }

/* What `left op right` is for every problem, if that is one of the operands or zero. */
static Size simplified(SizeOp op, Size left, Size right) {
    bool additive = op == SIZE_ADD || op == SIZE_SUBTRACT;
    bool scaling = op == SIZE_MULTIPLY || op == SIZE_DIVIDE;
    if ((additive && size_is_literally(right, 0)) || (scaling && size_is_literally(right, 1)))
        return left;
    if ((op == SIZE_MINIMUM || op == SIZE_MAXIMUM) && left == right)
        return left;
    bool cancels = (op == SIZE_SUBTRACT || op == SIZE_MODULO) && left == right;
    bool has_zero = (scaling || op == SIZE_MODULO) && (size_is_literally(left, 0) || size_is_literally(right, 0));
    if (cancels || has_zero || (op == SIZE_MODULO && size_is_literally(right, 1)))
        return size_literal(left->table, 0);
    return NULL;
}

Size size_apply(SizeOp op, Size left, Size right) {
    int64_t value;
    if (!size_step_compute(op, left->value, right->value, &value))
        fail(left->table->scope, EVT_ERROR_ARGUMENT, "a size overflows 64 bits");
    if (size_is_literal(left) && size_is_literal(right))
        return size_literal(left->table, value);
    bool commutes = op != SIZE_SUBTRACT && op != SIZE_DIVIDE && op != SIZE_MODULO;
    if (commutes && (size_is_literal(left) || (!size_is_literal(right) && left->step > right->step))) {
        Size first = right;
        right = left;
        left = first;
    }
    Size simple = simplified(op, left, right);
    return simple ? simple : intern(left->table, (SizeStep){op, left->step, right->step}, value);
}

Size size_divide_up(Size left, Size right) { return size_divide(size_add(left, size_plus(right, -1)), right); }

static void record_guard(Relation relation, Size left, Size right) {
    if (left == right || (size_is_literal(left) && size_is_literal(right)))
        return;
    Sizes *table = left->table;
    int key[] = {(int)relation, left->step, right->step};
    void **slot = map_slot(&table->known_guards, key, sizeof key);
    if (!*slot)
        PUSH(table->scope, table->guards, (Guard){relation, left->step, right->step});
    *slot = table;
}

bool size_equal(Size left, Size right) {
    bool equal = left->value == right->value;
    record_guard(equal ? RELATION_EQUAL : RELATION_UNEQUAL, left, right);
    return equal;
}

bool size_at_most(Size left, Size right) {
    bool at_most = left->value <= right->value;
    record_guard(at_most ? RELATION_AT_MOST : RELATION_GREATER, left, right);
    return at_most;
}

bool size_divides(Size divisor, Size size) { return !size_is(divisor, 0) && size_is(size_modulo(size, divisor), 0); }

int64_t size_pin(Size size) {
    size_is(size, size->value);
    return size->value;
}
