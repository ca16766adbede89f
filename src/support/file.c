#include "support/file.h"

#include "support/leftovers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 64 * 1024, MAX_LINKS = 40 };

struct StagedFile {
    Scope *scope;
    const char *path;        // as the user wrote it
    const char *destination; // with links resolved; NULL for a stream, which cannot be replaced
    const char *temporary;   // until it is renamed
    int descriptor;
    Text pending; // of a stream
};

static _Noreturn void fail_to(Scope *scope, const char *verb, const char *path, int cause) {
    fail(scope, EVT_ERROR_ARGUMENT, "cannot %s '%s': %s", verb, path, strerror(cause));
}

static bool is_standard_stream(const char *path) { return strcmp(path, "-") == 0; }

static void close_descriptor(void *descriptor) { close(*(int *)descriptor); }

static _Noreturn void fail_too_large(Scope *scope, const char *path, size_t limit) {
    fail(scope, EVT_ERROR_ARGUMENT, "cannot read '%s': it is larger than the limit of %zu bytes", path, limit);
}

static Bytes read_all(Scope *scope, int descriptor, const char *path, size_t limit) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        fail_to(scope, "read", path, errno);
    size_t expected = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (expected > limit)
        fail_too_large(scope, path, limit);

    size_t capacity = expected ? expected + 1 : FIRST_READ_BYTES;
    Bytes bytes = {scope_allocate(scope, capacity, 1), 0};
    for (;;) {
        ssize_t count = read(descriptor, bytes.data + bytes.size, capacity - bytes.size);
        if (count == 0)
            return bytes;
        if (count < 0 && errno != EINTR)
            fail_to(scope, "read", path, errno);
        bytes.size += count > 0 ? (size_t)count : 0;
        if (bytes.size > limit)
            fail_too_large(scope, path, limit);
        if (bytes.size == capacity) {
            capacity *= 2;
            bytes.data = memcpy(scope_allocate(scope, capacity, 1), bytes.data, bytes.size);
        }
    }
}

static int open_to_read(Scope *scope, const char *path) {
    if (is_standard_stream(path))
        return STDIN_FILENO;
    int *descriptor = NEW(scope, int, 1);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (*descriptor < 0)
        fail_to(scope, "read", path, errno);
    scope_defer(scope, close_descriptor, descriptor);
    return *descriptor;
}

Bytes file_read(Scope *scope, const char *path, size_t limit) {
    Scope *reading = scope_child(scope);
    Bytes bytes = read_all(scope, open_to_read(reading, path), path, limit);
    scope_destroy(reading);
    return bytes;
}

OpenFile file_open(Scope *scope, const char *path) {
    int descriptor = open_to_read(scope, path);
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && lseek(descriptor, 0, SEEK_CUR) == 0)
        return (OpenFile){path, (uint64_t)status.st_size, .descriptor = descriptor};
    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    Bytes bytes = read_all(scope, descriptor, path, installed / 4); // a buffer that doubles leaves as much behind
    return (OpenFile){path, bytes.size, bytes.data};
}

Bytes file_read_part(Scope *scope, const OpenFile *file, uint64_t offset, uint64_t size) {
    offset = offset < file->size ? offset : file->size;
    size = size < file->size - offset ? size : file->size - offset;
    Bytes part = {scope_allocate(scope, size + 1, 1), size};
    if (file->contents) {
        memcpy(part.data, file->contents + offset, size);
        return part;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file->descriptor, part.data + done, size - done, (off_t)(offset + done));
        if (count == 0)
            fail(scope, EVT_ERROR_ARGUMENT, "cannot read '%s': it has shrunk since it was opened", file->path);
        if (count < 0 && errno != EINTR)
            fail_to(scope, "read", file->path, errno);
        done += count > 0 ? (size_t)count : 0;
    }
    return part;
}

/* Up to and including the last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* The absolute path at the end of any links, where no file need exist yet. */
static const char *resolve(Scope *scope, const char *path) {
    const char *last = path;
    char buffer[PATH_MAX];
    for (int links = 0; links < MAX_LINKS; links++) {
        int length = (int)readlink(last, buffer, sizeof buffer);
        if (length <= 0)
            break;
        last = scope_printf(scope, "%.*s%.*s", buffer[0] == '/' ? 0 : folder_length(last), last, length, buffer);
    }
    const char *name = last + folder_length(last);
    if (!*name)
        fail_to(scope, "write", path, ENOENT);
    if (!realpath(scope_printf(scope, "%.*s.", folder_length(last), last), buffer))
        fail_to(scope, "write", path, errno);
    return scope_printf(scope, "%s/%s", buffer, name);
}

static void discard(void *staged) {
    const StagedFile *file = staged;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary)
        unlink(file->temporary);
}

static void create_temporary(StagedFile *file, const struct stat *replaced) {
    uint64_t tag;
    if (getrandom(&tag, sizeof tag, 0) < 0)
        fail_to(file->scope, "write", file->path, errno);
    const char *temporary =
        scope_printf(file->scope, "%.*s.evtc-%016" PRIx64, folder_length(file->destination), file->destination, tag);
    leftover_add(file->scope, temporary);
    file->descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaced ? 0600 : 0666);
    if (file->descriptor < 0)
        fail_to(file->scope, "write", file->path, errno);
    file->temporary = temporary;
    if (replaced)
        fchmod(file->descriptor, replaced->st_mode & 0777);
}

