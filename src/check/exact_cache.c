#include "check/exact_cache.h"

#include "check/fill_values.h"
#include "ir/print.h"

#include <string.h>

typedef struct Entry {
    uint64_t hash;
    CheckOutput output; // without its name
} Entry;

/* Of the values, so that neither strides, the sign of zero nor the kind of NaN matter. */
static uint64_t hash_of_values(const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    int64_t count = tensor_count(tensor);
    uint64_t hash = 0;
#pragma omp parallel for reduction(+ : hash) if (count >= PARALLEL_ELEMENTS)
    for (int64_t position = 0; position < count; position++) {
        Number element = result_element(tensor, &strides, position);
        double value = number_real(tensor->type, element);
        uint64_t bits = isnan(value) ? 1 : value == 0 ? 0 : (uint64_t)element.whole;
        hash += mix_bits(mix_bits((uint64_t)position + 1) ^ bits);
    }
    return hash;
}

CacheKey exact_cache_key(Scope *scope, const GuardedMemory *memory) {
    CacheKey key = cache_key("exact reference");
    cache_key_add_text(&key, EVTC_VERSION);
    cache_key_add_text(&key, dag_print_program(scope, memory->dag));
    Conv conv = conv_of(memory->dag->convolution);
    cache_key_add(&key, &conv, sizeof conv);
    for (int i = 0; i < memory->dag->arguments.count; i++) {
        const evt_tensor *tensor = &memory->on_host[i];
        cache_key_add_text(&key, tensor->name);
        cache_key_add_text(&key, type_name(tensor->type));
        cache_key_add(&key, tensor->shape, sizeof(int64_t) * (size_t)tensor->rank);
        if (!argument_has_contents(&memory->dag->arguments.items[i]))
            continue;
        ByteRange range = tensor_bytes(tensor);
        cache_key_add(&key, tensor->strides, sizeof(int64_t) * (size_t)tensor->rank);
        cache_key_add(&key, (const char *)tensor->data + range.begin, (size_t)(range.end - range.begin));
    }
    return key;
}

bool exact_cache_matches(Scope *scope, CacheKey key, Comparison *comparisons, int count) {
    Bytes stored = cache_get(scope, key);
    const Entry *entries = (const Entry *)stored.data;
    if (!entries || stored.size != sizeof(Entry) * (size_t)count)
        return false;
    for (int i = 0; i < count; i++)
        if (entries[i].hash != hash_of_values(comparisons[i].result))
            return false;
    for (int i = 0; i < count; i++) {
        comparisons[i].output = entries[i].output;
        comparisons[i].output.name = comparisons[i].result->name;
    }
    return true;
}

void exact_cache_store(Scope *scope, CacheKey key, const Comparison *comparisons, int count) {
    for (int i = 0; i < count; i++)
        if (comparisons[i].output.wrong > 0 || comparisons[i].output.exact < comparisons[i].output.count)
            return;
    Entry *entries = NEW(scope, Entry, count);
    for (int i = 0; i < count; i++) {
        entries[i] = (Entry){hash_of_values(comparisons[i].result), comparisons[i].output};
        entries[i].output.name = NULL;
    }
    cache_put(key, entries, sizeof(Entry) * (size_t)count);
}
