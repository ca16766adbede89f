#include "harness/folder.h"
#include "harness/scoped.h"
#include "runtime/cache.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *use_new_cache(Scope *scope) {
    const char *folder = temporary_folder(scope);
    setenv("EVTC_CACHE_DIR", folder, 1);
    return folder;
}

static CacheKey key_of(const char *first, const char *second) {
    CacheKey key = cache_key("test");
    cache_key_add_text(&key, first);
    cache_key_add_text(&key, second);
    return key;
}

static bool holds(Scope *scope, CacheKey key, const char *text) {
    Bytes found = cache_get(scope, key);
    return found.data && found.size == strlen(text) && strcmp(found.data, text) == 0;
}

static const char *folder_of(Scope *scope, const char *path) {
    return scope_printf(scope, "%.*s", (int)(strrchr(path, '/') - path), path);
}

ScopedTest(cache, keys_depend_on_every_part_and_its_place) {
    use_new_cache(scope);
    cache_put(key_of("ab", "c"), "blob", 4);
    cr_expect(holds(scope, key_of("ab", "c"), "blob"));
    static const char *const others[][2] = {{"a", "bc"}, {"c", "ab"}, {"ab", ""}, {"ab", "d"}};
    for (int row = 0; row < COUNT_OF(others); row++)
        cr_expect_null(cache_get(scope, key_of(others[row][0], others[row][1])).data, "row %d", row);
    cr_expect_not(cache_keys_equal(cache_key("one kind"), cache_key("another")));
}

ScopedTest(cache, a_replaced_library_has_another_identity) {
    const char *path = scope_printf(scope, "%s/library", temporary_folder(scope));
    CacheKey before = {0}, unchanged = {0}, after = {0};
    file_write(scope, path, "1.0", 3);
    utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0);
    cache_key_add_identity(&before, path);
    cache_key_add_identity(&unchanged, path);
    file_write(scope, path, "1.1", 3);
    cache_key_add_identity(&after, path);
    cr_expect(cache_keys_equal(before, unchanged));
    cr_expect_not(cache_keys_equal(before, after));
}

ScopedTest(cache, any_damage_is_a_miss_and_can_be_mended) {
    const char *folder = use_new_cache(scope);
    CacheKey key = key_of("a", "b");
    cache_put(key, "blob", 4);
    const char *path = files_under(scope, folder).items[0];
    Bytes entry = file_read(scope, path, 100);
    for (size_t at = 0; at < entry.size; at++) {
        file_write(scope, path, entry.data, at);
        cr_expect_null(cache_get(scope, key).data, "cut to %zu bytes", at);
        entry.data[at] ^= 1;
        file_write(scope, path, entry.data, entry.size);
        entry.data[at] ^= 1;
        cr_expect_null(cache_get(scope, key).data, "byte %zu changed", at);
    }
    cache_put(key, "blob", 4);
    cr_expect(holds(scope, key, "blob"));
}

ScopedTest(cache, the_folder_follows_the_environment) {
    const char *root = temporary_folder(scope);
    static const char *const cases[][2] = {
        {"HOME", "/.cache/evtc"}, {"XDG_CACHE_HOME", "/evtc"}, {"EVTC_CACHE_DIR", ""}};
    for (int row = 0; row < COUNT_OF(cases); row++)
        unsetenv(cases[row][0]);
    cache_put(key_of("a", "b"), "blob", 4);
    cr_expect_null(cache_get(scope, key_of("a", "b")).data);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const char *folder = scope_printf(scope, "%s/%d/not/made/yet", root, row);
        setenv(cases[row][0], folder, 1);
        cache_put(key_of("a", "b"), "blob", 4);
        cr_expect_eq(files_under(scope, scope_printf(scope, "%s%s", folder, cases[row][1])).count, 1, "%s",
                     cases[row][0]);
    }
}

ScopedTest(cache, is_private_and_distrusts_what_others_could_write) {
    const char *folder = use_new_cache(scope);
    umask(0);
    cache_put(key_of("a", "b"), "blob", 4);
    const char *shard = folder_of(scope, files_under(scope, folder).items[0]);
    struct stat status;
    cr_assert_eq(stat(shard, &status), 0);
    cr_expect_eq(status.st_mode & 0777, 0700);
    chmod(shard, 0777);
    cr_expect_null(cache_get(scope, key_of("a", "b")).data);
}

