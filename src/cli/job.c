#include "cli/job.h"

#include "cli/convolution.h"
#include "ir/matmul.h"
#include "support/file.h"
#include "support/suggest.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { MAX_PROGRAM_FILE_BYTES = 64 << 20 };

static const char *const operand_names[] = {[ARGUMENT_A] = "A", [ARGUMENT_B] = "B"};

static bool is_operand(const char *name) { return strcmp(name, "A") == 0 || strcmp(name, "B") == 0; }

const Program *program_read(Scope *scope, const Settings *settings, const char **text) {
    const char *path = settings->program_path;
    *text = settings->program_text;
    if (*text)
        return frontend_parse(scope, "<program>", *text, strlen(*text));
    if (!path)
        fail(scope, EVT_ERROR_ARGUMENT, "no program: give a file, - for standard input, or -e TEXT");
    if (strchr(path, '=') && access(path, F_OK) != 0)
        fail(scope, EVT_ERROR_ARGUMENT, "there is no file '%s'; if that is the program itself, put -e before it", path);
    Bytes file = file_read(scope, path, MAX_PROGRAM_FILE_BYTES);
    *text = file.data;
    return frontend_parse(scope, strcmp(path, "-") == 0 ? "<stdin>" : path, file.data, file.size);
}

static const Input *find_input(const Job *job, const char *name) {
    for (int i = 0; i < job->inputs.count; i++)
        if (strcmp(job->inputs.items[i].name, name) == 0)
            return &job->inputs.items[i];
    return NULL;
}

Placement job_placement(const Job *job, const char *name) {
    const char *text = binding_find(&job->settings->placements, name);
    Placement placement = text ? placement_parse(job->scope, text) : (Placement){0};
    if (placement.is_shared && (!is_operand(name) || find_input(job, name)))
        fail(job->scope, EVT_ERROR_ARGUMENT, "--place %s=shared: that is for A or B, when --gemm gives its shape",
             name);
    if (placement.is_scalar && (is_operand(name) || find_input(job, name)))
        fail(job->scope, EVT_ERROR_ARGUMENT, "--place %s=scalar: that is for an input that --in leaves out", name);
    return placement;
}

/* By the program, else by an option; or unset. */
static evt_type asked_type(const Job *job, const char *name) {
    evt_type type = frontend_declared_type(job->program, name);
    for (size_t i = 0; !type && i < job->options.type_count; i++)
        if (strcmp(job->options.types[i].name, name) == 0)
            type = job->options.types[i].type;
    return type_stored(!type && is_operand(name) ? job->options.dtype : type);
}

static evt_type operand_type(const Job *job, int operand) {
    evt_type asked = asked_type(job, operand_names[operand]);
    if (asked)
        return asked;
    const Input *input = find_input(job, operand_names[operand]);
    input = input ? input : find_input(job, operand_names[1 - operand]);
    return input ? input_describe(input).type : EVT_F16;
}

static bool has_i64_file(const Job *job) {
    bool found = false;
    for (const Input *input = job->inputs.items; input < job->inputs.items + job->inputs.count; input++)
        found |= !input->is_number && !is_operand(input->name) && input_describe(input).type == EVT_I64;
    return found;
}

/* In the type that was asked for. Says so if none was, and the file's own has to give way. */
static evt_tensor describe_input(const Job *job, const Input *input) {
    evt_tensor tensor = input_describe(input);
    evt_type asked = asked_type(job, input->name);
    const char *held = input->is_number ? NULL : stored_type_name(job->scope, &input->array);
    if (input->written_as == EVT_I64 && has_i64_file(job))
        tensor.type = EVT_I64;
    if (asked == EVT_I32 && tensor.type == EVT_I64 && frontend_is_open_seed(job->program, input->name))
        return tensor;
    if (asked)
        tensor.type = asked;
    else if (held && strcmp(held, type_name(tensor.type)) != 0)
        report_note(job->report, "'%s' holds %s, so %s is read as %s", input->text, held, input->name,
                    type_name(tensor.type));
    return tensor;
}

