#include "cli/signals.h"

#include "support/leftovers.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The main thread writes the files, so it must be the one that stops. glibc wraps these calls only from 2.30. */
static void end_cleanly(int number) {
    if (syscall(SYS_gettid) != getpid()) {
        syscall(SYS_tgkill, getpid(), getpid(), number);
        return;
    }
    leftovers_remove();
    signal(number, SIG_DFL);
    raise(number);
}

void signals_clean_up(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ};
    struct sigaction action = {.sa_handler = end_cleanly, .sa_flags = SA_RESTART}, before;
    leftovers_watch();
    sigfillset(&action.sa_mask);
    for (int i = 0; i < COUNT_OF(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}
