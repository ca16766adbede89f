/* An entry is a file that holds the blob and then a checksum of key and blob. Keys are spread over a few shards, each a
 * folder with its own share of the limit, so that a write has only one short listing to look through. */
#include "runtime/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { SHARD_COUNT = 16, SHARD_BYTES = CACHE_MAX_BYTES / SHARD_COUNT, DISK_BLOCK_BYTES = 4096 };

void cache_key_add(CacheKey *key, const void *data, size_t size) {
    XXH128_hash_t part = XXH3_128bits(data, size);
    const uint64_t chain[] = {key->low, key->high, part.low64, part.high64};
    XXH128_hash_t whole = XXH3_128bits(chain, sizeof chain);
    *key = (CacheKey){whole.low64, whole.high64};
}

void cache_key_add_text(CacheKey *key, const char *text) { cache_key_add(key, text, strlen(text)); }

CacheKey cache_key(const char *kind) {
    CacheKey key = {0};
    cache_key_add_text(&key, "evtc " EVTC_VERSION);
    cache_key_add_text(&key, kind);
    return key;
}

void cache_key_add_files(CacheKey *key, const EmbeddedFile *files) {
    for (const EmbeddedFile *file = files; file->path; file++) {
        cache_key_add_text(key, file->path);
        cache_key_add(key, file->text, file->length);
    }
}

void cache_key_add_identity(CacheKey *key, const char *path) {
    struct stat status = {0};
    stat(path, &status);
    const int64_t facts[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    cache_key_add_text(key, path);
    cache_key_add(key, facts, sizeof facts);
}

static const char *cache_folder(Scope *scope) {
    const char *own = getenv("EVTC_CACHE_DIR"), *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own && *own)
        return own;
    if (xdg && *xdg == '/')
        return scope_printf(scope, "%s/evtc", xdg);
    if (home && *home)
        return scope_printf(scope, "%s/.cache/evtc", home);
    fail(scope, EVT_ERROR_UNAVAILABLE, "there is no cache folder");
}

/* The user's number is in the name, so that several users can be given one cache folder. */
static char *shard_path(Scope *scope, CacheKey key) {
    return scope_printf(scope, "%s/%u-%x/", cache_folder(scope), geteuid(), (unsigned)(key.high % SHARD_COUNT));
}

static const char *entry_path(Scope *scope, const char *shard, CacheKey key) {
    return scope_printf(scope, "%s%016" PRIx64 "%016" PRIx64, shard, key.high, key.low);
}

/* Entries are code that will be run, so nobody else may have been able to write them. */
static bool is_private(const char *folder) {
    struct stat status;
    return stat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static CacheKey checksum(CacheKey key, const void *data, size_t size) {
    cache_key_add(&key, data, size);
    return key;
}

typedef struct Lookup {
    CacheKey key;
    Bytes found;
} Lookup;

static void read_entry(Scope *scope, void *context) {
    Lookup *lookup = context;
    const char *shard = shard_path(scope, lookup->key), *path = entry_path(scope, shard, lookup->key);
    if (!is_private(shard))
        return;
    Bytes entry = file_read(scope, path, SHARD_BYTES);
    if (entry.size < sizeof(CacheKey))
        return;
    entry.size -= sizeof(CacheKey);
    CacheKey sum = checksum(lookup->key, entry.data, entry.size);
    if (memcmp(&sum, entry.data + entry.size, sizeof sum) != 0)
        return;
    entry.data[entry.size] = '\0';
    utimensat(AT_FDCWD, path, NULL, 0); // marks it as recently used
    lookup->found = entry;
}

Bytes cache_get(Scope *scope, CacheKey key) {
    Lookup lookup = {key};
    evt_error error;
    if (scope_run(scope, &error, read_entry, &lookup) == EVT_ERROR_MEMORY)
        fail_with(scope, &error);
    return lookup.found;
}

typedef struct StoredFile {
    const char *name;
    int64_t bytes;
    double used; // seconds
} StoredFile;

static int newest_first(const void *left, const void *right) {
    const StoredFile *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

static void close_folder(void *folder) { closedir(folder); }

/* What a killed writer left behind ages and goes like any entry. */
static void make_room(Scope *scope, const char *shard, int64_t bytes) {
    DIR *folder = opendir(shard);
    if (!folder)
        return;
    scope_defer(scope, close_folder, folder);
    LIST(StoredFile) files = {0};
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
            PUSH(scope, files,
                 (StoredFile){scope_printf(scope, "%s", entry->d_name), status.st_size + DISK_BLOCK_BYTES,
                              (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec});
    if (files.count)
        qsort(files.items, files.count, sizeof *files.items, newest_first);
    for (int i = 0; i < files.count; i++) {
        bytes += files.items[i].bytes;
        if (bytes > SHARD_BYTES)
            unlinkat(dirfd(folder), files.items[i].name, 0);
    }
}

typedef struct NewEntry {
    CacheKey key;
    const void *data;
    size_t size;
} NewEntry;

static void write_entry(Scope *scope, void *context) {
    const NewEntry *entry = context;
    char *shard = shard_path(scope, entry->key);
    make_folders(shard);
    if (!is_private(shard))
        return;
    make_room(scope, shard, (int64_t)entry->size);
    CacheKey sum = checksum(entry->key, entry->data, entry->size);
    StagedFiles files = {scope};
    StagedFile *file = files_stage(&files, entry_path(scope, shard, entry->key));
    file_append(file, entry->data, entry->size);
    file_append(file, &sum, sizeof sum);
    files_commit(&files);
}

void cache_put(CacheKey key, const void *data, size_t size) {
    if (size > SHARD_BYTES - sizeof(CacheKey))
        return;
    Scope *scope = scope_create();
    scope_run(scope, NULL, write_entry, &(NewEntry){key, data, size});
    scope_destroy(scope);
}
