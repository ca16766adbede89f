/* evtc: fused GEMM epilogues, compiled at run time.
 *
 *     const char *text = "D = relu(accum + alpha) + C";
 *     float alpha = 1.5f;
 *     evt_tensor tensors[] = {
 *         {"A", a, EVT_DEVICE, EVT_F16, 2, {m, k}, {k, 1}},
 *         {"B", b, EVT_DEVICE, EVT_F16, 2, {k, n}, {1, k}},
 *         {"C", c, EVT_DEVICE, EVT_F16, 2, {m, n}, {n, 1}},
 *         {"D", d, EVT_DEVICE, EVT_F16, 2, {m, n}, {n, 1}},
 *         {.name = "alpha", .data = &alpha, .memory = EVT_HOST, .type = EVT_F32},
 *     };
 *     evt_program *program = NULL;
 *     evt_plan *plan = NULL;
 *     evt_error error;
 *     if (evt_program_parse("example", text, strlen(text), &program, &error) ||
 *         evt_plan_create(program, tensors, 5, NULL, &plan, &error) ||
 *         evt_launch(plan, tensors, 5, NULL, 0, stream, &error))
 *         fprintf(stderr, "%s\n", error.message);
 *     evt_plan_free(plan);
 *     evt_program_free(program);
 *
 * Every function is thread-safe, and threads may share programs and plans. None prints or exits. One that fails
 * leaves nothing allocated and fills *error, which may be NULL. Enumerations only ever gain values at the end. */
#ifndef EVTC_H
#define EVTC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of this header. evt_version gives the library's, which may be later. */
#define EVTC_VERSION_MAJOR 0
#define EVTC_VERSION_MINOR 2
#define EVTC_VERSION_PATCH 0

#define EVT_API __attribute__((visibility("default")))

/* The headers that `evtc emit --format c` writes hold this part too. */
#ifndef EVTC_TENSORS_H
#define EVTC_TENSORS_H
#define EVT_MAX_RANK 8

typedef enum evt_status {
    EVT_OK,
    EVT_ERROR_SOURCE,      /* the program is wrong, by itself or for these tensors */
    EVT_ERROR_ARGUMENT,    /* a tensor, option or file is wrong */
    EVT_ERROR_MEMORY,      /* host or device memory ran out */
    EVT_ERROR_UNAVAILABLE, /* the machine lacks a GPU, its driver or a compiler */
    EVT_ERROR_DEVICE,      /* a launch failed or a kernel faulted */
    EVT_ERROR_INTERNAL,    /* a fault in evtc */
} evt_status;

typedef struct evt_error {
    evt_status status;
    int32_t line, column; /* from 1; 0 when the fault has no place in the program */
    char message[2036];   /* names the cause; for a fault in the program, also shows its line with a caret */
} evt_error;

typedef enum evt_type {
    EVT_TYPE_UNSET,
    EVT_F32,
    EVT_TF32, /* stored as f32, and rounded to 11 significant bits when read */
    EVT_F16,
    EVT_BF16,
    EVT_E4M3,
    EVT_E5M2,
    EVT_I32,
    EVT_I8,
    EVT_U8,
    EVT_I4,   /* two to a byte, low half first */
    EVT_BOOL, /* one byte */
    EVT_I64,
#define EVT_I64 EVT_I64
    EVT_U4,   /* as EVT_I4 */
    EVT_E2M1, /* likewise */
    EVT_E8M0,
#define EVT_U4 EVT_U4
} evt_type;

typedef enum evt_memory { EVT_HOST, EVT_DEVICE } evt_memory;

/* A view of the caller's memory, bound to a name of the program: "A", "B", an input or an output.
 * A scalar has rank 0. In EVT_HOST memory it is passed by value; in EVT_DEVICE memory the kernel reads it. */
typedef struct evt_tensor {
    const char *name;
    void *data; /* element (0, ..., 0). Planning reads only the address, and takes NULL as fully aligned */
    evt_memory memory;
    evt_type type;
    int32_t rank;
    int64_t shape[EVT_MAX_RANK];
    int64_t strides[EVT_MAX_RANK]; /* in elements; may be zero or negative */
} evt_tensor;
#endif /* EVTC_TENSORS_H */

/* The types that the part above lacks if it came from an older export's header. */
#ifndef EVT_I64
#define EVT_I64 ((evt_type)12)
#endif
#ifndef EVT_U4
#define EVT_U4 ((evt_type)13)
#define EVT_E2M1 ((evt_type)14)
#define EVT_E8M0 ((evt_type)15)
#endif
/* The end of what exported headers hold. */

