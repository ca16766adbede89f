#include "runtime/cache.h"
#include "cli/command.h"

#include <inttypes.h>
#include <strings.h>
#include <time.h>

static void list_entries(CacheFiles files, Report *report) {
    json_t *entries = json_array();
    for (const CacheFile *file = files.items; file < files.items + files.count; file++) {
        char used[sizeof "2000-01-01T00:00:00Z"] = "";
        strftime(used, sizeof used, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){(time_t)file->used}, &(struct tm){0}));
        report_printf(report, "%s %10" PRId64 "  %s\n", used, file->bytes, file->path);
        json_array_append_new(entries, json_pack("{s:o, s:I, s:s}", "path", report_string(report, file->path), "bytes",
                                                 (json_int_t)file->bytes, "used", used));
    }
    report_set(report, "entries", entries);
    report_set(report, "limit_bytes", json_integer(CACHE_MAX_BYTES));
}

static bool perform_cache(Scope *scope, const Settings *settings, Report *report) {
    const char *action = settings->program_path ? settings->program_path : "";
    bool clears = strcasecmp(action, "clear") == 0;
    if (!clears && strcasecmp(action, "list") != 0)
        fail(scope, EVT_ERROR_ARGUMENT, "write 'evtc cache list' or 'evtc cache clear'");
    CacheFiles files = cache_list(scope);
    int64_t bytes = 0;
    for (int i = 0; i < files.count; i++)
        bytes += files.items[i].bytes;
    if (clears)
        cache_remove(scope, files);
    else
        list_entries(files, report);
    report_printf(report, "%s%d %s, %" PRId64 " bytes, in %s\n", clears ? "removed " : "", files.count,
                  files.count == 1 ? "entry" : "entries", bytes, cache_folder(scope));
    report_set(report, "folder", report_string(report, cache_folder(scope)));
    report_set(report, "count", json_integer(files.count));
    report_set(report, "bytes", json_integer(bytes));
    return true;
}

const Command cache_command = {
    .name = "cache",
    .bit = CACHE,
    .summary = "list or clear the cache of compiled kernels",
    .description =
        "The cache is $EVTC_CACHE_DIR, else evtc under the XDG cache folder. Only your own entries are listed\n"
        "or removed, and clearing is safe while other processes use them.\n",
    .examples = "  evtc cache list --json\n  evtc cache clear\n",
    .perform = perform_cache,
};
