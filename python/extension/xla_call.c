#include "xla_call.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_REMEMBERED = 2048, BUCKETS = 512 };

typedef struct Entry {
    XlaCall call; // first, so that a call leads back here
    atomic_int references;
    struct Entry *next;
    XlaString program, description;
    char *words; // the description again, cut up. The call's names point into it
    char texts[];
} Entry;

static Entry *buckets[BUCKETS];
static int remembered;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

evt_status xla_fail(evt_error *error, evt_status status, const char *message) {
    *error = (evt_error){status};
    snprintf(error->message, sizeof error->message, "%s", message);
    return status;
}

typedef struct Line {
    char *rest;
    bool is_wrong;
} Line;

static const char *next_word(Line *line) {
    const char *word = strtok_r(line->rest, " ", &line->rest);
    line->is_wrong |= !word;
    return word ? word : "";
}

static int64_t next_number(Line *line) {
    char *end;
    int64_t number = strtoll(next_word(line), &end, 10);
    line->is_wrong |= *end != '\0';
    return number;
}

static void read_convolution(Line *line, evt_convolution *convolution) {
    convolution->kind = (evt_conv_kind)next_number(line);
    convolution->mode = (evt_conv_mode)next_number(line);
    convolution->groups = (int32_t)next_number(line);
    convolution->interleave = (int32_t)next_number(line);
    int32_t *const triples[] = {convolution->pad_before, convolution->pad_after, convolution->stride,
                                convolution->dilation};
    for (size_t i = 0; i < sizeof triples / sizeof triples[0]; i++)
        for (int axis = 0; axis < 3; axis++)
            triples[i][axis] = (int32_t)next_number(line);
    for (int axis = 0; axis < 3; axis++)
        convolution->extents[axis] = next_number(line);
}

static void read_tensor(Line *line, bool is_by_value, evt_tensor *tensor, XlaSource *source) {
    tensor->name = next_word(line);
    tensor->type = evt_type_from_name(next_word(line));
    int64_t number = next_number(line);
    *source = is_by_value ? (XlaSource){XLA_BY_VALUE, number} : (XlaSource){number};
    for (; *line->rest && tensor->rank < EVT_MAX_RANK; tensor->rank++) {
        tensor->shape[tensor->rank] = next_number(line);
        tensor->strides[tensor->rank] = next_number(line);
    }
}

static evt_status read_line(Line line, XlaCall *call, evt_error *error) {
    evt_options *options = &call->options;
    const char *key = next_word(&line);
    if (strcmp(key, "array") == 0 || strcmp(key, "number") == 0) {
        read_tensor(&line, strcmp(key, "number") == 0, &call->tensors[call->count], &call->sources[call->count]);
        call->count++;
    } else if (strcmp(key, "option") == 0) {
        const char *name = next_word(&line);
        return evt_options_set(options, name, next_word(&line), error);
    } else if (strcmp(key, "type") == 0) {
        evt_type type = evt_type_from_name(next_word(&line));
        ((evt_named_type *)options->types)[options->type_count++] = (evt_named_type){next_word(&line), type};
    } else if (strcmp(key, "repacked") == 0) {
        options->repacked = line.rest;
        return EVT_OK;
    } else if (strcmp(key, "dtype") == 0)
        options->dtype = evt_type_from_name(next_word(&line));
    else if (strcmp(key, "arch") == 0)
        options->arch = (int32_t)next_number(&line);
    else if (strcmp(key, "executor") == 0)
        call->executor = (int)next_number(&line);
    else if (strcmp(key, "convolution") == 0)
        read_convolution(&line, &options->convolution);
    else
        line.is_wrong = true;
    if (line.is_wrong || *line.rest)
        return xla_fail(error, EVT_ERROR_ARGUMENT, "the call was written by another version of evtc: trace it again");
    return EVT_OK;
}

static evt_status read_call(Entry *entry, evt_error *error) {
    size_t lines = 1;
    for (const char *at = entry->words; *at; at++)
        lines += *at == '\n';
    XlaCall *call = &entry->call;
    call->executor = -1;
    call->options = (evt_options){.size = sizeof call->options, .types = calloc(lines, sizeof(evt_named_type))};
    call->tensors = calloc(lines, sizeof *call->tensors);
    call->sources = calloc(lines, sizeof *call->sources);
    if (!call->options.types || !call->tensors || !call->sources)
        return xla_fail(error, EVT_ERROR_MEMORY, "out of memory");
    evt_status status = evt_program_parse(NULL, entry->program.data, entry->program.length, &call->program, error);
    for (char *rest = entry->words, *line; !status && (line = strtok_r(rest, "\n", &rest));)
        status = read_line((Line){line}, call, error);
    return status;
}

static Entry *create_entry(XlaString program, XlaString description) {
    Entry *entry = calloc(1, sizeof *entry + program.length + 2 * description.length + 1);
    if (!entry)
        return NULL;
    entry->references = 1;
    char *next = entry->texts;
    entry->program = (XlaString){memcpy(next, program.data, program.length), program.length};
    next += program.length;
    entry->description = (XlaString){memcpy(next, description.data, description.length), description.length};
    entry->words = memcpy(next + description.length, description.data, description.length);
    return entry;
}

void xla_call_release(XlaCall *call) {
    if (atomic_fetch_sub(&((Entry *)call)->references, 1) > 1)
        return;
    evt_plan_free(call->plan);
    evt_program_free(call->program);
    free((void *)call->options.types);
    free(call->tensors);
    free(call->sources);
    free(call);
}

/* Under the lock. Calls that are running keep their entries. */
static void empty_buckets(void) {
    for (Entry **bucket = buckets; bucket < buckets + BUCKETS; bucket++)
        for (Entry *entry; (entry = *bucket);) {
            *bucket = entry->next;
            xla_call_release(&entry->call);
        }
    remembered = 0;
}

void xla_calls_forget(void) {
    pthread_mutex_lock(&lock);
    empty_buckets();
    pthread_mutex_unlock(&lock);
}

static bool are_equal(XlaString left, XlaString right) {
    return left.length == right.length && memcmp(left.data, right.data, left.length) == 0;
}

static Entry **bucket_of(XlaString program, XlaString description) {
    size_t hash = program.length;
    for (size_t i = 0; i < description.length; i++)
        hash = hash * 33 + (unsigned char)description.data[i];
    return &buckets[hash % BUCKETS];
}

evt_status xla_call_find(XlaString program, XlaString description, XlaCall **call, evt_error *error) {
    Entry **bucket = bucket_of(program, description);
    evt_status status = EVT_OK;
    pthread_mutex_lock(&lock);
    Entry *entry = *bucket;
    while (entry && !(are_equal(entry->description, description) && are_equal(entry->program, program)))
        entry = entry->next;
    if (!entry) {
        if (remembered == MOST_REMEMBERED)
            empty_buckets();
        entry = create_entry(program, description);
        status = entry ? read_call(entry, error) : xla_fail(error, EVT_ERROR_MEMORY, "out of memory");
        if (entry && !status) {
            entry->next = *bucket;
            *bucket = entry;
            remembered++;
        } else if (entry) {
            xla_call_release(&entry->call);
            entry = NULL;
        }
    }
    if (entry)
        atomic_fetch_add(&entry->references, 1);
    pthread_mutex_unlock(&lock);
    *call = (XlaCall *)entry;
    return status;
}
