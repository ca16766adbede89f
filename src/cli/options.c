#include "cli/options.h"

#include "cli/values.h"
#include "plan/options.h"
#include "support/suggest.h"
#include "support/text.h"

#include <string.h>
#include <strings.h>

#define FIELD(member) offsetof(Settings, member)

enum { PLANNING = RUN | CHECK | EMIT | EXPLAIN | BENCH | TUNE, CONFIGURABLE = PLANNING & ~TUNE, HELP_COLUMN = 28 };

// A row with no name is a heading.
// clang-format off
static const Option options[] = {
    {.help = "Program and tensors"},
    {"--expression", "TEXT", PLANNING, parse_text, FIELD(program_text), "the program itself, in place of a file",
     .alias = "-e"},
    {"--in", "NAME=VALUE", PLANNING, parse_tensors, FIELD(inputs),
     "a number, a .npy file, or FILE:TENSOR of .safetensors or .npz; FILE alone gives all it has"},
    {"--out", "NAME=FILE", RUN, parse_tensors, FIELD(outputs),
     "a .npy file, or FILE.safetensors[:TENSOR]; FILE.safetensors alone takes all outputs"},

    {.help = "Problem"},
    {"--gemm", "[Lx...]MxNxK", PLANNING, parse_gemm, FIELD(gemm), "sizes: A is (m, k) and B is (k, n), in l batches"},
    {"--layout-a", NULL, PLANNING, parse_choice, FIELD(layouts[ARGUMENT_A]),
     "A's order in memory (default: its file's, else row)", &layout_choices},
    {"--layout-b", NULL, PLANNING, parse_choice, FIELD(layouts[ARGUMENT_B]),
     "B's order in memory (default: its file's, else col)", &layout_choices},
    {"--dtype", "T", PLANNING, parse_type, FIELD(options.dtype),
     "the type of A and B (default: their files', else f16)"},
    {"--type", "NAME=T", PLANNING, parse_named_type, 0, "the type of one tensor, or of accum"},

    {.help = "Convolution (in place of --gemm)"},
    {"--conv", NULL, PLANNING | FUZZ, parse_choices, FIELD(conv.kinds),
     "accum is the convolution, or its gradient for the input or the filter", &conv_kind_choices},
    {"--input", "NxHxWxC", PLANNING, parse_conv_shape, FIELD(conv.input),
     "the activation's shape; NxWxC is 1-D and NxDxHxWxC is 3-D"},
    {"--filter", "KxRxSxC", PLANNING, parse_conv_shape, FIELD(conv.filter), "the filter's shape, whose C is c/groups"},
    {"--pad", "P[,P...]", PLANNING, parse_padding, FIELD(conv.pad),
     "one value, or one for each of d,h,w; BEFORE:AFTER pads unevenly (default: 0)"},
    {"--stride", "N[,N...]", PLANNING, parse_steps, FIELD(conv.stride), "one value, or one for each (default: 1)"},
    {"--dilation", "N[,N...]", PLANNING, parse_steps, FIELD(conv.dilation), "one value, or one for each (default: 1)"},
    {"--groups", "N", PLANNING, parse_positive, FIELD(conv.groups), "divides both c and k (default: 1)"},
    {"--mode", NULL, PLANNING, parse_choices, FIELD(conv.modes), "convolution mirrors the filter (default: correlation)",
     &conv_mode_choices},
    {"--interleave", "32|64", PLANNING, parse_interleave, FIELD(conv.interleave),
     "store channels in blocks: 32 for i8 and u8, 64 for i4. Files stay plain"},

    {.help = "Checking"},
    {"--fill", NULL, CHECK | BENCH, parse_choices, FIELD(fills),
     "data for the inputs that --in leaves out; check takes a list, with commas", &fill_choices},
    {"--seed", "N", CHECK | BENCH | FUZZ, parse_seed, FIELD(seed), "seeds all that is random (default: 0)"},
    {"--place", "NAME=HOW", CHECK, parse_binding, FIELD(placements),
     "lay a tensor out: row, col, fortran, stepN, padN, offsetN, flipAXIS, zeroAXIS, shared[AXIS], vector, scalar"},
    {"--in-place", "OUTPUT=INPUT", CHECK | EMIT, parse_binding, FIELD(in_place), "write an output over an input"},
    {"--prepare", "NAME[,NAME...]", CONFIGURABLE & ~RUN, parse_prepared, FIELD(options), "fix these tensors, and do what depends on them alone only once"},
    {"--against", "NAME=FILE", CHECK, parse_tensors, FIELD(against),
     "judge this tensor, named as for --in, as an output, and run no kernel"},
    {"--atol", "X", CHECK, parse_tolerance, FIELD(atol),
     "in place of the derived bounds, allow an error of atol + rtol * |expected|"},
    {"--rtol", "X", CHECK, parse_tolerance, FIELD(rtol), "likewise; whichever is left out is 0"},
    {"--reference", NULL, CHECK, parse_choice, FIELD(reference),
     "where the reference product is computed (default: by size)", &reference_choices},
    {"--samples", "N", CHECK, parse_positive, FIELD(samples),
     "compare only N elements of each output (default: all, unless the problem is huge)"},
    {"--dump", "DIR", CHECK, parse_path, FIELD(dump), "save the inputs, both results and the kernel under this folder"},

    {.help = "Many checks at once"},
    {"--sizes", "FILE.csv", CHECK, parse_path, FIELD(sizes_path),
     "check each row's convolution; --conv and --mode then take lists, with commas"},
    {"--set", "NAME", CHECK, parse_text, FIELD(set), "only the rows that have this in their column 'set'"},
    {"--configs", NULL, CHECK, parse_flag, FIELD(configs), "check in every configuration that explain --configs lists"},
    {"--jobs", "N", CHECK | FUZZ, parse_jobs, FIELD(jobs), "how many to check at once (default: one on each core)"},
    {"--time-limit", "SECONDS", CHECK | FUZZ, parse_positive, FIELD(time_limit),
     "start nothing new after this, and report"},
    {"--case-timeout", "SECONDS", CHECK | FUZZ, parse_positive, FIELD(case_timeout),
     "a case that takes longer has hung (default: 600; in fuzz 40, or 300 on the simulator)"},

    {.help = "Fuzzing"},
    {"--count", "N", FUZZ, parse_positive, FIELD(count), "how many cases to check (default: 100)"},
    {"--first", "N", FUZZ, parse_seed, FIELD(first), "the number of the first case (default: 0)"},
    {"--ragged", NULL, FUZZ, parse_flag, FIELD(ragged), "only products with offsets"},
    {"--quantised", NULL, FUZZ, parse_flag, FIELD(quantised), "only products with a packed operand, or scales"},
    {"--nvrtc", NULL, FUZZ, parse_flag, FIELD(nvrtc), "also compile each case with NVRTC, for its own architecture"},
    {"--shrink-time", "SECONDS", FUZZ, parse_positive, FIELD(shrink_time),
     "the most to spend on one failure (default: 60, or 300 on the simulator)"},

    {.help = "Device"},
    {"--device", NULL, PLANNING | FUZZ, parse_choice, FIELD(device),
     "cuda is the GPU, sim runs the kernels on the host, cpu is the interpreter", &device_choices},
    {"--arch", "sm_NN[,...]", EMIT, parse_archs, 0,
     "generate code for this architecture, or with --format c for each (default: the GPU's, else sm_90a)"},
    {"--arch", "sm_NN", (PLANNING & ~EMIT) | FUZZ, parse_arch, FIELD(options.arch),
     "generate code for this architecture (default: the GPU's, else sm_90a)"},

    {.help = "Kernel (chosen for the problem by default)"},
#define OPTION(field, spelling, role, form, help) \
    {spelling, NULL, role == OPTION_OF_CONFIG ? CONFIGURABLE : PLANNING, parse_kernel_option, FIELD(options), help},
#include "plan/options.def"
#undef OPTION

    {.help = "Tuning"},
    {"--jobs", "N", TUNE, parse_jobs, FIELD(jobs), "how many candidates to compile at once (default: one on each core)"},

    {.help = "Output"},
    {"--format", NULL, EMIT, parse_choice, FIELD(format), "what to write (default: by the extension of -o, else cuda)",
     &format_choices},
    {"--output", "PATH", EMIT, parse_path, FIELD(output_path), "where to write it (default: standard output)",
     .alias = "-o"},
    {"--configs", NULL, EXPLAIN, parse_flag, FIELD(configs), "also list every configuration that suits the problem"},
    {"--json", NULL, ~0U, parse_flag, FIELD(json), "print one JSON object on standard output, for errors too"},
    {"--help", NULL, ~0U, parse_flag, FIELD(help), "print this help", .alias = "-h"},
};
// clang-format on