static _Noreturn void refuse_missing_operand(const Job *job, const char *name, MissingProblem missing) {
    Suggestion suggestion = {name};
    for (int i = 0; i < job->inputs.count; i++)
        suggestion_consider(&suggestion, job->inputs.items[i].name);
    fail(job->scope, EVT_ERROR_ARGUMENT, "%s is missing: give --in %s=FILE%s%s", name, name,
         missing == PROBLEM_NEEDS_FILES ? "" : ", or the sizes with --gemm MxNxK",
         suggestion.nearest
             ? scope_printf(job->scope, " (names keep their letter case, so '%s' is not it)", suggestion.nearest)
             : "");
}

static evt_tensor operand_of_problem(const Job *job, Gemm gemm, int operand, Placement placement) {
    const char *name = operand_names[operand];
    if (placement.broadcast >> gemm.sizes.leading_count ||
        (placement.is_vector && (operand == ARGUMENT_A ? gemm.sizes.m : gemm.sizes.n) != 1))
        fail(job->scope, EVT_ERROR_ARGUMENT, "with --gemm %s, '%s' cannot be placed as %s",
             gemm_sizes_text(job->scope, &gemm.sizes), name, placement_text(job->scope, &placement));
    evt_tensor tensor = gemm_operand(&gemm.sizes, &placement, operand);
    tensor.name = name;
    tensor.memory = EVT_DEVICE;
    operand_set_layout(&tensor, operand == ARGUMENT_A ? LAYOUT_ROW : LAYOUT_COLUMN);
    return tensor;
}

/* Of the axis that is `back` from the end; 1 if there is none. */
static int64_t extent_from_end(const evt_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1;
}

/* A file may be broadcast along a leading axis, as long as the other operand has it. */
static void require_agreement(const Job *job, Gemm gemm, int operand, const evt_tensor *file) {
    evt_tensor wanted = operand_of_problem(job, gemm, operand, (Placement){0}), other = wanted, matrix = *file;
    const Input *other_file = find_input(job, operand_names[1 - operand]);
    if (other_file)
        other = input_describe(other_file);
    if (file->rank == 1)
        matrix = (evt_tensor){
            .rank = 2,
            .shape = {operand == ARGUMENT_A ? 1 : file->shape[0], operand == ARGUMENT_A ? file->shape[0] : 1}};
    bool agrees = matrix.rank >= 2 && matrix.rank <= wanted.rank;
    for (int back = 1; agrees && back <= wanted.rank; back++) {
        int64_t extent = extent_from_end(&matrix, back), whole = extent_from_end(&wanted, back);
        agrees = extent == whole || (back > 2 && extent == 1 && extent_from_end(&other, back) == whole);
    }
    if (!agrees)
        fail(job->scope, EVT_ERROR_ARGUMENT, "--gemm gives %s the shape %s, but --in gives it %s", file->name,
             extents_text(job->scope, wanted.rank, wanted.shape), extents_text(job->scope, file->rank, file->shape));
}

static evt_tensor describe_operand(const Job *job, Gemm gemm, int operand) {
    const Input *input = find_input(job, operand_names[operand]);
    evt_tensor tensor = input ? describe_input(job, input)
                              : operand_of_problem(job, gemm, operand, job_placement(job, operand_names[operand]));
    if (input && gemm.given && !frontend_writes_product(job->program))
        require_agreement(job, gemm, operand, &tensor);
    if (job->settings->layouts[operand])
        operand_set_layout(&tensor, job->settings->layouts[operand]);
    tensor.type = operand_type(job, operand);
    return tensor;
}

static void require_valid(Scope *scope, const evt_tensor *tensors, int count) {
    evt_error error;
    for (int i = 0; i < count; i++)
        if (tensor_validate(&tensors[i], &error))
            fail_with(scope, &error);
}