ScopedTest(cache, a_read_only_folder_serves_what_it_has) {
    give_up_root();
    const char *folder = use_new_cache(scope);
    cache_put(key_of("a", "b"), "old", 3);
    const char *shard = folder_of(scope, files_under(scope, folder).items[0]);
    chmod(shard, 0500);
    cache_put(key_of("a", "b"), "new", 3);
    cr_expect(holds(scope, key_of("a", "b"), "old"));
    chmod(shard, 0700);
}

ScopedTest(cache, a_full_disk_leaves_nothing_behind) {
    const char *folder = use_new_cache(scope);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5, RLIM_INFINITY}), 0);
    cache_put(key_of("a", "b"), "blob", 4);
    cr_expect_null(cache_get(scope, key_of("a", "b")).data);
    cr_expect_eq(files_under(scope, folder).count, 0);
}

ScopedTest(cache, what_was_used_longest_ago_goes_first) {
    const char *folder = use_new_cache(scope);
    CacheKey used = {.low = 1}, stale = {.low = 2}, latest = {.low = 3}; // all in one shard
    cache_put(used, "used", 4);
    cache_put(stale, "stale", 5);
    Paths entries = files_under(scope, folder);
    for (int i = 0; i < entries.count; i++)
        utimensat(AT_FDCWD, entries.items[i], (struct timespec[]){{1}, {1}}, 0);

    const char *huge = scope_printf(scope, "%s/left by a killed writer", folder_of(scope, entries.items[0]));
    file_write(scope, huge, "", 0);
    cr_assert_eq(truncate(huge, CACHE_MAX_BYTES), 0);
    utimensat(AT_FDCWD, huge, (struct timespec[]){{2}, {2}}, 0);

    cr_assert(holds(scope, used, "used"));
    cache_put(latest, "latest", 6);
    cr_expect(holds(scope, used, "used") && holds(scope, latest, "latest"));
    cr_expect_eq(files_under(scope, folder).count, 2);
}

static void put_and_get_repeatedly(Scope *scope, void *misses) {
    for (int i = 0; i < 100; i++) {
        const char *text = scope_printf(scope, "%0*d", 5000, i % 5);
        cache_put(key_of(text, ""), text, strlen(text));
        *(int *)misses += !holds(scope, key_of(text, ""), text);
    }
}

static void *racer(void *misses) {
    run_scoped(put_and_get_repeatedly, misses);
    return NULL;
}

ScopedTest(cache, racing_writers_never_expose_half_an_entry) {
    const char *folder = use_new_cache(scope);
    pthread_t threads[8];
    int misses[COUNT_OF(threads)] = {0};
    for (int i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, racer, &misses[i]), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        cr_expect_eq(misses[i], 0);
    }
    cr_expect_eq(files_under(scope, folder).count, 5);
}

ScopedTest(cache, a_killed_writer_leaves_the_whole_entry_or_none) {
    enum { BYTES = 8 << 20 };
    const char *folder = use_new_cache(scope);
    char *blob = memset(NEW(scope, char, BYTES + 1), 'x', BYTES);
    for (int round = 0; round < 5; round++) {
        pid_t writer = fork();
        if (writer == 0)
            for (;;)
                cache_put(key_of("a", "b"), blob, BYTES);
        while (!cache_list(scope).count) // until it is writing
            usleep(100);
        usleep(2000 * round);
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        cr_expect(!cache_get(scope, key_of("a", "b")).data || holds(scope, key_of("a", "b"), blob));
        cache_put(key_of("a", "b"), blob, BYTES);
        cr_expect(holds(scope, key_of("a", "b"), blob));
        cache_remove(scope, cache_list(scope));
        cr_expect_eq(files_under(scope, folder).count, 0);
    }
}

ScopedTest(cache, other_kernel_files_give_another_key) {
    CacheKey ours = {0}, theirs = {0};
    cache_key_add_files(&ours, (EmbeddedFile[]){{"a.cuh", "x + y", 5}, {0}});
    cache_key_add_files(&theirs, (EmbeddedFile[]){{"a.cuh", "x - y", 5}, {0}});
    use_new_cache(scope);
    cache_put(ours, "blob", 4);
    cr_expect_null(cache_get(scope, theirs).data);
}

ScopedTest(cache, a_link_in_place_of_a_shard_is_not_followed) {
    const char *folder = use_new_cache(scope), *elsewhere = scope_printf(scope, "%s/moved", folder);
    cache_put(key_of("a", "b"), "blob", 4);
    const char *shard = folder_of(scope, files_under(scope, folder).items[0]);
    cr_assert(rename(shard, elsewhere) == 0 && symlink(elsewhere, shard) == 0);
    cr_expect_null(cache_get(scope, key_of("a", "b")).data);
    cr_expect_eq(cache_list(scope).count, 0);
}