typedef struct evt_named_type {
    const char *name; /* a tensor's, or "accum" */
    evt_type type;
} evt_named_type;

typedef enum evt_math { EVT_MATH_FAST, EVT_MATH_PRECISE } evt_math;
typedef enum evt_fuse { EVT_FUSE_ALL, EVT_FUSE_NONE } evt_fuse;
typedef enum evt_schedule { EVT_SCHEDULE_AUTO, EVT_SCHEDULE_COOPERATIVE, EVT_SCHEDULE_PINGPONG } evt_schedule;
typedef enum evt_split_mode {
    EVT_SPLIT_AUTO,
    EVT_SPLIT_SERIAL,
    EVT_SPLIT_PARALLEL,
    EVT_SPLIT_CLUSTER,
} evt_split_mode;
typedef enum evt_tuning { EVT_TUNING_ON, EVT_TUNING_OFF } evt_tuning;

typedef enum evt_conv_kind { EVT_CONV_NONE, EVT_CONV_FPROP, EVT_CONV_DGRAD, EVT_CONV_WGRAD } evt_conv_kind;
typedef enum evt_conv_mode { EVT_CORRELATION, EVT_CONVOLUTION } evt_conv_mode;

/* Makes accum a convolution of A and B, whose rank of 3, 4 or 5 gives it 1, 2 or 3 spatial axes. Channels are last:
 *
 *            A                   B                    accum
 *     fprop  (n, d, h, w, c)     (k, t, r, s, c / g)  (n, z, p, q, k)
 *     dgrad  (n, z, p, q, k)     (k, t, r, s, c / g)  (n, d, h, w, c)
 *     wgrad  (n, z, p, q, k)     (n, d, h, w, c)      (k, t, r, s, c / g)
 *
 * Each array holds one value for each spatial axis, outermost first, from index 0. EVT_CONVOLUTION mirrors the filter.
 *
 * With an `interleave` I, which is 32 for i8 and u8 operands and 64 for i4, channels are stored in blocks of I. A, B,
 * and every input and output of accum's shape are then bound with one axis more, whatever their types:
 *
 *     an activation or gradient  (n, d, h, w, c)  as  (n, c / I, d, h, w, I)   NC/32HW32
 *     a filter, or wgrad's accum (k, t, r, s, c)  as  (c / I, t, r, s, k, I)   C/32RSK32
 *
 * Other tensors stay plain, and the program sees channels last. evt_pack_activation and its kin convert. */
typedef struct evt_convolution {
    evt_conv_kind kind; /* EVT_CONV_NONE for a GEMM */
    evt_conv_mode mode;
    int32_t groups;     /* g; 0 means 1 */
    int32_t interleave; /* 0 for plain tensors */
    int32_t pad_before[3], pad_after[3];
    int32_t stride[3], dilation[3]; /* 0 means 1 */
    int64_t extents[3]; /* accum's spatial extents, which a stride leaves open; 0 means the smallest that fits */
} evt_convolution;

/* Start from `evt_options options = {.size = sizeof options};`. Zero always means the default, and `size` lets later
 * versions add fields without breaking callers that were compiled before. */
typedef struct evt_options {
    size_t size;
    const evt_named_type *types; /* types for tensors that the program does not declare */
    size_t type_count;
    evt_type dtype; /* the type of A and B, if it was asked for; EVT_TF32 goes with f32 tensors */
    int32_t arch;   /* 80 for sm_80, 90 for sm_90a. By default the current GPU's, else 90 */
    evt_math math;
    evt_fuse fuse;
    int32_t tile[3]; /* m, n, k */
    int32_t stages;
    evt_schedule schedule;
    int32_t cluster; /* blocks that share each tile of B: 1 or 2 */
    int32_t split_k;
    evt_split_mode split_k_mode;
    int32_t alignment;           /* assume no more than this of any address or stride, in elements of A */
    evt_tuning tuning;           /* whether the file of evt_tune is read and written */
    evt_convolution convolution; /* keeps its size: what later versions add for convolutions comes after it */
    int32_t spare_processors;    /* multiprocessors that launches leave to other work, such as communication */
    int32_t cluster_n;           /* blocks that share each tile of A, and perhaps its rows: 1 to 8 */
    const char *mainloop;        /* by name, such as "mma.sync" */
    const char *const *prepared; /* the names to plan for as evt_plan_prepare does, which sets these itself */
    size_t prepared_count;
    int32_t invariant;    /* 1: the bits of a row of the results depend on that row of the inputs alone */
    const char *repacked; /* layouts from evt_plan_repacking, with spaces between, in which inputs are bound */
} evt_options;

