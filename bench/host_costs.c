/* What evtc costs the host: the time from a program's text to its kernel being launched, with an empty cache and with a
 * full one, and the time of one launch. Each measurement has a new process that has made its CUDA context already. */
#define _GNU_SOURCE
#include <evtc.h>

#include <dlfcn.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 4096, SHORT_K = 256, TENSOR_COUNT = 5, LAUNCHES = 20000, QUEUE_DEPTH = 50, CACHED_RUNS = 3 };

static const char text[] = "D = relu(accum + alpha) + C";
static const char empty_kernel[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";

static void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *function = driver ? dlsym(driver, name) : NULL;
    if (!function) {
        fprintf(stderr, "no GPU: %s\n", dlerror());
        exit(3);
    }
    return function;
}

static void require_cuda(int result, const char *name) {
    if (result) {
        fprintf(stderr, "%s failed with CUDA error %d\n", name, result);
        exit(3);
    }
}

#define CUDA(name, parameters, arguments) require_cuda(((int(*) parameters)driver_function(#name))arguments, #name)

static evt_error error;

static void require(evt_status status) {
    if (status) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

typedef struct Problem {
    evt_tensor tensors[TENSOR_COUNT];
    evt_plan *plan;
    void *stream, *empty_kernel;
} Problem;

static void *new_matrix(void) {
    void *memory = NULL;
    size_t bytes = sizeof(uint16_t) * SIZE * SIZE;
    CUDA(cuMemAlloc_v2, (void **, size_t), (&memory, bytes));
    CUDA(cuMemsetD8_v2, (void *, unsigned char, size_t), (memory, 0, bytes));
    return memory;
}

static void synchronise(void) { CUDA(cuCtxSynchronize, (void), ()); }

static Problem new_problem(void) {
    static float alpha = 1.5f;
    void *context = NULL;
    CUDA(cuInit, (unsigned), (0));
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), (&context, 0));
    CUDA(cuCtxSetCurrent, (void *), (context));
    Problem problem = {{
        {"A", new_matrix(), EVT_DEVICE, EVT_F16, 2, {SIZE, SIZE}, {SIZE, 1}},
        {"B", new_matrix(), EVT_DEVICE, EVT_F16, 2, {SIZE, SIZE}, {1, SIZE}},
        {"C", new_matrix(), EVT_DEVICE, EVT_F16, 2, {SIZE, SIZE}, {SIZE, 1}},
        {"D", new_matrix(), EVT_DEVICE, EVT_F16, 2, {SIZE, SIZE}, {SIZE, 1}},
        {.name = "alpha", .data = &alpha, .memory = EVT_HOST, .type = EVT_F32},
    }};
    CUDA(cuStreamCreate, (void **, unsigned), (&problem.stream, 1));
    synchronise();
    return problem;
}

static void launch(Problem *problem, __attribute__((unused)) int number) {
    require(evt_launch(problem->plan, problem->tensors, TENSOR_COUNT, NULL, 0, problem->stream, &error));
}

static void launch_with_new_sizes(Problem *problem, int number) {
    evt_tensor *a = &problem->tensors[0], *b = a + 1, *c = a + 2, *d = a + 3;
    a->shape[0] = c->shape[0] = d->shape[0] = SIZE - 8 * (number % 61);
    b->shape[1] = c->shape[1] = d->shape[1] = SIZE - 8 * (number % 59);
    launch(problem, number);
}

static void launch_empty_kernel(Problem *problem, __attribute__((unused)) int number) {
    static int (*launch_kernel)(void *, int, int, int, int, int, int, int, void *, void *, void *);
    if (!launch_kernel)
        launch_kernel = driver_function("cuLaunchKernel");
    require_cuda(launch_kernel(problem->empty_kernel, 1, 1, 1, 1, 1, 1, 0, problem->stream, NULL, NULL), "a launch");
}

static void parse_and_plan(Problem *problem) {
    evt_program *program = NULL;
    require(evt_program_parse("host_costs", text, strlen(text), &program, &error));
    require(evt_plan_create(program, problem->tensors, TENSOR_COUNT, NULL, &problem->plan, &error));
    evt_program_free(program);
}

static void time_first_launch(const char *label) {
    Problem problem = new_problem();
    double start = now_us();
    parse_and_plan(&problem);
    double planned = now_us();
    launch(&problem, 0);
    double end = now_us();
    synchronise();
    printf("%-40s %8.2f ms, of which %.2f to parse and plan\n", label, (end - start) / 1000, (planned - start) / 1000);
    evt_plan_free(problem.plan);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void time_launches(const char *label, Problem *problem, void (*queue)(Problem *problem, int number)) {
    static double times_us[LAUNCHES];
    for (int i = 0; i < LAUNCHES; i++) {
        double start = now_us();
        queue(problem, i);
        times_us[i] = now_us() - start;
        if (i % QUEUE_DEPTH == QUEUE_DEPTH - 1)
            synchronise();
    }
    qsort(times_us, LAUNCHES, sizeof *times_us, ascending);
    printf("%-40s %8.2f us, and 99%% within %.2f\n", label, times_us[LAUNCHES / 2], times_us[LAUNCHES / 100 * 99]);
}

static void time_all_launches(const char *label) {
    Problem problem = new_problem();
    problem.tensors[0].shape[1] = problem.tensors[1].shape[0] = SHORT_K; // less waiting for the GPU
    parse_and_plan(&problem);
    time_launches(label, &problem, launch);
    time_launches("one launch, sizes changing", &problem, launch_with_new_sizes);
    evt_plan_free(problem.plan);

    void *module = NULL;
    CUDA(cuModuleLoadData, (void **, const void *), (&module, empty_kernel));
    CUDA(cuModuleGetFunction, (void **, void *, const char *), (&problem.empty_kernel, module, "empty"));
    time_launches("an empty kernel, by the driver alone", &problem, launch_empty_kernel);
}

/* Returns the process's exit status. */
static int in_new_process(void (*measure)(const char *label), const char *label) {
    pid_t child = fork();
    if (child == 0) {
        measure(label);
        exit(0);
    }
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *place) {
    return remove(path);
}

int main(void) {
    char cache[] = P_tmpdir "/evtc-host-costs-XXXXXX";
    if (!mkdtemp(cache)) {
        perror(cache);
        return 1;
    }
    setenv("EVTC_CACHE_DIR", cache, 1);
    int status = in_new_process(time_first_launch, "text to first launch, empty cache");
    for (int run = 0; run < CACHED_RUNS && !status; run++)
        status = in_new_process(time_first_launch, "text to first launch, from the disk");
    if (!status)
        status = in_new_process(time_all_launches, "one launch, sizes fixed");
    nftw(cache, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}
