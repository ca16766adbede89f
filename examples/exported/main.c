/* Runs two exports at many sizes, and compares every element with a loop on the host. It links neither evtc nor CUDA.
 * Small integers keep all sums exact. Exits with 3 if there is no GPU that the exports serve. */
#include "conv3x3.h"
#include "linear.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *function = driver ? dlsym(driver, name) : NULL;
    if (!function) {
        printf("no GPU: %s\n", dlerror());
        exit(3);
    }
    return function;
}

static void require_cuda(int result, const char *name) {
    if (result) {
        printf("%s failed with CUDA error %d\n", name, result);
        exit(strcmp(name, "cuInit") == 0 ? 3 : 1);
    }
}

#define CUDA(name, parameters, arguments) require_cuda(((int(*) parameters)driver_function(#name))arguments, #name)

static evt_error error;

static void require(evt_status status) {
    if (status) {
        puts(error.message);
        exit(status == EVT_ERROR_UNAVAILABLE ? 3 : 1);
    }
}

/* Element `index` of the tensor that `seed` stands for: an integer from -2 to 2. */
static float element(int seed, int64_t index) {
    return (float)(((uint64_t)(index + 1) * (0x9E3779B97F4A7C15U + 0x1234567890ABCU * (uint64_t)seed) >> 40) % 5) - 2;
}

static void *upload(int seed, int64_t count, evt_type type) {
    size_t size = type == EVT_F32 ? 4 : 2;
    char *host = malloc((size_t)count * size);
    void *device = NULL;
    for (int64_t i = 0; i < count; i++) // bf16 is the upper half of f32
        memcpy(host + (size_t)i * size, (char *)&(float){element(seed, i)} + 4 - size, size);
    CUDA(cuMemAlloc_v2, (void **, size_t), (&device, (size_t)count * size));
    CUDA(cuMemcpyHtoD_v2, (void *, const void *, size_t), (device, host, (size_t)count * size));
    free(host);
    return device;
}

/* Gives the last tensor's `elements`, and frees the device memory of all. */
static float *finish(const evt_tensor *tensors, size_t count, int64_t elements) {
    float *result = malloc((size_t)elements * sizeof *result);
    CUDA(cuMemcpyDtoH_v2, (void *, void *, size_t),
         (result, tensors[count - 1].data, (size_t)elements * sizeof *result));
    for (size_t i = 0; i < count; i++)
        if (tensors[i].memory == EVT_DEVICE)
            CUDA(cuMemFree_v2, (void *), (tensors[i].data));
    return result;
}

static float relu(float x) { return x > 0 ? x : 0; }

static int64_t wrong_in_linear(int64_t m, int64_t n, int64_t k) {
    float alpha = 0.5f;
    const evt_tensor tensors[] = {
        {"A", upload(0, m * k, EVT_BF16), EVT_DEVICE, EVT_BF16, 2, {m, k}, {k, 1}},
        {"B", upload(1, k * n, EVT_BF16), EVT_DEVICE, EVT_BF16, 2, {k, n}, {1, k}},
        {"bias", upload(2, n, EVT_F32), EVT_DEVICE, EVT_F32, 1, {n}, {1}},
        {.name = "alpha", .data = &alpha, .memory = EVT_HOST, .type = EVT_F32},
        {"D", upload(3, m * n, EVT_F32), EVT_DEVICE, EVT_F32, 2, {m, n}, {n, 1}},
    };
    require(linear_launch(tensors, 5, NULL, 0, NULL, &error));
    float *result = finish(tensors, 5, m * n);
    int64_t wrong = 0;
    for (int64_t i = 0; i < m * n; i++) {
        float sum = 0;
        for (int64_t j = 0; j < k; j++)
            sum += element(0, i / n * k + j) * element(1, i % n * k + j);
        wrong += result[i] != relu(alpha * sum + element(2, i % n));
    }
    free(result);
    return wrong;
}

static int64_t wrong_in_convolution(int64_t n, int64_t h, int64_t w, int64_t c, int64_t k) {
    const evt_tensor tensors[] = {
        {"A", upload(0, n * h * w * c, EVT_BF16), EVT_DEVICE, EVT_BF16, 4, {n, h, w, c}, {h * w * c, w * c, c, 1}},
        {"B", upload(1, k * 9 * c, EVT_BF16), EVT_DEVICE, EVT_BF16, 4, {k, 3, 3, c}, {9 * c, 3 * c, c, 1}},
        {"D", upload(3, n * h * w * k, EVT_F32), EVT_DEVICE, EVT_F32, 4, {n, h, w, k}, {h * w * k, w * k, k, 1}},
    };
    require(conv3x3_launch(tensors, 3, NULL, 0, NULL, &error));
    float *result = finish(tensors, 3, n * h * w * k);
    int64_t wrong = 0;
    for (int64_t i = 0; i < n * h * w * k; i++) {
        float sum = 0;
        for (int64_t tap = 0; tap < 9; tap++) {
            int64_t image = i / k / w / h, y = i / k / w % h + tap / 3 - 1, x = i / k % w + tap % 3 - 1;
            for (int64_t j = 0; y >= 0 && y < h && x >= 0 && x < w && j < c; j++)
                sum += element(0, ((image * h + y) * w + x) * c + j) * element(1, (i % k * 9 + tap) * c + j);
        }
        wrong += result[i] != relu(sum);
    }
    free(result);
    return wrong;
}

int main(void) {
    static const int gemms[][3] = {{2048, 2048, 32}, {256, 256, 1024}, {1, 1024, 1024}, {16, 1024, 4096},
                                   {77, 1001, 131},  {1500, 1501, 7},  {1, 1, 1}};
    static const int convolutions[][5] = {
        {2, 56, 56, 64, 64}, {1, 7, 7, 128, 256}, {3, 17, 30, 3, 10}, {1, 1, 1, 1, 1}};
    void *context = NULL;
    CUDA(cuInit, (unsigned), (0));
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), (&context, 0));
    CUDA(cuCtxSetCurrent, (void *), (context));
    int status = 0;
    for (size_t row = 0; row < sizeof gemms / sizeof *gemms; row++) {
        const int *s = gemms[row];
        long long wrong = wrong_in_linear(s[0], s[1], s[2]);
        printf("linear %dx%dx%d: %lld wrong\n", s[0], s[1], s[2], wrong);
        status |= wrong != 0;
    }
    for (size_t row = 0; row < sizeof convolutions / sizeof *convolutions; row++) {
        const int *s = convolutions[row];
        long long wrong = wrong_in_convolution(s[0], s[1], s[2], s[3], s[4]);
        printf("conv3x3 %dx%dx%dx%d, %d filters: %lld wrong\n", s[0], s[1], s[2], s[3], s[4], wrong);
        status |= wrong != 0;
    }
    return status;
}