typedef struct evt_program evt_program;
typedef struct evt_plan evt_plan;

/* "major.minor.patch" */
EVT_API const char *evt_version(void);

/* Parses `length` bytes of `text`, which it copies. `name` labels messages and may be NULL. Needs no GPU. */
EVT_API evt_status evt_program_parse(const char *name, const char *text, size_t length, evt_program **program,
                                     evt_error *error);

/* Accepts NULL. Plans made from the program stay valid. */
EVT_API void evt_program_free(evt_program *program);

/* A program can also be built node by node. This is D = sum(relu(accum), dim=-1):
 *
 *     evt_builder *builder = evt_builder_create("example");
 *     evt_value accum = evt_build_input(builder, "accum", EVT_TYPE_UNSET, NULL, 0);
 *     evt_value arguments[] = {evt_build_call(builder, "relu", &accum, NULL, 1), 0};
 *     arguments[1] = evt_build_constant(builder, EVT_I32, -1);
 *     const char *keywords[] = {NULL, "dim"};
 *     evt_build_output(builder, "D", evt_build_call(builder, "sum", arguments, keywords, 2), EVT_TYPE_UNSET);
 *     evt_status status = evt_builder_finish(builder, &program, &error);
 *     evt_builder_free(builder);
 *
 * The evt_build_ calls are numbered from 1, and a value is the number of the call that made it. They need no checking:
 * a builder keeps its first fault, gives 0 from then on, and reports it when finished. There, and when a plan finds a
 * fault, error->line is the call's number. Names may hold any bytes. One thread at a time may use a builder. */
typedef struct evt_builder evt_builder;
typedef int32_t evt_value;

/* `name` labels messages and may be NULL. Gives NULL when out of memory; every other call accepts that. */
EVT_API evt_builder *evt_builder_create(const char *name);
EVT_API void evt_builder_free(evt_builder *builder);

/* A new input, or "accum", "A" or "B". The type may be unset and the shape NULL, which leaves them to the problem.
 * Extents are i32 constants, size letters, calls of "size", and arithmetic on these. */
EVT_API evt_value evt_build_input(evt_builder *builder, const char *name, evt_type type, const evt_value *shape,
                                  size_t rank);

/* Dimensions, indices and extents are EVT_I32, and keepdim is EVT_BOOL. */
EVT_API evt_value evt_build_constant(evt_builder *builder, evt_type type, double value);

/* "None", "...", or for a declared shape a size letter, such as "n". */
EVT_API evt_value evt_build_symbol(evt_builder *builder, const char *symbol);

/* Any function of the language. Operators have NumPy's names: "add", "floor_divide", "less", "bitwise_and", "invert".
 * There are also "tuple" (items...), "slice" (start, stop, step), and "subscript" (x, indices...), which takes a tuple
 * apart too. `keywords` is NULL, or holds a keyword or NULL for each argument.
 * "matmul" (x, y) writes the product out, once and before "accum" is asked for; its value is accum. A and B are then
 * ordinary inputs. Without it they can be read only by their own transforms. With the keyword "offsets" the product is
 * ragged, and "group_index" () gives each row's group. It also takes "scale_a", "scale_b" and "block". */
EVT_API evt_value evt_build_call(evt_builder *builder, const char *operation, const evt_value *arguments,
                                 const char *const *keywords, size_t count);

EVT_API evt_value evt_build_cast(evt_builder *builder, evt_value value, evt_type type);
EVT_API evt_value evt_build_unpack(evt_builder *builder, evt_value value, evt_type type, int32_t dim);

/* Puts `value` in the place of "A" or "B", before "accum" is asked for. An unset type keeps the operand's. */
EVT_API void evt_build_transform(evt_builder *builder, const char *operand, evt_value value, evt_type type);

/* Adds the next output. With a type, the result is the value as rounded to it. */
EVT_API evt_value evt_build_output(evt_builder *builder, const char *name, evt_value value, evt_type type);

/* Adds as the next output one that is written only in part, so that the caller binds it with its contents. Type and
 * shape are as an input's. The result is only for evt_build_store, which must be given it at least once. */
