/* Computes D = relu(A B + alpha) + C with the interpreter and, if there is a GPU, with a generated kernel.
 *
 *     cc -Iinclude examples/relu_residual.c -Lbuild -levtc -ldl */
#include <evtc.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 200, N = 136, K = 72 };
enum { A, B, C, D, ALPHA, TENSOR_COUNT };

static float a[M][K], b[K][N], c[M][N], expected[M][N], result[M][N], alpha = 1.5f;
static evt_error error;

static void require(evt_status status) {
    if (status != EVT_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static void require_cuda(int code) {
    if (code != 0) {
        fprintf(stderr, "CUDA error %d\n", code);
        exit(EXIT_FAILURE);
    }
}

/* Small integers keep every sum exact, so the two results must be equal. */
static void fill(void *matrix, int count, int period) {
    for (int i = 0; i < count; i++)
        ((float *)matrix)[i] = (float)(i % period - 3);
}

/* Returns 0 without a GPU. The driver is opened by hand only so that this builds without the CUDA toolkit; memory
 * from cudaMalloc serves as well. */
static int run_on_gpu(evt_plan *plan, const evt_tensor *on_host) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *context = NULL;
    if (!driver)
        return 0;
    int (*current_context)(void **) = dlsym(driver, "cuCtxGetCurrent");
    int (*allocate)(void **, size_t) = dlsym(driver, "cuMemAlloc_v2");
    int (*upload)(void *, const void *, size_t) = dlsym(driver, "cuMemcpyHtoD_v2");
    int (*download)(void *, const void *, size_t) = dlsym(driver, "cuMemcpyDtoH_v2");
    int (*release)(void *) = dlsym(driver, "cuMemFree_v2");
    if (current_context(&context) != 0 || !context) /* planning has made one current, if there is a GPU */
        return 0;

    evt_tensor tensors[TENSOR_COUNT];
    memcpy(tensors, on_host, sizeof tensors);
    for (int i = A; i <= D; i++) { /* alpha stays on the host, and goes by value */
        size_t bytes = (size_t)(tensors[i].shape[0] * tensors[i].shape[1]) * sizeof(float);
        tensors[i].memory = EVT_DEVICE;
        require_cuda(allocate(&tensors[i].data, bytes));
        if (i != D)
            require_cuda(upload(tensors[i].data, on_host[i].data, bytes));
    }
    require(evt_launch(plan, tensors, TENSOR_COUNT, NULL, 0, NULL, &error));
    require_cuda(download(result, tensors[D].data, sizeof result)); /* waits for the default stream */
    for (int i = A; i <= D; i++)
        require_cuda(release(tensors[i].data));
    return 1;
}

int main(void) {
    const char *text = "D = relu(accum + alpha) + C";
    const evt_tensor tensors[TENSOR_COUNT] = {
        [A] = {"A", a, EVT_HOST, EVT_F32, 2, {M, K}, {K, 1}},
        [B] = {"B", b, EVT_HOST, EVT_F32, 2, {K, N}, {N, 1}},
        [C] = {"C", c, EVT_HOST, EVT_F32, 2, {M, N}, {N, 1}},
        [D] = {"D", expected, EVT_HOST, EVT_F32, 2, {M, N}, {N, 1}},
        [ALPHA] = {"alpha", &alpha, EVT_HOST, EVT_F32},
    };
    fill(a, M * K, 7);
    fill(b, K * N, 5);
    fill(c, M * N, 11);

    evt_program *program = NULL;
    evt_plan *plan = NULL;
    require(evt_program_parse("relu_residual", text, strlen(text), &program, &error));
    require(evt_plan_create(program, tensors, TENSOR_COUNT, NULL, &plan, &error));
    evt_program_free(program);

    const void *source = NULL;
    size_t source_bytes = 0;
    require(evt_plan_code(plan, EVT_FORMAT_CUDA, &source, &source_bytes, &error));
    require(evt_interpret(plan, tensors, TENSOR_COUNT, &error));
    printf("evtc %s generated %zu bytes of CUDA for %s\n", evt_version(), source_bytes, text);
    printf("interpreter: D[0] starts %g %g %g\n", expected[0][0], expected[0][1], expected[0][2]);

    int wrong = 0;
    if (run_on_gpu(plan, tensors)) {
        for (int row = 0; row < M; row++)
            for (int column = 0; column < N; column++)
                wrong += result[row][column] != expected[row][column];
        printf("GPU: %d of %d elements differ\n", wrong, M * N);
    } else {
        printf("no GPU, so the kernel was not run\n");
    }
    evt_plan_free(plan);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