static ConvProblem settle_convolution(const Job *job, MissingProblem missing) {
    Extents shapes[2];
    const Extents *files[2] = {NULL};
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        const Input *input = find_input(job, operand_names[operand]);
        if (!input && missing == PROBLEM_NEEDS_FILES)
            refuse_missing_operand(job, operand_names[operand], missing);
        if (!input)
            continue;
        evt_tensor file = input_describe(input);
        shapes[operand] = tensor_extents(&file);
        files[operand] = &shapes[operand];
    }
    return conv_problem_settle(job, files, missing);
}

static evt_tensor describe_conv_operand(const Job *job, const Extents *shape, int operand) {
    const Input *input = find_input(job, operand_names[operand]);
    evt_tensor tensor = {operand_names[operand], NULL, EVT_DEVICE, .rank = shape->rank};
    memcpy(tensor.shape, shape->values, sizeof tensor.shape);
    tensor_make_dense(&tensor);
    if (input)
        tensor = describe_input(job, input);
    tensor.type = operand_type(job, operand);
    return tensor;
}

/* Such an operand has no tensor until the program has given it a shape. */
static bool is_left_to_program(const Job *job, int operand) {
    const char *name = operand_names[operand];
    return frontend_writes_product(job->program) && frontend_declares_shape(job->program, name) &&
           !find_input(job, name);
}

static Problem describe_problem(const Job *job, Gemm gemm, ConvProblem conv) {
    bool convolves = job->settings->conv.kinds;
    LIST(evt_tensor) tensors = {0};
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (convolves || !is_left_to_program(job, operand))
            PUSH(job->scope, tensors,
                 convolves ? describe_conv_operand(job, &conv.shapes[operand], operand)
                           : describe_operand(job, gemm, operand));
    for (int i = 0; i < job->inputs.count; i++)
        if (!is_operand(job->inputs.items[i].name))
            PUSH(job->scope, tensors, describe_input(job, &job->inputs.items[i]));
    for (int i = 0; i < job->settings->placements.count; i++) {
        const char *name = job->settings->placements.items[i].name;
        evt_type type = asked_type(job, name);
        if (job_placement(job, name).is_scalar)
            PUSH(job->scope, tensors, (evt_tensor){name, NULL, EVT_DEVICE, type ? type : EVT_F32});
    }
    require_valid(job->scope, tensors.items, tensors.count);
    for (int i = 0; i < tensors.count; i++)
        tensors.items[i] = conv_problem_store(job->scope, &conv, i <= ARGUMENT_B ? i : CONV_ACCUM, &tensors.items[i]);
    Problem problem = {tensors.items, tensors.count, job->options};
    if (gemm.given)
        gemm_sizes_expect(job->scope, gemm.sizes, &problem);
    problem.sizes_are_hints = !job->settings->gemm.given;
    return problem;
}

typedef struct Attempt {
    const Job *job;
    Gemm gemm;
} Attempt;

static void build_attempt(Scope *scope, void *context) {
    const Attempt *attempt = context;
    Problem problem = describe_problem(attempt->job, attempt->gemm, (ConvProblem){0});
    frontend_build(scope, attempt->job->program, &problem);
}

static bool suits_program(const Job *job, Gemm gemm) {
    return scope_run(job->scope, NULL, build_attempt, &(Attempt){job, gemm}) == EVT_OK;
}

static void note_picked(const Job *job, const GemmSizes *sizes) {
    report_note(job->report,
                frontend_writes_product(job->program)
                    ? "no problem was given, so the product's inputs follow from the sizes %s"
                    : "no problem was given, so this is --gemm %s",
                gemm_sizes_text(job->scope, sizes));
}

/* Small, and a multiple of no tile, yet with rows of whole 16-byte units, so that the fastest loads serve it. Where a
 * product's declarations divide n or k, as into groups, those are round instead. */