EVT_API evt_value evt_build_stored_output(evt_builder *builder, const char *name, evt_type type, const evt_value *shape,
                                          size_t rank);

/* output[indices...] = value, with indices as for "subscript". Stores take effect in the order of their calls. */
EVT_API void evt_build_store(evt_builder *builder, evt_value output, const evt_value *indices, size_t count,
                             evt_value value);

/* The program so far, which is like any parsed one and outlives the builder. */
EVT_API evt_status evt_builder_finish(const evt_builder *builder, evt_program **program, evt_error *error);

/* Settles every type and shape, and chooses and generates the kernels. Compiles nothing and needs no GPU.
 * `tensors` must describe A and B. Inputs and outputs that it leaves out get the language's defaults, densely stored.
 * With a GPU, it plans for the current context, and makes GPU 0's current if there is none.
 * `options` may be NULL. Nothing that is passed needs to outlive the call. */
EVT_API evt_status evt_plan_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                                   const evt_options *options, evt_plan **plan, evt_error *error);

/* The same, but it never starts CUDA, so the process may still fork. If the thread has no current context, it plans for
 * the architecture in the options, or else for an H100. */
EVT_API evt_status evt_plan_preview(const evt_program *program, const evt_tensor *tensors, size_t count,
                                    const evt_options *options, evt_plan **plan, evt_error *error);

/* Accepts NULL. Launches that are still running, or were captured in a graph, stay valid. */
EVT_API void evt_plan_free(evt_plan *plan);

/* The tensors as planned, without data: A, B, the inputs, and last the outputs. They live as long as the plan. */
EVT_API const evt_tensor *evt_plan_signature(const evt_plan *plan, size_t *count, size_t *output_count);

typedef enum evt_format {
    EVT_FORMAT_CUDA, /* one self-contained CUDA C++ file */
    EVT_FORMAT_PTX,
    EVT_FORMAT_CUBIN,
    EVT_FORMAT_IR,  /* the optimised program, in the language itself */
    EVT_FORMAT_DOT, /* its DAG, for Graphviz */
} evt_format;

/* The plan's code. *data is followed by a zero byte and lives as long as the plan. PTX and cubin need NVRTC. */
EVT_API evt_status evt_plan_code(evt_plan *plan, evt_format format, const void **data, size_t *size, evt_error *error);

/* The bytes of device workspace that evt_launch needs for these tensors, or, if `tensors` is NULL, as planned. */
EVT_API evt_status evt_plan_workspace_size(evt_plan *plan, const evt_tensor *tensors, size_t count, size_t *size,
                                           evt_error *error);

/* Queues the kernels on `stream` (a CUstream or cudaStream_t) in the current CUDA context, and does not synchronise.
 * `tensors` binds every name of the signature, in any order. Sizes, strides, addresses and scalars may differ from
 * those planned; where the kernels in hand do not suit them, the plan grows by others. The first launch of a kernel
 * compiles it or reads it from the cache.
 * `workspace` is 256-byte aligned and needs no clearing. If it is NULL, any that is needed is borrowed in stream
 * order. An output may be the very same view as an input that it reads element by element; other overlaps, with the
 * workspace too, are refused. */
EVT_API evt_status evt_launch(evt_plan *plan, const evt_tensor *tensors, size_t count, void *workspace,
                              size_t workspace_size, void *stream, evt_error *error);

/* A new plan in which `tensors`, any of A, B and the inputs, are fixed. It copies them on `stream` into memory of its
 * own, and waits for that, so the originals may then change or be freed. Its launches leave those names out.
 * What depends on them alone, such as padding, transposing or splitting an operand, is done by the first launch that
 * needs it, which waits for that too, and is kept. A launch that is being captured only uses what is kept already.
 * Quantised weights are copied straight into the layout that the kernels read, and so are held only once.
 * Free the plan when no launch or graph uses it any more. */
EVT_API evt_status evt_plan_prepare(const evt_plan *plan, const evt_tensor *tensors, size_t count, void *stream,
                                    evt_plan **prepared, evt_error *error);

/* EVT_OK if these tensors and options can be planned, and if their strides, and their addresses where given, would pass
 * evt_launch. Otherwise *error says why not. Compiles nothing and needs no GPU. */
EVT_API evt_status evt_supports(const evt_program *program, const evt_tensor *tensors, size_t count,
                                const evt_options *options, evt_error *error);

