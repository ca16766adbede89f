#include <evtc.h>

#include <stdio.h>
#include <string.h>

// The library has these names inside it too.
int fail, scope_create, cuda;

int main(void) {
    const char *text = "D = relu(accum + alpha)";
    float a[] = {1, 2, -3, -4}, b[] = {5, 6}, d[2] = {0}, alpha = 0.5f;
    const evt_tensor tensors[] = {
        {"A", a, EVT_HOST, EVT_F32, 2, {2, 2}, {2, 1}},
        {"B", b, EVT_HOST, EVT_F32, 2, {2, 1}, {1, 1}},
        {"D", d, EVT_HOST, EVT_F32, 2, {2, 1}, {1, 1}},
        {.name = "alpha", .data = &alpha, .memory = EVT_HOST, .type = EVT_F32},
    };
    evt_program *program = NULL;
    evt_plan *plan = NULL;
    evt_error error;
    if (evt_program_parse("user", text, strlen(text), &program, &error) ||
        evt_plan_create(program, tensors, 4, NULL, &plan, &error) || evt_interpret(plan, tensors, 4, &error))
        puts(error.message);
    printf("%g %g\n", d[0], d[1]);
    evt_plan_free(plan);
    evt_program_free(program);
    return 0;
}