static bool takes_value(const Option *option) {
    return option->parse == parse_kernel_option ? !option_find(option->name)->is_flag : option->parse != parse_flag;
}

static const char *value_text(Scope *scope, const Option *option) {
    if (option->parse == parse_kernel_option)
        return option_placeholder(scope, option_find(option->name));
    return option->choices ? choices_text(scope, *option->choices) : option->placeholder;
}

static const Option *find_option(Scope *scope, const Command *command, const char *name) {
    Suggestion suggestion = {name};
    bool is_of_other_command = false;
    for (const Option *option = options; option < options + COUNT_OF(options); option++) {
        if (!option->name)
            continue;
        bool named = strcasecmp(name, option->name) == 0 || (option->alias && strcmp(name, option->alias) == 0);
        if (named && (option->commands & command->bit))
            return option;
        is_of_other_command |= named;
        if (option->commands & command->bit)
            suggestion_consider(&suggestion, option->name);
    }
    if (is_of_other_command)
        fail(scope, EVT_ERROR_ARGUMENT, "%s does not take %s; see 'evtc %s --help'", command->name, name,
             command->name);
    fail(scope, EVT_ERROR_ARGUMENT, "unknown option '%s'%s", name,
         suggestion.nearest ? suggestion_text(scope, &suggestion)
                            : scope_printf(scope, "; see 'evtc %s --help'", command->name));
}

