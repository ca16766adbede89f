/* A bar on standard error, drawn only if that is a terminal. */
#pragma once

void progress_show(const char *activity, int done, int total, int failed);

/* Leaves the line empty, for other output. */
void progress_clear(void);
