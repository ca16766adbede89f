/* The parsers of options' values. Each fails with a message that names the option and what it takes. */
#pragma once

#include "cli/options.h"
#include "support/words.h"

extern const Choices layout_choices, device_choices, format_choices, reference_choices, fill_choices, conv_kind_choices,
    conv_mode_choices;

/* Beside each is the type of its field. */
ValueParser parse_flag;          // bool
ValueParser parse_text;          // const char *
ValueParser parse_path;          // const char *
ValueParser parse_choice;        // an enumeration
ValueParser parse_positive;      // int32_t
ValueParser parse_jobs;          // int32_t
ValueParser parse_seed;          // uint64_t
ValueParser parse_tolerance;     // Tolerance
ValueParser parse_gemm;          // Gemm
ValueParser parse_arch;          // int32_t
ValueParser parse_archs;         // Settings
ValueParser parse_type;          // evt_type
ValueParser parse_named_type;    // Settings
ValueParser parse_binding;       // Bindings
ValueParser parse_tensors;       // Bindings, which may be of a WHOLE_FILE
ValueParser parse_prepared;      // evt_options
ValueParser parse_choices;       // unsigned, with a bit for each choice in a list
ValueParser parse_conv_shape;    // Extents
ValueParser parse_padding;       // ByAxis
ValueParser parse_steps;         // ByAxis
ValueParser parse_interleave;    // int32_t
ValueParser parse_kernel_option; // evt_options

/* Whether the whole text is a number, as C writes one. */
bool read_number(const char *text, double *number);
