/* Judges a kernel's results: every output element must lie in the interval that is derived for it. See also
 * statistics.h. */
#pragma once

#include "check/fill.h"
#include "runtime/executable.h"

typedef enum Reference { REFERENCE_AUTO, REFERENCE_HOST, REFERENCE_DEVICE } Reference;

/* Where an argument lies in the device's memory. Start from zero. */
typedef struct CheckPlacement {
    int offset;           // elements from a 256-byte boundary to element (0, ..., 0); even for i4
    const char *in_place; // for an output: the input whose memory, strides and offset it takes
} CheckPlacement;

/* Start from zero, which always means the default. */
typedef struct CheckRequest {
    const Dag *dag; // as written
    /* From problem_arguments; the kernel gets these strides. A, B and inputs with data, which is in host memory, keep
     * their values in every run, and the others are filled. So it is with what an output holds
     * that is written only in part. No output's data is written. */
    const evt_tensor *arguments;
    const CheckPlacement *placements; // NULL, or one for each argument
    const evt_options *options;       // of full size

    const Device *device;      // where our kernels run; or NULL to judge `against`, for which every input needs data
    const evt_tensor *against; // someone else's outputs, by name, in host memory and of any type. Some may be left out
    int against_count;

    /* Someone else's kernel, to run in place of ours. Its tensors lie on `device`; the simulator's are on the host.
     * After a run on the data that was given, all that is neither `fixed` nor passed by value is filled. */
    evt_launcher kernel;
    void *kernel_context;
    const bool *fixed; // NULL, or by argument
    const Device *gpu; // NULL, or one that may compute the reference though nothing else runs there

    unsigned fills; // bit i asks for Fill i. A lone fill, sparse and special run twice, with `seed` and `seed + 1`
    uint64_t seed;
    Reference reference; // who computes the reference product. Naming one has every element compared
    int64_t samples;     // compare this many elements of each output. By default, by size

    bool has_tolerance; // replaces the derived intervals by |result - expected| <= atol + rtol * |expected|
    double atol, rtol;

    const char *dump;    // a folder for the inputs, both results and the kernel of the failed run, or else of the last
    const char *command; // the command line less --fill and --seed, to show how to repeat a failure

    const Plan *plan; // to run in place of a fresh one. Its guards, workspace and errors must suit the arguments
} CheckRequest;

/* One element that was compared. */
typedef struct CheckElement {
    int rank;
    int64_t index[EVT_MAX_RANK];
    double result, expected;
    double low, high;         // the interval; low > high if no number is allowed
    double gap_low, gap_high; // numbers strictly between these are not allowed
    bool allows_nan;
    int64_t base; // the numbers count from this, which is 0 unless they are i64s that a double would round
} CheckElement;

/* An output's errors as a whole, in multiples of a careful f32 kernel's. */
typedef struct CheckStatistics {
    int64_t count;             // of the elements that they are from; 0 if the test was not made
    double error, error_limit; // the root of the mean square
    double bias, bias_limit;   // the mean, whose limit holds for either sign
    bool is_sharp;             // most of the elements' likely intervals are narrower than half their values
    bool is_outward;           // the bias counts away from zero, or else upward
} CheckStatistics;

static inline bool statistics_pass(const CheckStatistics *statistics) {
    return statistics->error <= statistics->error_limit && fabs(statistics->bias) <= statistics->bias_limit;
}

/* One output in one run. */
typedef struct CheckOutput {
    const char *name;
    int64_t count, wrong; // of the elements that were compared
    int64_t exact;        // elements whose interval is one value
    int64_t unchecked;    // those whose interval is unbounded, or wider than half their value
    int64_t trivial;      // of the rest, those expected to be zero, saturated, infinite or NaN
    bool flat;            // it has several elements, and all that were checked are expected to be the same
    double bound_used;    // the largest error as a share of its bound; over 1 is wrong
    CheckElement worst;   // where that is, if the output has elements
    int64_t total;        // all its elements; more than `count` if they were sampled
    int64_t kept;         // exact ones that a store leaves as they were. They must be right, but prove nothing
    CheckStatistics statistics;
} CheckOutput;

/* One launch and its comparison. */
typedef struct CheckRun {
    const char *fill; // its name, or "given" if nothing was left to fill
    uint64_t seed;
    const char *reference; // "host", "device", or "cache" where the hash of an exact reference was known
    bool ok;
    LIST(CheckOutput) outputs;
} CheckRun;

typedef struct CheckResult {
    bool ok;
    const Plan *plan;      // NULL with `against` or `kernel`
    LIST(CheckRun) runs;   // they end with the first that fails
    const char *summary;   // a line for each run. Every text here ends with a newline
    const char *failure;   // NULL if ok
    const char *weakness;  // NULL, or why the check proved little
    const char *dump_path; // the folder that was written, or NULL. Has no newline
} CheckResult;

/* Wrong results, writes outside an output and changed inputs give `ok == false`. A bad request, a refused plan, and a
 * kernel that faults or hangs (EVT_ERROR_DEVICE) fail the scope. */
CheckResult check_run(Scope *scope, const CheckRequest *request);
