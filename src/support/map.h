/* A hash table from byte strings to pointers. Start from `Map map = {scope};`. */
#pragma once

#include "support/scope.h"

typedef struct Map {
    Scope *scope;
    struct MapEntry **buckets;
    size_t count, bucket_count;
} Map;

/* The place that holds the key's value, which is NULL for a new key. The key is copied, and the place never moves.
 * Keys are compared as bytes, so zero the padding of a struct. */
void **map_slot(Map *map, const void *key, size_t size);

/* NULL if the key is absent. Changes nothing, so threads may share the map. */
void *map_find(const Map *map, const void *key, size_t size);
