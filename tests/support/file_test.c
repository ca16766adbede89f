#include "harness/failure.h"
#include "harness/folder.h"
#include "harness/scoped.h"
#include "support/file.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void enter_new_folder(Scope *scope) { cr_assert_eq(chdir(temporary_folder(scope)), 0); }
static void put(Scope *scope, const char *path, const char *text) { file_write(scope, path, text, strlen(text)); }
static const char *get(Scope *scope, const char *path) { return file_read(scope, path, 1000).data; }
static void read_four_bytes(Scope *scope, void *path) { file_read(scope, path, 4); }
static void check_writable(Scope *scope, void *path) { file_require_writable(scope, path); }

static mode_t mode_of(const char *path) {
    struct stat status;
    cr_assert_eq(lstat(path, &status), 0, "%s", path);
    return status.st_mode;
}

static void write_kept_and(Scope *scope, void *second_path) {
    StagedFiles files = {scope};
    file_append(files_stage(&files, "kept"), "new", 3);
    file_append(files_stage(&files, second_path), "longer text", 11);
    files_commit(&files);
}

ScopedTest(file, reads_back_every_byte_up_to_the_limit) {
    enter_new_folder(scope);
    for (size_t size = 0; size <= 4; size++) {
        file_write(scope, "file", "a\0\r\n", size);
        Bytes bytes = file_read(scope, "file", 4);
        cr_assert_eq(bytes.size, size);
        cr_expect_eq(memcmp(bytes.data, "a\0\r\n", size), 0);
        cr_expect_eq(bytes.data[size], 0);
    }
}

ScopedTest(file, reads_a_long_pipe_from_standard_input) {
    enum { SIZE = 200000 };
    char *sent = NEW(scope, char, SIZE);
    for (int i = 0; i < SIZE; i++)
        sent[i] = (char)(i % 127);
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    cr_assert_geq(fcntl(ends[1], F_SETPIPE_SZ, SIZE), SIZE);
    cr_assert_eq(write(ends[1], sent, SIZE), SIZE);
    close(ends[1]);
    dup2(ends[0], STDIN_FILENO);
    Bytes bytes = file_read(scope, "-", SIZE);
    cr_assert_eq(bytes.size, SIZE);
    cr_expect_eq(memcmp(bytes.data, sent, SIZE), 0);
}

ScopedTest(file, a_failed_read_names_path_and_cause) {
    enter_new_folder(scope);
    put(scope, "five", "12345");
    static const char *const cases[][2] = {
        {"missing", "cannot read 'missing': No such file"},
        {".", "Is a directory"},
        {"five", "larger than the limit of 4 bytes"},
        {"/dev/zero", "larger than the limit of 4 bytes"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++)
        expect_failure(read_four_bytes, cases[row][0], EVT_ERROR_ARGUMENT, cases[row][1]);
}

ScopedTest(file, one_bad_output_leaves_the_others_as_they_were) {
    give_up_root();
    enter_new_folder(scope);
    put(scope, "kept", "old");
    put(scope, "locked", "old");
    cr_assert_eq(chmod("locked", 0444) | mkdir("closed", 0555) | symlink("loop", "loop") | symlink("kept", "alias"), 0);
    static const char *const cases[][2] = {
        {"missing/file", "cannot write 'missing/file': No such file"},
        {"missing/", "No such file"},
        {"", "No such file"},
        {".", "Is a directory"},
        {"kept/file", "Not a directory"},
        {"locked", "Permission denied"},
        {"closed/file", "Permission denied"},
        {"loop", "Too many levels"},
        {"./kept", "they are one file"},
        {"alias", "they are one file"},
        {"/dev/full", "No space left"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        expect_failure(write_kept_and, cases[row][0], EVT_ERROR_ARGUMENT, cases[row][1]);
        cr_expect_str_eq(get(scope, "kept"), "old", "%s", cases[row][0]);
        cr_expect_eq(files_under(scope, ".").count, 2, "%s left a file behind", cases[row][0]);
    }
}

ScopedTest(file, a_write_that_stops_halfway_changes_nothing) {
    enter_new_folder(scope);
    put(scope, "kept", "old");
    signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5, RLIM_INFINITY}), 0);
    expect_failure(write_kept_and, "second", EVT_ERROR_ARGUMENT, "cannot write 'second': File too large");
    cr_expect_str_eq(get(scope, "kept"), "old");
    cr_expect_eq(files_under(scope, ".").count, 1);
}

ScopedTest(file, committed_files_appear_together) {
    enter_new_folder(scope);
    write_kept_and(scope, "second");
    cr_expect_str_eq(get(scope, "kept"), "new");
    cr_expect_str_eq(get(scope, "second"), "longer text");
    cr_expect_eq(files_under(scope, ".").count, 2);
}

ScopedTest(file, checking_a_path_creates_nothing) {
    enter_new_folder(scope);
    file_require_writable(scope, "file");
    cr_expect_eq(files_under(scope, ".").count, 0);
    expect_failure(check_writable, "missing/file", EVT_ERROR_ARGUMENT, "No such file");
}

ScopedTest(file, permissions_come_from_the_old_file_or_the_umask) {
    enter_new_folder(scope);
    umask(027);
    put(scope, "file", "old");
    cr_expect_eq(mode_of("file") & 0777, 0640);
    chmod("file", 0606);
    put(scope, "file", "new");
    cr_expect_eq(mode_of("file") & 0777, 0606);
}

ScopedTest(file, links_stay_links_even_if_they_dangle) {
    enter_new_folder(scope);
    cr_assert_eq(mkdir("inner", 0700), 0);
    cr_assert_eq(symlink("inner/second", "first") | symlink("target", "inner/second"), 0);
    static const char *const texts[] = {"created", "replaced"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        put(scope, "first", texts[i]);
        cr_expect(S_ISLNK(mode_of("first")) && S_ISLNK(mode_of("inner/second")));
        cr_expect_str_eq(get(scope, "inner/target"), texts[i]);
    }
}

ScopedTest(file, redirected_standard_output_is_appended_to) {
    enter_new_folder(scope);
    put(scope, "log", "1");
    dup2(open("log", O_WRONLY | O_APPEND), STDOUT_FILENO);
    put(scope, "/dev/stdout", "2");
    put(scope, "-", "3");
    cr_expect_str_eq(get(scope, "log"), "123");
}

ScopedTest(file, a_named_pipe_is_written_into) {
    enter_new_folder(scope);
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    file_require_writable(scope, "pipe"); // must not wait for a reader
    int reader = open("pipe", O_RDONLY | O_NONBLOCK);
    put(scope, "pipe", "text");
    char received[8] = "";
    cr_expect_eq(read(reader, received, sizeof received), 4);
    cr_expect_str_eq(received, "text");
    cr_expect(S_ISFIFO(mode_of("pipe")));
}
