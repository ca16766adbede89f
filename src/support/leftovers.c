#include "support/leftovers.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct Leftover {
    const char *path;
    _Atomic(struct Leftover *) next;
} Leftover;

static _Thread_local _Atomic(Leftover *) leftovers;
static _Thread_local bool is_watched;

void leftovers_watch(void) { is_watched = true; }

static void forget(void *leftover) {
    _Atomic(Leftover *) *link = &leftovers;
    while (*link != leftover)
        link = &(*link)->next;
    *link = (*link)->next;
}

void leftover_add(Scope *scope, const char *path) {
    if (!is_watched)
        return;
    Leftover *leftover = NEW(scope, Leftover, 1);
    leftover->path = path;
    leftover->next = leftovers;
    leftovers = leftover;
    scope_defer(scope, forget, leftover);
}

/* With system calls alone, since the handler may have interrupted malloc. */
static void remove_from(int parent, const char *name) {
    int folder = unlinkat(parent, name, 0) ? openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW) : -1;
    if (folder < 0)
        return;
    _Alignas(struct dirent64) char entries[2048];
    for (ssize_t size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
        for (const struct dirent64 *entry = (void *)entries; (const char *)entry < entries + size;
             entry = (const void *)((const char *)entry + entry->d_reclen))
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                remove_from(folder, entry->d_name);
    close(folder);
    unlinkat(parent, name, AT_REMOVEDIR);
}

void path_remove(const char *path) { remove_from(AT_FDCWD, path); }

void leftovers_remove(void) {
    for (const Leftover *leftover = leftovers; leftover; leftover = leftover->next)
        path_remove(leftover->path);
}