static Gemm pick_problem(const Job *job) {
    int a_bits = type_bits(operand_type(job, ARGUMENT_A)), b_bits = type_bits(operand_type(job, ARGUMENT_B));
    int unit = 128 / (a_bits < b_bits ? a_bits : b_bits);
    bool m_is_contiguous = job->settings->layouts[ARGUMENT_A] == LAYOUT_COLUMN;
    Gemm gemm = {true, {.m = m_is_contiguous ? 128 + unit : 131, .n = 160, .k = 128 + unit}};
    if (frontend_writes_product(job->program) && !suits_program(job, gemm)) {
        Gemm round = {true, {.m = gemm.sizes.m, .n = 256, .k = 512}};
        gemm = suits_program(job, round) ? round : gemm;
    }
    note_picked(job, &gemm.sizes);
    return gemm;
}

/* Not `given` if the files alone give the sizes. */
static Gemm settle_problem(const Job *job, MissingProblem missing) {
    Gemm gemm = job->settings->gemm;
    if (missing == PROBLEM_IS_PICKED && !gemm.given && !find_input(job, "A") && !find_input(job, "B"))
        return pick_problem(job);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (!find_input(job, operand_names[operand]) && (!gemm.given || missing == PROBLEM_NEEDS_FILES))
            refuse_missing_operand(job, operand_names[operand], missing);
    return gemm;
}

/* Also settles the options' convolution. */
static Problem find_problem(Job *job, MissingProblem missing) {
    bool convolves = job->settings->conv.kinds;
    ConvProblem conv = convolves ? settle_convolution(job, missing) : (ConvProblem){0};
    Gemm gemm = convolves ? (Gemm){0} : settle_problem(job, missing);
    job->options.convolution = conv.options;
    return describe_problem(job, gemm, conv);
}

/* What a written product moves into an operand is laid out as that operand is, unless a tensor says otherwise. */
static void lay_out_sources(const Job *job, const Problem *problem) {
    const int *sources = dag_operand_sources(job->scope, job->dag);
    for (int i = 0; i < job->argument_count; i++)
        if (sources[i] >= 0 && !problem_tensor(problem, job->arguments[i].name))
            operand_set_layout(&job->arguments[i], job_layout(job, sources[i]));
}

Layout job_layout(const Job *job, int operand) {
    Layout asked = job->settings->layouts[operand];
    return asked ? asked : operand == ARGUMENT_B ? LAYOUT_COLUMN : LAYOUT_ROW;
}

void job_require_name(const Job *job, const char *option, const char *name, bool is_output) {
    Suggestion suggestion = {name};
    Text names = {job->scope};
    for (int i = 0; i < job->argument_count; i++) {
        const Argument *argument = &job->dag->arguments.items[i];
        if (is_output ? !argument->is_output : !argument_has_contents(argument))
            continue;
        if (strcmp(argument->name, name) == 0)
            return;
        suggestion_consider(&suggestion, argument->name);
        text_printf(&names, "%s%s", names.length ? ", " : "", argument->name);
    }
    const char *role = is_output ? "output" : "input";
    fail(job->scope, EVT_ERROR_ARGUMENT, "%s: the program has no %s '%s' (its %ss: %s)%s", option, role, name, role,
         text_string(&names), suggestion_text(job->scope, &suggestion));
}

static void read_inputs(Job *job) {
    const Bindings *given = &job->settings->inputs;
    for (const Binding *binding = given->items; binding < given->items + given->count; binding++)
        if (!binding_is_whole_file(*binding))
            PUSH(job->scope, job->inputs,
                 input_read(job->files, job->report, *binding, asked_type(job, binding->name)));
    int count;
    const char *const *names = frontend_input_names(job->scope, job->program, &count);
    FiledList others = filed_in_whole_files(job->files, "--in", given, names, count);
    for (const Filed *filed = others.items; filed < others.items + others.count; filed++)
        PUSH(job->scope, job->inputs, input_from_file(job->scope, job->report, *filed, asked_type(job, filed->name)));
}