/* Start from `evt_tune_options options = {.size = sizeof options};`. */
typedef struct evt_tune_options {
    size_t size;
    int32_t jobs;     /* compilations at once; by default one for each core */
    int32_t reserved; /* zero */
    /* May be NULL. Called often, on the caller's thread. Unless it returns 0, tuning stops with EVT_ERROR_ARGUMENT. */
    int (*progress)(void *context, const char *activity, int32_t done, int32_t total);
    void *context;
} evt_tune_options;

/* Start from `evt_tune_result result = {.size = sizeof result};`. Nothing past `size` bytes is written. */
typedef struct evt_tune_result {
    size_t size;
    double time_us, default_time_us; /* of one call: in the best configuration, and in the untuned one */
    int32_t candidates, failed;      /* one that fails its check is left out, and is a fault in evtc */
    char configuration[224];         /* the best, as options of the command line */
    char report[16128];              /* for people: every candidate */
} evt_tune_result;

/* Finds the fastest configuration on the current GPU, which takes seconds, and stores it in $EVTC_TUNING_FILE, else in
 * the cache folder. Plans that are created afterwards use it for this program, these types, shapes and strides, and
 * this kind of GPU, unless their options set a mainloop, tile, stages, schedule, cluster or split-K, as `options`
 * may not.
 * Takes what evt_plan_create does, and never touches the tensors' data. `tune_options` and `result` may be NULL. */
EVT_API evt_status evt_tune(const evt_program *program, const evt_tensor *tensors, size_t count,
                            const evt_options *options, const evt_tune_options *tune_options, evt_tune_result *result,
                            evt_error *error);

/* For callers that load and launch the kernels themselves. evtc allocates these structs, and may add to their ends. */
typedef struct evt_kernel {
    const char *entry;
    uint32_t grid[3], block[3], cluster[3]; /* a cluster of (1, 1, 1) needs no launch attribute */
    uint32_t shared_bytes;                  /* dynamic; allow it with CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES */
    int32_t starts_early;                   /* it may have CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION */
    const void *parameter;                  /* the bytes of its only parameter */
    size_t parameter_size;
} evt_kernel;

typedef struct evt_call {
    const void *code; /* of one module with every kernel, followed by a zero byte */
    size_t code_size;
    size_t workspace_size; /* what the kernels use */
    size_t kernel_count;
    const evt_kernel *const *kernels; /* to launch in order on one stream */
    int32_t arch;                     /* that the code is compiled for, or is to be; 90 is sm_90a */
} evt_call;

/* All that evt_launch would queue, with code in the format CUDA, PTX or CUBIN. A workspace must be given if one is
 * needed. The parameters of sm_90a hold tensor maps, which only a GPU's driver can encode. If `tensors` is NULL, this
 * describes the call as planned, with NULL parameters, and needs no GPU. The result does not depend on the plan's life.
 */
EVT_API evt_status evt_call_create(evt_plan *plan, const evt_tensor *tensors, size_t count, void *workspace,
                                   size_t workspace_size, evt_format format, evt_call **call, evt_error *error);

/* Accepts NULL. */
EVT_API void evt_call_free(evt_call *call);

/* Computes the same outputs on the host, from tensors that are all in EVT_HOST memory. Needs no GPU. */
EVT_API evt_status evt_interpret(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_error *error);

/* Copies a channels-last tensor in host memory, of any type and strides, to an interleaved layout of evt_convolution.
 * Set only packed->data, to as many bytes as the tensor takes when dense; the call fills in the rest of *packed. If
 * that is NULL, nothing is copied and `plain` needs no data. The channels must be a multiple of `interleave`, 32 or 64.
 */
EVT_API evt_status evt_pack_activation(const evt_tensor *plain, int32_t interleave, evt_tensor *packed,
                                       evt_error *error);
EVT_API evt_status evt_pack_filter(const evt_tensor *plain, int32_t interleave, evt_tensor *packed, evt_error *error);

/* The other way. Both tensors are fully described, in host memory and of one type. */
EVT_API evt_status evt_unpack_activation(const evt_tensor *packed, const evt_tensor *plain, evt_error *error);
EVT_API evt_status evt_unpack_filter(const evt_tensor *packed, const evt_tensor *plain, evt_error *error);

