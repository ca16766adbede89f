/* An entry is a file that holds the blob and then a checksum of key and blob. Keys are spread over a few shards, each a
 * folder with its own share of the limit, so that a write has only one short listing to look through. */
#include "runtime/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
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

const char *cache_folder(Scope *scope) {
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
    return scope_printf(scope, "%s/%u-%x", cache_folder(scope), geteuid(), (unsigned)(key.high % SHARD_COUNT));
}

static const char *entry_path(Scope *scope, const char *shard, CacheKey key) {
    return scope_printf(scope, "%s/%016" PRIx64 "%016" PRIx64, shard, key.high, key.low);
}

/* Entries are code that will be run, so nobody else may have been able to write them, or to point us at other files. */
static bool is_private(const char *folder) {
    struct stat status;
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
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

static int newest_first(const void *left, const void *right) {
    const CacheFile *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

static void close_folder(void *folder) { closedir(folder); }

static void list_shard(Scope *scope, const char *shard, CacheFiles *files) {
    DIR *folder = opendir(shard);
    if (!folder)
        return;
    scope_defer(scope, close_folder, folder);
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
            PUSH(scope, *files,
                 (CacheFile){scope_printf(scope, "%s/%s", shard, entry->d_name), status.st_size,
                             (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec});
    if (files->count)
        qsort(files->items, files->count, sizeof *files->items, newest_first);
}

CacheFiles cache_list(Scope *scope) {
    CacheFiles files = {0};
    for (uint64_t number = 0; number < SHARD_COUNT; number++) {
        const char *shard = shard_path(scope, (CacheKey){.high = number});
        if (is_private(shard))
            list_shard(scope, shard, &files);
    }
    return files;
}

void cache_remove(Scope *scope, CacheFiles files) {
    for (int i = 0; i < files.count; i++)
        if (unlink(files.items[i].path) != 0 && errno != ENOENT)
            fail(scope, EVT_ERROR_ARGUMENT, "cannot remove %s: %s", files.items[i].path, strerror(errno));
}

/* What a killed writer left behind ages and goes like any entry. */
static void make_room(Scope *scope, const char *shard, int64_t bytes) {
    CacheFiles files = {0};
    list_shard(scope, shard, &files);
    for (int i = 0; i < files.count; i++) {
        bytes += files.items[i].bytes + DISK_BLOCK_BYTES;
        if (bytes > SHARD_BYTES)
            unlink(files.items[i].path);
    }
}

typedef struct NewEntry {
    CacheKey key;
    const void *data;
    size_t size;
} NewEntry;

static void write_entry(Scope *scope, void *context) {
    const NewEntry *entry = context;
    const char *shard = shard_path(scope, entry->key), *path = entry_path(scope, shard, entry->key);
    folders_create_above(scope, path);
    if (!is_private(shard))
        return;
    make_room(scope, shard, (int64_t)entry->size);
    CacheKey sum = checksum(entry->key, entry->data, entry->size);
    StagedFiles files = {scope};
    StagedFile *file = files_stage(&files, path);
    file_append(file, entry->data, entry->size);
    file_append(file, &sum, sizeof sum);
    files_commit(&files);
}

void cache_put(CacheKey key, const void *data, size_t size) {
    struct rlimit file_size = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &file_size); // a write past it would kill the process
    if (size > SHARD_BYTES - sizeof(CacheKey) || size + sizeof(CacheKey) > file_size.rlim_cur)
        return;
    scope_run_once(NULL, write_entry, &(NewEntry){key, data, size});
}

void cache_require_usable(Scope *scope) {
    for (uint64_t number = 0; number < SHARD_COUNT; number++) {
        const char *shard = shard_path(scope, (CacheKey){.high = number}),
                   *path = entry_path(scope, shard, (CacheKey){0});
        folders_create_above(scope, path);
        file_require_writable(scope, path);
        if (!is_private(shard))
            fail(scope, EVT_ERROR_UNAVAILABLE, "%s is ignored, since it is a link, or others can write to it", shard);
    }
}
