#include "support/map.h"

#include <string.h>
#include <xxhash.h>

typedef struct MapEntry {
    struct MapEntry *next;
    void *value;
    uint64_t hash;
    size_t size;
    char key[];
} MapEntry;

static MapEntry *find_entry(const Map *map, const void *key, size_t size, uint64_t hash) {
    MapEntry *entry = map->count ? map->buckets[hash % map->bucket_count] : NULL;
    while (entry && (entry->hash != hash || entry->size != size || memcmp(entry->key, key, size) != 0))
        entry = entry->next;
    return entry;
}

static void link_entry(Map *map, MapEntry *entry) {
    MapEntry **bucket = &map->buckets[entry->hash % map->bucket_count];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Map *map) {
    Map old = *map;
    size_t bucket_count = old.bucket_count ? 4 * old.bucket_count : 16;
    map->buckets = NEW(map->scope, MapEntry *, bucket_count);
    map->bucket_count = bucket_count;
    for (size_t bucket = 0; bucket < old.bucket_count; bucket++)
        for (MapEntry *entry = old.buckets[bucket], *next; entry; entry = next) {
            next = entry->next;
            link_entry(map, entry);
        }
}

void *map_find(const Map *map, const void *key, size_t size) {
    MapEntry *entry = find_entry(map, key, size, XXH3_64bits(key, size));
    return entry ? entry->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t size) {
    uint64_t hash = XXH3_64bits(key, size);
    MapEntry *entry = find_entry(map, key, size, hash);
    if (!entry) {
        if (map->count == map->bucket_count)
            grow(map);
        entry = scope_allocate(map->scope, 1, sizeof *entry + size);
        entry->hash = hash;
        entry->size = size;
        memcpy(entry->key, key, size);
        link_entry(map, entry);
        map->count++;
    }
    return &entry->value;
}