/* Start from `evt_check_options options = {.size = sizeof options};`. */
typedef struct evt_check_options {
    size_t size;
    int32_t use_tolerance; /* if not 0, |result - expected| <= atol + rtol * |expected| replaces the derived bounds */
    int32_t reserved;      /* zero */
    double atol, rtol;
    const char *const *fixed; /* for evt_check_kernel: the inputs that keep their given values in every run */
    size_t fixed_count;
} evt_check_options;

/* Start from `evt_check_result result = {.size = sizeof result};`. Nothing past `size` bytes is written. */
typedef struct evt_check_result {
    size_t size;
    int32_t ok;            /* nothing is wrong, and the check proved that */
    int32_t proved_little; /* some output is all the same, nearly all zero or saturated, or mostly unchecked */
    int64_t count, wrong, unchecked; /* elements of all outputs; an unchecked one's bound is too wide to say anything */
    char report[4056];               /* for people: the verdict, and the worst element and a map of each wrong output */
} evt_check_result;

/* Judges another kernel's results. `tensors` binds every name of the signature in EVT_HOST memory, and the outputs hold
 * those results; nothing is written to them. Each element must lie within a bound that is derived for it, and that
 * allows any order of summation and functions of library accuracy; and each output as a whole must be about as accurate
 * as a careful f32 kernel's. Wrong results give EVT_OK with result->ok 0,
 * as does a check that proved little. `options` may be NULL. Needs no GPU. Of an output that is written only in part,
 * only the places that the program writes can be judged, since what the others held is not given. */
EVT_API evt_status evt_check(const evt_plan *plan, const evt_tensor *tensors, size_t count,
                             const evt_check_options *options, evt_check_result *result, evt_error *error);

/* Another kernel, which gets every tensor of the signature, in its order. It writes the outputs; or it changes one to
 * describe a result in memory of its own, which must last until it is called again or the check ends. When it returns,
 * its work must be done, or queued on the null stream. Anything but 0 ends the check with EVT_ERROR_DEVICE. */
typedef int (*evt_launcher)(evt_tensor *tensors, size_t count, void *context);

/* The poison on each side of every tensor that such a kernel gets, but for the scalars that go by value. */
#define EVT_CHECK_GUARD_BYTES 4096

/* Runs `kernel` on copies of the inputs, and then on the checker's own fills, some of which have exact products at any
 * k, and judges each run as evt_check does. It must also leave its inputs, and all around its outputs, unchanged.
 * `tensors` are as for evt_plan_create, in either memory, and are only read. The copies lie in `memory`, with the same
 * strides and alignment. If an input has no data, there are only the fills. Host scalars keep their values. */
EVT_API evt_status evt_check_kernel(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_launcher kernel,
                                    void *context, evt_memory memory, const evt_check_options *options,
                                    evt_check_result *result, evt_error *error);

/* The rest of this header serves bindings to other languages. */

/* Takes the language's names, NumPy's and PyTorch's, in any letter case. EVT_TYPE_UNSET for anything else. */
EVT_API evt_type evt_type_from_name(const char *name);

/* The fields of evt_options from `math` on, but for the convolution. evtc allocates these, and may add to their ends.
 */
typedef struct evt_option {
    const char *name, *help;    /* the name is the field's */
    const char *const *choices; /* the words that it takes, and then NULL; or NULL if it takes numbers */
    int32_t numbers, least;     /* how many, written with an x between each two; and the least that is possible */
} evt_option;

/* NULL past the last. */
EVT_API const evt_option *evt_option_at(size_t index);

/* Sets that field from its value as the command line spells it. */
EVT_API evt_status evt_options_set(evt_options *options, const char *name, const char *value, evt_error *error);

/* Stores `value` in a host scalar. A float type rounds it, and refuses what lies beyond its range. An integer type
 * refuses all that it cannot hold. */
EVT_API evt_status evt_scalar_store(const evt_tensor *scalar, double value, evt_error *error);
EVT_API evt_status evt_scalar_store_integer(const evt_tensor *scalar, int64_t value, evt_error *error);

/* A, B, the inputs and last the outputs, each with the type that the program itself fixes, or EVT_TYPE_UNSET. They live
 * as long as the program. An output that takes an input's name X is called "X.out". */
EVT_API const evt_named_type *evt_program_names(const evt_program *program, size_t *count, size_t *output_count);

/* Whether an input is listed there as EVT_I32 only because `random` reads it, so that any integer will do. */
EVT_API int evt_program_is_seed(const evt_program *program, const char *name);