/* Replacing the file behind /dev/stdout would lose what the shell has appended to it, and will append. */
static int standard_descriptor_of(const struct stat *file) {
    struct stat stream;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fstat(descriptor, &stream) == 0 && stream.st_dev == file->st_dev && stream.st_ino == file->st_ino)
            return descriptor;
    return -1;
}

static void share_descriptor(StagedFile *file, int descriptor) {
    file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (file->descriptor < 0)
        fail_to(file->scope, "write", file->path, errno);
}

static void prepare(StagedFile *file) {
    struct stat status;
    if (is_standard_stream(file->path)) {
        share_descriptor(file, STDOUT_FILENO);
    } else if (stat(file->path, &status) != 0) {
        if (errno != ENOENT)
            fail_to(file->scope, "write", file->path, errno);
        file->destination = resolve(file->scope, file->path);
        create_temporary(file, NULL);
    } else if (standard_descriptor_of(&status) >= 0) {
        share_descriptor(file, standard_descriptor_of(&status));
    } else if (S_ISDIR(status.st_mode)) {
        fail_to(file->scope, "write", file->path, EISDIR);
    } else if (eaccess(file->path, W_OK) != 0) {
        fail_to(file->scope, "write", file->path, errno);
    } else if (S_ISREG(status.st_mode)) {
        file->destination = resolve(file->scope, file->path);
        create_temporary(file, &status);
    }
}

StagedFile *files_stage(StagedFiles *files, const char *path) {
    Scope *scope = files->scope;
    StagedFile *file = NEW(scope, StagedFile, 1);
    *file = (StagedFile){.scope = scope, .path = scope_printf(scope, "%s", path), .descriptor = -1, .pending = {scope}};
    scope_defer(scope, discard, file);
    prepare(file);
    for (int i = 0; i < files->list.count; i++) {
        const StagedFile *other = files->list.items[i];
        if (file->destination && other->destination && strcmp(file->destination, other->destination) == 0)
            fail(scope, EVT_ERROR_ARGUMENT, "cannot write both '%s' and '%s': they are one file", other->path, path);
    }
    PUSH(scope, files->list, file);
    return file;
}

static void write_all(const StagedFile *file, const char *data, size_t size) {
    for (size_t written = 0; written < size;) {
        ssize_t count = write(file->descriptor, data + written, size - written);
        if (count < 0 && errno != EINTR)
            fail_to(file->scope, "write", file->path, errno);
        written += count > 0 ? (size_t)count : 0;
    }
}

void file_append(StagedFile *file, const void *data, size_t size) {
    if (file->destination)
        write_all(file, data, size);
    else
        text_append_bytes(&file->pending, data, size);
}

/* A network file system may report a full disk only now. */
static void finish_writing(StagedFile *file) {
    int result = close(file->descriptor);
    file->descriptor = -1;
    if (result != 0)
        fail_to(file->scope, "write", file->path, errno);
}

static void send_to_stream(StagedFile *file) {
    if (file->descriptor < 0)
        file->descriptor = open(file->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (file->descriptor < 0)
        fail_to(file->scope, "write", file->path, errno);
    write_all(file, file->pending.bytes, file->pending.length);
    finish_writing(file);
}

/* Signals wait, so that none comes between two files. */
static void put_in_place(const StagedFiles *files) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    StagedFile **file = files->list.items, **end = file + files->list.count;
    for (; file < end && (!(*file)->destination || rename((*file)->temporary, (*file)->destination) == 0); file++)
        (*file)->temporary = NULL;
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (file < end)
        fail_to(files->scope, "write", (*file)->path, cause);
}

void files_commit(StagedFiles *files) {
    StagedFile **list = files->list.items;
    for (int i = 0; i < files->list.count; i++)
        if (list[i]->destination)
            finish_writing(list[i]);
    for (int i = 0; i < files->list.count; i++)
        if (!list[i]->destination)
            send_to_stream(list[i]);
    put_in_place(files);
    files->list.count = 0;
}

void file_write(Scope *scope, const char *path, const void *data, size_t size) {
    StagedFiles files = {scope_child(scope)};
    file_append(files_stage(&files, path), data, size);
    files_commit(&files);
    scope_destroy(files.scope);
}

bool file_would_replace(const char *path, const char *source) {
    struct stat written, read;
    return !is_standard_stream(path) && stat(path, &written) == 0 && S_ISREG(written.st_mode) &&
           (is_standard_stream(source) ? fstat(STDIN_FILENO, &read) : stat(source, &read)) == 0 &&
           written.st_dev == read.st_dev && written.st_ino == read.st_ino;
}

void folders_create_above(Scope *scope, const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scope_printf(scope, "%.*s", (int)(slash - path), path), 0700);
}

void file_require_writable(Scope *scope, const char *path) {
    StagedFiles files = {scope_child(scope)};
    files_stage(&files, path);
    scope_destroy(files.scope);
}
