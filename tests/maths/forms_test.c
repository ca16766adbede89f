#include "frontend/frontend.h"
#include "harness/scoped.h"
#include "ir/accuracy.h"
#include "support/file.h"
#include "support/tensor.h"

#include <string.h>

/* The form of the program's one tanh, on f16 operands. */
static MathForm form_of_tanh(Scope *scope, const char *text, evt_math math) {
    evt_tensor tensors[] = {{"A", NULL, EVT_DEVICE, EVT_F16, 2, {8, 16}}, {"B", NULL, EVT_DEVICE, EVT_F16, 2, {16, 8}}};
    tensor_make_dense(&tensors[0]);
    tensor_make_dense(&tensors[1]);
    Problem problem = {tensors, COUNT_OF(tensors), {.size = sizeof(evt_options), .math = math}};
    const Dag *dag = frontend_build(scope, frontend_parse(scope, "test", text, strlen(text)), &problem);
    for (int id = 0; id < dag->nodes.count; id++)
        if (dag->nodes.items[id]->kind == NODE_MAP && dag->nodes.items[id]->op == OP_TANH)
            return dag_math_forms(scope, dag, math)[id];
    fail(scope, EVT_ERROR_ARGUMENT, "no tanh in %s", text);
}

ScopedTest(forms, coarse_only_where_every_use_is_smooth_and_ends_in_a_narrow_store) {
    static const struct {
        MathForm form;
        const char *text;
    } cases[] = {
        {MATH_COARSE, "D: bf16 = tanh(accum)"},
        {MATH_COARSE, "D: e4m3 = tanh(accum)"},
        {MATH_COARSE, "D: e5m2 = tanh(accum)"},
        {MATH_COARSE, "D: bf16 = maximum(tanh(accum) * alpha / C, 0.0)"},
        {MATH_COARSE, "D: bf16 = where(accum > 0, tanh(accum), C)"},
        {MATH_COARSE, "D: bf16 = concat((transpose(tanh(accum))[:, 1:], reshape(accum, (8, 8))), dim=1)"},
        {MATH_COARSE, "D: bf16 = max(tanh(accum), dim=0)"},
        {MATH_COARSE, "D: bf16 = tanh(accum); E: f32 = accum"},
        {MATH_COARSE, "t = tanh(accum); _unused = t > 0; D: bf16 = t"},

        {MATH_FAST, "D: f16 = tanh(accum)"},
        {MATH_FAST, "D: bf16 = 1 - tanh(accum) ** 2"},
        {MATH_FAST, "D: bf16 = cast(tanh(accum), bf16) + C"},
        {MATH_FAST, "D: bf16 = exp(30 * tanh(accum))"},
        {MATH_FAST, "D: bf16 = log(tanh(accum))"},
        {MATH_FAST, "D: bf16 = sum(tanh(accum), dim=0)"},
        {MATH_FAST, "t = tanh(accum); D: bf16 = t + 1; E: bf16 = t * 2"},
        {MATH_FAST, "D: f32 = tanh(accum)"},
        {MATH_FAST, "D: tf32 = tanh(accum)"},
        {MATH_FAST, "D: i8 = tanh(accum)"},
        {MATH_FAST, "D = sum(tanh(accum), dim=0)"},
        {MATH_FAST, "t = tanh(accum); D: bf16 = t; E: f32 = t * 2"},
        {MATH_FAST, "t = tanh(accum); E: f32 = t * 2; D: bf16 = t"},
        {MATH_FAST, "D: bf16 = tanh(accum); E: f32 = D * 2; return D, E"},
        {MATH_FAST, "D: f32 = cast(tanh(accum), f16) + C"},
        {MATH_FAST, "t = tanh(accum); D: bf16 = where(t > 0.5, t, C)"},
        {MATH_FAST, "D: bf16 = where(cast(tanh(accum), bool), accum, C)"},
        {MATH_FAST, "D: bf16 = cast(tanh(accum) * 9, i32) * C"},
        {MATH_FAST, "D: bf16 = floor(tanh(accum))"},
        {MATH_FAST, "D: bf16 = tanh(accum) % 0.25"},
        {MATH_FAST, "D: bf16 = argmax(tanh(accum), dim=0)"},
        {MATH_FAST, "A = tanh(A); D: bf16 = accum"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const char *text = cases[row].text;
        cr_expect_eq(form_of_tanh(scope, text, EVT_MATH_FAST), cases[row].form, "%s", text);
        cr_expect_eq(form_of_tanh(scope, text, EVT_MATH_PRECISE), MATH_PRECISE, "%s", text);
    }
}

/* The checker may find a finer form in the DAG as written than the planner does, or the reverse. */
Test(forms, a_coarser_form_never_has_a_tighter_bound) {
    for (Op op = 0; op < OP_COUNT; op++)
        for (MathForm form = MATH_FAST; form <= MATH_COARSE; form++) {
            OpError finer = op_error(op, form - 1), coarser = op_error(op, form);
            cr_expect(finer.relative <= coarser.relative && finer.absolute <= coarser.absolute, "%s",
                      op_table[op].name);
        }
}

static const char *bound_text(Scope *scope, OpError error) {
    if (error.relative == 0)
        return "rounded";
    bool flushes = error.absolute == 0x1p-126;
    cr_expect(flushes || error.absolute == error.relative * 0x1p-126, "the manual has no words for %a", error.absolute);
    return scope_printf(scope, "%g%s", error.relative * 0x1p23, flushes ? ", flushed" : "");
}

ScopedTest(forms, the_manual_states_every_bound) {
    Text table = {scope};
    text_append(&table, "| primitive | precise | fast | coarse |\n|---|--:|--:|--:|\n");
    for (Op op = 0; op < OP_COUNT; op++) {
        if (op_error(op, MATH_COARSE).relative == 0)
            continue;
        text_printf(&table, "| `%s` |", op_table[op].name);
        for (MathForm form = MATH_PRECISE; form <= MATH_COARSE; form++) {
            bool has_own = form == MATH_FAST || *op_form_suffix(op, form);
            text_printf(&table, " %s |", has_own ? bound_text(scope, op_error(op, form)) : "as fast");
        }
        text_append(&table, "\n");
    }
    text_append(&table, "\n");
    const char *manual = file_read(scope, "docs/accuracy.md", 1 << 20).data;
    cr_expect_not_null(strstr(manual, text_string(&table)), "docs/accuracy.md should hold:\n%s", text_string(&table));
}