/* Whether an output is written only at some places, as by `Cache[slots] = x`, so that the caller must bring it. */
EVT_API int evt_program_is_stored(const evt_program *program, const char *name);

/* Whether the program says what is multiplied, so that accum's shape does not follow from those of A and B alone. */
EVT_API int evt_program_writes_product(const evt_program *program);

/* Whether the product multiplies in that input's type, since its elements are only moved into an operand, as those of
 * Up are by `A @ concat((B, Up), dim=-1)`. That holds for no input if an operand is a result of arithmetic, and not
 * cast. */
EVT_API evt_status evt_program_types_operand(const evt_program *program, const char *name, int *answer,
                                             evt_error *error);

/* evt_plan_prepare without the copies, for a caller that has made its own and never changes them. Launches may also
 * name those very same views. */
EVT_API evt_status evt_plan_prepare_in_place(const evt_plan *plan, const evt_tensor *tensors, size_t count,
                                             evt_plan **prepared, evt_error *error);

/* The layout in which evt_plan_prepare would hold an input, as a word for evt_options.repacked, and the vector that it
 * then is, without data. *layout is NULL for a plain copy, and otherwise lives as long as the plan. */
EVT_API evt_status evt_plan_repacking(evt_plan *plan, const char *name, const char **layout, evt_tensor *repacked,
                                      evt_error *error);

/* Fills `repacked` from `original`, or if it `restores` the reverse: on the host, or else on `stream`, for which it
 * waits. */
EVT_API evt_status evt_repack(const char *layout, const evt_tensor *original, const evt_tensor *repacked, int restores,
                              void *stream, evt_error *error);

/* What `evtc explain` prints, for the tensors as planned. *text lives as long as the plan. */
EVT_API evt_status evt_plan_explain(evt_plan *plan, const char **text, evt_error *error);

/* Start from `evt_plan_work work = {.size = sizeof work};`. Nothing past `size` bytes is written. */
typedef struct evt_plan_work {
    size_t size;
    double flops;          /* of the product, as written */
    int64_t kernels;       /* that a launch queues */
    int64_t bytes_moved;   /* each kernel's tensors, the workspace's among them, once each */
    int64_t bytes_outside; /* the part of bytes_moved that other kernels than the product's move */
    const char *mainloop;  /* as the option names it; NULL if there is no product to compute */
    int64_t
        instructions; /* about how many the fused epilogue takes for an element of accum, but for loads and stores */
    int64_t tile_rows, tile_depth; /* of accum and of k; each group of a ragged product starts a tile of its own */
    double processor_share;        /* of the multiprocessors, that the product's clusters can fill; 1 without any */
} evt_plan_work;

/* What a launch does, for the tensors as planned, for callers that estimate its time. */
EVT_API evt_status evt_plan_describe_work(const evt_plan *plan, evt_plan_work *work, evt_error *error);

/* For callers that choose what to fuse before they have a plan: about the fewest instructions that a primitive, such as
 * "add" or "tanh", takes for one element. -1 for any other name. */
EVT_API int32_t evt_primitive_cost(const char *name);

/* What the product's kernel holds for each element. Past any of these, nothing is fused. evtc may add to its end. */
typedef struct evt_budget {
    int32_t instructions, stores, loads, reductions;
} evt_budget;
EVT_API const evt_budget *evt_epilogue_budget(void);

/* Unless this thread's CUDA context is on that GPU already, makes the GPU's primary context current. On EVT_OK, pass
 * *previous to evt_gpu_leave afterwards. Both are cheap enough for every launch. */
EVT_API evt_status evt_gpu_enter(int32_t gpu, void **previous, evt_error *error);
EVT_API void evt_gpu_leave(void *previous);

/* Between those two: if the stream belongs to a green context, makes that current, so that plans suit its share. */
EVT_API void evt_gpu_follow_stream(void *stream);

/* Waits for all that is queued on a stream of the current context. */
EVT_API evt_status evt_stream_wait(void *stream, evt_error *error);

/* Whether work on that stream goes into a graph. 0 without a GPU. */
EVT_API int evt_stream_is_capturing(void *stream);

/* A program with every type and shape settled for some tensors. Unlike a plan it has no kernels, so it is quick to make
 * and does not start CUDA. It keeps the tensors' addresses. */
typedef struct evt_binding evt_binding;

/* Takes what evt_plan_create does. The program must outlive the binding. */
EVT_API evt_status evt_binding_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                                      const evt_options *options, evt_binding **binding, evt_error *error);

