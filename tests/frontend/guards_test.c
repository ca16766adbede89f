/* A DAG serves other sizes while its guards hold. So it must then be right for them, and they should hold often. */
#include "harness/example.h"
#include "harness/scoped.h"

static const char *sizes_text(Scope *scope, int m, int n) {
    return scope_printf(scope, "A=f16[%d,3] B=f16[3,%d]", m, n);
}

/* The value of each step for other sizes, or NULL if a guard fails. */
static const int64_t *replay(Scope *scope, const Sizes *sizes, int m, int n) {
    const int64_t extents[2][2] = {{m, 3}, {3, n}};
    int64_t *values = NEW(scope, int64_t, sizes->steps.count);
    for (int i = 0; i < sizes->steps.count; i++) {
        SizeStep step = sizes->steps.items[i];
        if (step.op == SIZE_LITERAL || step.op == SIZE_EXTENT)
            values[i] = step.op == SIZE_LITERAL ? step.left : extents[step.left][step.right];
        else
            cr_assert(size_step_compute(step.op, values[step.left], values[step.right], &values[i]));
    }
    for (const Guard *guard = sizes->guards.items; guard < sizes->guards.items + sizes->guards.count; guard++) {
        int64_t left = values[guard->left], right = values[guard->right];
        const bool holds[] = {[RELATION_EQUAL] = left == right,
                              [RELATION_UNEQUAL] = left != right,
                              [RELATION_AT_MOST] = left <= right,
                              [RELATION_GREATER] = left > right};
        if (!holds[guard->relation])
            return NULL;
    }
    return values;
}

static const char *const programs[] = {
    "D = relu(accum + bias) + C",
    "s: f32[m, 1]; D = accum * s",
    "D = softmax(accum) + mean(accum, dim=0)",
    "D = argmax(accum, dim=0)",
    "D = accum[:3, 1::2]",
    "D = accum[-2:, ::-1]",
    "D = accum[1:-1, 5:1:-3]",
    "D = accum[-1] + accum[2]",
    "D = reshape(accum, (-1, 2, 4))",
    "D = reshape(accum, (size(0), -1, 2))",
    "D = reshape(accum, (4, -1))",
    "a, b = chunk(accum, 2); D = interleave(a, b)",
    "a, b = deinterleave(accum); D = concat((a * b, a), dim=0)",
    "D = where(index(0) < size(0) // 2, accum, random(seed))",
};

ScopedTest(guards, a_dag_for_one_m_serves_others) {
    for (int row = 0; row < COUNT_OF(programs); row++) {
        const Dag *dag = example_build(scope, programs[row], sizes_text(scope, 100, 8));
        cr_expect(replay(scope, dag->sizes, 200, 8) && replay(scope, dag->sizes, 7, 8), "%s", programs[row]);
    }
    const Dag *dag = example_build(scope, "D = accum * s + C", "A=f16[1,3] C=f16[1,8] s=f32[1,1]");
    cr_expect_not_null(replay(scope, dag->sizes, 200, 24));
}

static void expect_same_shape(Scope *scope, const char *text, const Dag *dag, int m, int n) {
    const int64_t *values = replay(scope, dag->sizes, m, n);
    if (!values)
        return;
    const Dag *fresh = example_build(scope, text, sizes_text(scope, m, n));
    const Shape *expected = &fresh->arguments.items[fresh->arguments.count - 1].node->shape;
    const Shape *shape = &dag->arguments.items[dag->arguments.count - 1].node->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        cr_assert_eq(values[shape->extents[axis]->step], expected->extents[axis]->value, "%s for %dx%d", text, m, n);
}

ScopedTest(guards, where_they_hold_the_shapes_are_right) {
    static const int extents[] = {0, 1, 2, 3, 4, 8};
    enum { COUNT = COUNT_OF(extents) };
    for (int row = 0; row < COUNT_OF(programs); row++)
        for (int first = 0; first < COUNT * COUNT; first++) {
            const char *bindings = sizes_text(scope, extents[first / COUNT], extents[first % COUNT]);
            if (example_error(programs[row], bindings).status)
                continue;
            Scope *round = scope_child(scope);
            const Dag *dag = example_build(round, programs[row], bindings);
            for (int other = 0; other < COUNT * COUNT; other++)
                expect_same_shape(round, programs[row], dag, extents[other / COUNT], extents[other % COUNT]);
            scope_destroy(round);
        }
}

ScopedTest(guards, an_open_extent_keeps_the_recipe_of_what_it_replaces) {
    const Dag *dag = example_build(scope, "D = reshape(accum, (-1, 2, 4))", NULL);
    cr_expect_eq(dag->arguments.items[ARGUMENT_B + 1].node->shape.extents[0], dag->accum->shape.extents[0]);
}