/* Reads the option that `words` begin with. Returns how many of them it took. */
static int read_option(Scope *scope, const Command *command, Settings *settings, char **words, int count) {
    int name_length = (int)strcspn(words[0], "=");
    const Option *option = find_option(scope, command, scope_printf(scope, "%.*s", name_length, words[0]));
    const char *text = words[0][name_length] ? words[0] + name_length + 1 : NULL;
    bool takes_next = takes_value(option) && !text;
    if (text && !takes_value(option))
        fail(scope, EVT_ERROR_ARGUMENT, "%s takes no value", option->name);
    if (takes_next && (count < 2 || strncmp(words[1], "--", 2) == 0))
        fail(scope, EVT_ERROR_ARGUMENT, "%s needs a value: %s", words[0], value_text(scope, option));
    if (takes_next)
        text = words[1];
    option->parse(&(OptionValue){scope, option, text, (char *)settings + option->offset});
    PUSH(scope, settings->given, (GivenOption){option, text});
    return takes_next ? 2 : 1;
}

static _Noreturn void refuse_second_program(Scope *scope, const char *word) {
    fail(scope, EVT_ERROR_ARGUMENT, "unexpected '%s': there is a program already%s", word,
         strchr(word, '=') ? ", and each NAME=VALUE needs its own option, as in --in A=a.npy --in B=b.npy" : "");
}

Settings options_parse(Scope *scope, const Command *command, const char *executable, char **words, int count) {
    Settings settings = {executable, .options.size = sizeof settings.options};
    bool options_ended = false;
    for (int next = 0; next < count;) {
        const char *word = words[next];
        if (!options_ended && strcmp(word, "--") == 0) {
            options_ended = true;
            next++;
        } else if (!options_ended && word[0] == '-' && word[1]) {
            next += read_option(scope, command, &settings, words + next, count - next);
        } else if (command->bit == DOCTOR) {
            fail(scope, EVT_ERROR_ARGUMENT, "unexpected '%s': doctor takes no arguments", word);
        } else if (!settings.program_path) {
            settings.program_path = words[next++];
        } else if (command->bit == CACHE) {
            fail(scope, EVT_ERROR_ARGUMENT, "unexpected '%s': cache takes one word, list or clear", word);
        } else {
            refuse_second_program(scope, word);
        }
    }
    if (settings.program_path && settings.program_text)
        refuse_second_program(scope, settings.program_path);
    return settings;
}

const char *option_given(const Settings *settings, const char *const *names, int count) {
    for (int i = 0; i < settings->given.count; i++)
        for (int j = 0; j < count; j++)
            if (strcmp(settings->given.items[i].option->name, names[j]) == 0)
                return names[j];
    return NULL;
}

static void describe_option(Text *help, const Option *option) {
    Text usage = {help->scope};
    if (option->alias)
        text_printf(&usage, "%s, ", option->alias);
    text_append(&usage, option->name);
    if (takes_value(option))
        text_printf(&usage, " %s", value_text(help->scope, option));
    if (usage.length + 2 > HELP_COLUMN)
        text_printf(help, "  %s\n  %*s%s\n", usage.bytes, HELP_COLUMN, "", option->help);
    else
        text_printf(help, "  %-*s%s\n", HELP_COLUMN, usage.bytes, option->help);
}

const char *options_help(Scope *scope, const Command *command) {
    Text help = {scope};
    const char *heading = NULL;
    for (const Option *option = options; option < options + COUNT_OF(options); option++) {
        if (!option->name) {
            heading = option->help;
        } else if (option->commands & command->bit) {
            if (heading)
                text_printf(&help, "\n%s:\n", heading);
            heading = NULL;
            describe_option(&help, option);
        }
    }
    return text_string(&help);
}
