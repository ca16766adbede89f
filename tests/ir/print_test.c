#include "harness/example.h"
#include "harness/scoped.h"
#include "ir/build.h"
#include "ir/passes.h"
#include "ir/print.h"
#include "support/file.h"

#include <string.h>

static const char *read_golden(Scope *scope, const char *name, const char *extension) {
    return file_read(scope, scope_printf(scope, "tests/ir/golden/%s.%s", name, extension), 1 << 20).data;
}

ScopedTest(print, optimised_programs_match_their_golden_files) {
    static const char *const names[] = {"simplified", "names", "layout"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *printed =
            dag_print_program(scope, dag_optimise(example_build(scope, read_golden(scope, names[i], "evt"), NULL)));
        cr_expect_str_eq(printed, read_golden(scope, names[i], "ir"), "%s gave\n%s", names[i], printed);
        example_build(scope, printed, NULL);
    }
}

ScopedTest(print, a_ragged_product_reads_as_it_was_written) {
    static const char bindings[] = "B=f16[2,3,8] ends=i32[2] T=f32[2,8]";
    const Dag *written = example_build(scope, "D = matmul(A, B, offsets=ends) * T[group_index()]", bindings);
    const Dag *dags[] = {written, dag_optimise(written)};
    for (int i = 0; i < COUNT_OF(dags); i++) {
        const char *printed = dag_print_program(scope, dags[i]);
        cr_expect(strstr(printed, "offsets=ends)") && strstr(printed, " = group_index()") && !strstr(printed, "where"),
                  "%s", printed);
        cr_expect_str_eq(example_signature(scope, example_build(scope, printed, bindings)),
                         example_signature(scope, written));
    }
}

ScopedTest(print, indexing_is_drawn) {
    static const char text[] =
        "r: i32[m]; K: f16[9, 2]; v, p = topk(A[r] @ B, 2); K[r] = v; D = add_along_axis(v, p, 5)";
    static const char *const labels[] = {"take along 0\\nf16 (4, 3)", "v = top values along 1",
                                         "p = top places along 1",    "add along 1\\nf32 (4, 5)",
                                         "K = contents\\nf16 (9, 2)", "store along 0"};
    const char *drawn = dag_print_dot(scope, example_build(scope, text, NULL));
    for (int i = 0; i < COUNT_OF(labels); i++)
        cr_expect(strstr(drawn, labels[i]), "no '%s' in\n%s", labels[i], drawn);
}

ScopedTest(print, a_dag_built_without_text_is_drawn_with_its_names_as_text) {
    Dag *dag = dag_create(scope, sizes_create(scope));
    Shape square = {2, {size_literal(dag->sizes, 2), size_literal(dag->sizes, 2)}};
    const Node *a = dag_input(dag, ARGUMENT_A, "A", EVT_I8, &square, false);
    const Node *product =
        dag_accum(dag, a, dag_input(dag, ARGUMENT_B, "B", EVT_I8, &square, false), &(ProductKeywords){0});
    dag_output(dag, "\"];\\", dag_reduce(dag, REDUCE_MAX, product, 2));
    cr_expect_str_eq(dag_print_dot(scope, dag), "digraph epilogue {\n"
                                                "    n0 [label=\"A = input\\ni8 (2, 2)\", shape=box];\n"
                                                "    n1 [label=\"B = input\\ni8 (2, 2)\", shape=box];\n"
                                                "    n2 [label=\"accum = product\\ni32 (2, 2)\"];\n"
                                                "    n0 -> n2 [label=0];\n"
                                                "    n1 -> n2 [label=1];\n"
                                                "    n3 [label=\"max over 1\\ni32 (2, 1)\"];\n"
                                                "    n2 -> n3;\n"
                                                "    output2 [label=\"\\\"];\\\\\", shape=box, style=bold];\n"
                                                "    n3 -> output2;\n"
                                                "}\n");
}
