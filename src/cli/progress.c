#include "cli/progress.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 30 };

static const char erase_rest_of_line[] = "\033[K";

void progress_show(const char *activity, int done, int total, int failed) {
    if (!isatty(STDERR_FILENO) || total == 0)
        return;
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '#', (size_t)((int64_t)BAR_WIDTH * done / total));
    fprintf(stderr, "\r%s [%-*s] %d/%d, %d failed%s", activity, BAR_WIDTH, bar, done, total, failed,
            erase_rest_of_line);
}

void progress_clear(void) {
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%s", erase_rest_of_line);
}
