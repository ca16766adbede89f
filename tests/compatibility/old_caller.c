/* Built against the header of version 0.1, and run on today's library. */
#include <evtc.h>

#include <stdio.h>
#include <string.h>

#define REQUIRE(condition)                                                                                             \
    if (!(condition))                                                                                                  \
    return printf("%s is false: %s\n", #condition, error.message), 1

int main(void) {
    const char *text = "D = relu(accum + alpha)";
    float a[] = {1, 2, 3, 4}, b[] = {5, 6}, alpha = 1, d[2] = {0};
    evt_tensor tensors[] = {{"A", a, EVT_HOST, EVT_F32, 3, {1, 4, 1}, {4, 1, 1}},
                            {"B", b, EVT_HOST, EVT_F32, 3, {1, 2, 1}, {2, 1, 1}},
                            {"alpha", &alpha, EVT_HOST, EVT_F32},
                            {"D", d, EVT_HOST, EVT_F32, 3, {1, 2, 1}, {2, 1, 1}}};
    evt_options options = {.size = sizeof options, .convolution = {EVT_CONV_FPROP, .stride = {2}}};
    evt_error error = {0};
    evt_program *program;
    evt_plan *plan;
    REQUIRE(evt_program_parse(NULL, text, strlen(text), &program, &error) == EVT_OK);

    // A caller older still lacks the end of the convolution, and of a result.
    const size_t sizes[] = {sizeof options, offsetof(evt_options, convolution.dilation)};
    for (int i = 0; i < 2; i++) {
        options.size = sizes[i];
        options.convolution.dilation[0] = i ? -1 : 0;
        REQUIRE(evt_plan_create(program, tensors, 4, &options, &plan, &error) == EVT_OK);
        REQUIRE(evt_interpret(plan, tensors, 4, &error) == EVT_OK && d[0] == 18 && d[1] == 40);
        evt_check_result result;
        memset(&result, 'x', sizeof result);
        result.size = i ? offsetof(evt_check_result, report) + 4 : sizeof result;
        REQUIRE(evt_check(plan, tensors, 4, NULL, &result, &error) == EVT_OK && result.ok && result.count == 2);
        REQUIRE(i ? strcmp(result.report, "giv") == 0 && result.report[4] == 'x' : strstr(result.report, "ok") != NULL);
        evt_plan_free(plan);
    }
    evt_program_free(program);
    return 0;
}
