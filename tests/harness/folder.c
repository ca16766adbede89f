#include "harness/folder.h"

#include <criterion/criterion.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static FTS *walk(const char *folder) {
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    cr_assert_not_null(tree, "%s", folder);
    return tree;
}

static void remove_folder(void *folder) {
    FTS *tree = walk(folder);
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_path);
    fts_close(tree);
}

const char *temporary_folder(Scope *scope) {
    char *folder = scope_printf(scope, "%s/evtc-test-XXXXXX", P_tmpdir);
    cr_assert_not_null(mkdtemp(folder));
    scope_defer(scope, remove_folder, folder);
    return folder;
}

Paths files_under(Scope *scope, const char *folder) {
    Paths paths = {0};
    FTS *tree = walk(folder);
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info == FTS_F)
            PUSH(scope, paths, scope_printf(scope, "%s", entry->fts_path));
    fts_close(tree);
    return paths;
}

/* LeakSanitizer cannot inspect a process that has changed user. */
static void regain_first_user(void) {
    if (seteuid(getuid()) != 0)
        abort();
}

void give_up_root(void) {
    enum { NOBODY = 65534 };
    if (geteuid() == 0 && seteuid(NOBODY) != 0)
        cr_skip_test("permissions do not bind root, and there is no other user to become");
    atexit(regain_first_user);
}
