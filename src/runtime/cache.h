/* Blobs on disk, by key, shared by all of one user's threads and processes. The folder is $EVTC_CACHE_DIR, else `evtc`
 * under the XDG cache folder. Trouble with it is never an error: the entry is simply not found. */
#pragma once

#include "support/embedded.h"
#include "support/file.h"

/* Past this, the entries that were used longest ago are removed. */
#define CACHE_MAX_BYTES ((int64_t)1 << 30)

typedef struct CacheKey {
    uint64_t low, high;
} CacheKey;

static inline bool cache_keys_equal(CacheKey a, CacheKey b) { return a.low == b.low && a.high == b.high; }

/* Starts a key for one kind of entry, such as "cubin". Then add everything that the entry depends on. */
CacheKey cache_key(const char *kind);
void cache_key_add(CacheKey *key, const void *data, size_t size);
void cache_key_add_text(CacheKey *key, const char *text);
void cache_key_add_files(CacheKey *key, const EmbeddedFile *files);

/* Adds what tells one installed program or library from another, without reading it. */
void cache_key_add_identity(CacheKey *key, const char *path);

/* Exactly the bytes that were put, or else NULL data. */
Bytes cache_get(Scope *scope, CacheKey key);
void cache_put(CacheKey key, const void *data, size_t size);

/* Fails with the cause if entries cannot be kept. Leaves none behind. */
void cache_require_usable(Scope *scope);

/* Fails if the environment names none. */
const char *cache_folder(Scope *scope);

typedef struct CacheFile {
    const char *path;
    int64_t bytes;
    double used; // seconds since 1970
} CacheFile;
typedef LIST(CacheFile) CacheFiles;

/* This user's entries, and what killed writers left, the latest used first. */
CacheFiles cache_list(Scope *scope);
void cache_remove(Scope *scope, CacheFiles files);