/* Accepts NULL. */
EVT_API void evt_binding_free(evt_binding *binding);

/* Like evt_plan_signature, but the tensors that were given keep their data. */
EVT_API const evt_tensor *evt_binding_signature(const evt_binding *binding, size_t *count, size_t *output_count);

/* How the shapes follow from the given tensors' extents, for callers with symbolic sizes. The text lives as long as
 * the binding, and is a JSON object of three lists, in which i and j count the steps from 0:
 *
 *     "steps"   ["number", value], ["extent", place in the signature, axis], or [op, i, j] with one of + - * // %
 *               min max. Division floors, and gives 0 for a zero divisor
 *     "guards"  [relation, i, j] with one of == != <= >. The shapes are right for all extents that meet every guard
 *     "shapes"  for each tensor of the signature, the steps that give its extents */
EVT_API const char *evt_binding_shape_rules(const evt_binding *binding);

/* For callers that spread a problem over several GPUs, by cutting accum along `axis`. Gives, for each tensor of the
 * signature, the axis to cut likewise, or -1 if every part has all of it. Refuses with the reason unless the parts are
 * certain to give the whole's results, as they are not if the program reduces over that axis. */
EVT_API evt_status evt_binding_split(const evt_binding *binding, int32_t axis, int32_t *axes, evt_error *error);

typedef enum evt_executor { EVT_RUN_INTERPRETER, EVT_RUN_SIMULATOR, EVT_RUN_CUDA } evt_executor;

/* Computes the outputs and waits for them. Every tensor must have been given, in either memory: what is not where the
 * executor needs it is copied. No work on device tensors may be pending. */
EVT_API evt_status evt_binding_run(const evt_binding *binding, evt_executor executor, evt_error *error);

/* Runs evtc's own kernels, on the simulator or the GPU, on copies of the inputs, and judges them as evt_check does.
 * Every input must have been given, as for evt_binding_run. Of the outputs, only types and strides matter. */
EVT_API evt_status evt_binding_check(const evt_binding *binding, evt_executor executor,
                                     const evt_check_options *options, evt_check_result *result, evt_error *error);

/* The programs that compute the gradients of a GEMM or an fprop. */
typedef struct evt_gradient evt_gradient;

/* Takes what evt_plan_create does, for a parsed program. `names` lists the inputs whose gradients are wanted, A and B
 * included, and the outputs whose gradients will be given. "X.in" asks for the gradient of what the stored output X
 * held before the call. Needs no GPU. */
EVT_API evt_status evt_gradient_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                                       const evt_options *options, const char *const *names, size_t name_count,
                                       evt_gradient **gradient, evt_error *error);

/* Accepts NULL. */
EVT_API void evt_gradient_free(evt_gradient *gradient);

/* A JSON object that lives as long as the gradient. It refers to tensors by numbers, and to none by -1:
 *
 *     "forward"    the program to run instead, which returns what the steps read after its own outputs; or null
 *     "values"     the numbers of that program's signature. These two do not depend on which outputs were named
 *     "gradients"  for each tensor of the original signature, the number of its gradient
 *     "contents"   likewise, of the gradient of a stored output's earlier contents
 *     "transposed" the places in that signature of the inputs whose gradients come out with the last two axes exchanged
 *     "ranks"      of the product's two operands, which are not A's and B's if the program writes the product
 *     "rules"      as from evt_binding_shape_rules, and the programs serve all extents that meet the guards
 *     "steps"      to run in order. Each has a "program", its "inputs" by name, its "outputs", "sizes" and a "kind".
 *                  "sizes" names further inputs, which are empty u8 tensors of the shape (s, 0), each with the step of
 *                  the rules that gives s. Only a program that writes its product or indexes by tensors has any
 *         "epilogue"  a GEMM of f16 operands with k = 0, whose accum has the last of the rules' shapes
 *         "A", "B"    a product of its "factors" G and X: G X^T or dgrad for A, and X^T G or wgrad for B. If "joined",
 *                     the batches of G and X count as more rows. An operand of rank 1 is a matrix of one row or
 *                     one column, and G gains that axis too. If "transposed", the product is the transpose of that.
 *                     If "written", which only a program that writes its product can be, X is passed just as it is.
 *                     The steps of a ragged product are always written, and have its offsets */
EVT_API const char *evt_gradient_text(const evt_gradient *gradient);

#ifdef __cplusplus
}
#endif
#endif