Job job_create(Scope *scope, const Settings *settings, Report *report, MissingProblem missing) {
    Job job = {scope, settings, report, .options = settings->options};
    job.options.types = settings->types.items;
    job.options.type_count = (size_t)settings->types.count;
    settings_require_one_problem(scope, settings);
    job.program = program_read(scope, settings, &job.text);
    job.files = scope_copy(scope, &(InputFiles){scope}, 1, sizeof *job.files);
    read_inputs(&job);

    Problem problem = find_problem(&job, missing);
    job.dag = frontend_build(scope, job.program, &problem);
    job.argument_count = job.dag->arguments.count;
    for (int i = 0; i < job.inputs.count; i++)
        job_require_name(&job, "--in", job.inputs.items[i].name, false);
    job.arguments = problem_arguments(scope, &problem, job.dag);
    lay_out_sources(&job, &problem);
    require_valid(scope, job.arguments, job.argument_count);
    return job;
}

static void require_bound(const Job *job, const Bindings *bindings, bool is_output) {
    Text names = {job->scope}, advice = {job->scope};
    int missing = 0;
    for (int i = 0; i < job->argument_count; i++) {
        const Argument *argument = &job->dag->arguments.items[i];
        if ((is_output ? !argument->is_output : !argument_has_contents(argument)) ||
            binding_find(bindings, argument->name))
            continue;
        text_printf(&names, "%s'%s'", missing++ ? ", " : "", argument->name);
        text_printf(&advice, " %s %s=%s", is_output ? "--out" : "--in", argument->name,
                    argument->by_value ? "NUMBER" : "FILE");
    }
    if (missing)
        fail(job->scope, EVT_ERROR_ARGUMENT, "missing %s%s %s: add%s%s", is_output ? "output" : "input",
             missing > 1 ? "s" : "", text_string(&names), text_string(&advice),
             is_output ? " (/dev/null discards one)" : "");
}

void job_protect_sources(const Job *job, const char *path, bool inputs_too) {
    const char *program = job->settings->program_path;
    if (program && file_would_replace(path, program))
        fail(job->scope, EVT_ERROR_ARGUMENT, "will not write '%s': it holds the program", path);
    for (const Input *input = job->inputs.items; inputs_too && input < job->inputs.items + job->inputs.count; input++)
        if (!input->is_number && file_would_replace(path, input->path))
            fail(job->scope, EVT_ERROR_ARGUMENT, "will not write '%s': it holds the input '%s'", path, input->name);
}

void job_require_inputs(const Job *job) {
    Bindings given = {0};
    for (int i = 0; i < job->inputs.count; i++)
        PUSH(job->scope, given, (Binding){job->inputs.items[i].name, job->inputs.items[i].text});
    require_bound(job, &given, false);
}

void job_require_outputs(const Job *job, const Bindings *bindings) { require_bound(job, bindings, true); }

const char *job_written_name(const Job *job, int argument) {
    const char *name = job->arguments[argument].name, *suffix = strstr(name, REASSIGNED_SUFFIX);
    return suffix ? scope_printf(job->scope, "%.*s", (int)(suffix - name), name) : name;
}

int job_output(const Job *job, const char *option, const char *name) {
    int reassigned = dag_find_argument(job->dag, scope_printf(job->scope, "%s" REASSIGNED_SUFFIX, name));
    if (reassigned >= 0)
        return reassigned;
    job_require_name(job, option, name, true);
    return dag_find_argument(job->dag, name);
}

Bindings job_output_bindings(const Job *job, const char *option, const Bindings *given) {
    Bindings bindings = {0};
    for (const Binding *binding = given->items; binding < given->items + given->count; binding++)
        if (!binding_is_whole_file(*binding))
            PUSH(job->scope, bindings,
                 (Binding){job->arguments[job_output(job, option, binding->name)].name, binding->value});
    return bindings;
}

void job_load_inputs(const Job *job) {
    for (int i = 0; i < job->argument_count; i++) {
        const Input *input = find_input(job, job->arguments[i].name);
        Packing packing = job->dag->arguments.items[i].packing;
        if (input && packing)
            input_load_packed(job->scope, input, &job->arguments[i], packing);
        else if (input)
            input_load(job->scope, input, &job->arguments[i]);
    }
}
