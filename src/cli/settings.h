/* What a command line asks for. Zero always means that it does not say. */
#pragma once

#include "check/check.h"
#include "check/placement.h"

/* One bit for each command, so that an option can name the commands that take it. */
enum {
    RUN = 1 << 0,
    CHECK = 1 << 1,
    EMIT = 1 << 2,
    EXPLAIN = 1 << 3,
    BENCH = 1 << 4,
    FUZZ = 1 << 5,
    TUNE = 1 << 6,
    DOCTOR = 1 << 14,
    CACHE = 1 << 15
};

typedef enum Layout { LAYOUT_UNSET, LAYOUT_ROW, LAYOUT_COLUMN } Layout;
typedef enum DeviceChoice { CHOICE_AUTO, CHOICE_CUDA, CHOICE_SIM, CHOICE_CPU } DeviceChoice;
typedef enum Format { FORMAT_UNSET, FORMAT_CUDA, FORMAT_PTX, FORMAT_CUBIN, FORMAT_IR, FORMAT_DOT, FORMAT_C } Format;

/* NAME=VALUE */
typedef struct Binding {
    const char *name, *value;
} Binding;
typedef LIST(Binding) Bindings;

/* A file without NAME= stands for the tensors that it has, under their own names. */
#define WHOLE_FILE ""
static inline bool binding_is_whole_file(Binding binding) { return !*binding.name; }

typedef struct Gemm {
    bool given;
    GemmSizes sizes;
} Gemm;

/* Not given if the rank is 0. */
typedef struct Extents {
    int rank;
    int64_t values[EVT_MAX_RANK];
} Extents;

/* One value for every spatial axis, or one for each. Only a padding's two numbers can differ. */
typedef struct ByAxis {
    int count;
    int32_t first[MAX_SPATIAL_RANK], second[MAX_SPATIAL_RANK];
} ByAxis;

typedef struct ConvSettings {
    unsigned kinds, modes; // bit i asks for the enumeration's value i
    Extents input, filter;
    ByAxis pad, stride, dilation;
    int32_t groups, interleave;
} ConvSettings;

typedef struct Tolerance {
    bool given;
    double value;
} Tolerance;

/* An option as it was typed. `value` is NULL for a flag. */
typedef struct GivenOption {
    const struct Option *option;
    const char *value;
} GivenOption;

typedef struct Settings {
    const char *executable; // as it was invoked
    LIST(GivenOption) given;
    bool help, json;

    const char *program_path, *program_text;
    Bindings inputs, outputs;
    Gemm gemm;
    ConvSettings conv;
    Layout layouts[2]; // of A and B
    LIST(evt_named_type) types;
    evt_options options; // but for the types and the convolution
    DeviceChoice device;

    unsigned fills; // bit i asks for Fill i
    uint64_t seed;
    Tolerance atol, rtol;
    Reference reference;
    int32_t samples;
    const char *dump;
    Bindings against;
    Bindings placements, in_place;
    const char *sizes_path, *set;

    uint64_t first;
    int32_t count, jobs;
    int32_t time_limit, case_timeout, shrink_time; // seconds
    bool nvrtc, ragged, quantised;

    Format format;
    LIST(int) archs; // options.arch is the first
    const char *output_path;
    bool configs;
} Settings;

/* The value bound to the name, or NULL. */
const char *binding_find(const Bindings *bindings, const char *name);
