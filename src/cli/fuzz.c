#include "fuzz/fuzz.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "ir/convolution.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_COUNT = 100 };

typedef struct Campaign {
    Scope *scope;
    const Settings *settings;
    Report *report;
    const char *device;
    json_t *failures;
} Campaign;

static const char *original_command(const Campaign *campaign, int64_t number) {
    const Settings *settings = campaign->settings;
    int arch = settings->options.arch;
    Text kinds = {campaign->scope};
    for (int kind = EVT_CONV_FPROP; kind <= EVT_CONV_WGRAD; kind++)
        if (settings->conv.kinds >> kind & 1)
            text_printf(&kinds, "%s%s", kinds.length ? "," : " --conv ", conv_kind_names[kind]);
    return scope_printf(
        campaign->scope, "%s fuzz --seed %" PRIu64 " --first %" PRId64 " --count 1 --device %s%s%s%s%s%s%s",
        settings->executable, settings->seed, number, campaign->device, text_string(&kinds),
        settings->ragged ? " --ragged" : "", settings->quantised ? " --quantised" : "", arch ? " --arch " : "",
        arch ? target_arch_name(campaign->scope, arch) : "", settings->nvrtc ? " --nvrtc" : "");
}

static void report_failure(void *context, const FuzzFailure *failure) {
    const Campaign *campaign = context;
    Report *report = campaign->report;
    const char *verdict = verdict_names[failure->outcome.verdict], *message = failure->outcome.message;
    const char *original = original_command(campaign, failure->number);
    const char *shrunk = scope_printf(campaign->scope, "%s check %s --device %s", campaign->settings->executable,
                                      case_check_options(campaign->scope, &failure->shrunk), campaign->device);
    report_printf(report, "case %" PRId64 ": %s\n%s%s", failure->number, verdict, message,
                  *message && message[strlen(message) - 1] != '\n' ? "\n" : "");
    report_printf(report, "%s:\n  %s\nAs it was found:\n  %s\n\n", failure->is_minimal ? "Shrunk" : "Shrunk in part",
                  shrunk, original);
    fflush(stdout);
    json_array_append_new(campaign->failures,
                          json_pack("{sI ss so ss so so sb}", "case", (json_int_t)failure->number, "kind", verdict,
                                    "message", report_string(report, message), "program",
                                    case_program(campaign->scope, &failure->shrunk), "command",
                                    report_string(report, shrunk), "original_command", report_string(report, original),
                                    "minimal", failure->is_minimal));
}

static void report_summary(const Campaign *campaign, const FuzzRequest *request, const FuzzResult *result) {
    Report *report = campaign->report;
    json_t *covered = json_object();
    report_printf(report, "%" PRId64 " of %" PRId64 " cases passed in %.0f s\n", result->passed, result->checked,
                  result->seconds);
    for (int feature = 0; feature < FEATURE_COUNT; feature++) {
        json_object_set_new(covered, feature_table[feature].key, json_integer(result->features[feature]));
        report_printf(report, "%8" PRId64 " %s\n", result->features[feature], feature_table[feature].description);
    }
    if (result->checked < request->count)
        report_note(report, "stopped after %" PRId64 " of %" PRId64 " cases, %s", result->checked, request->count,
                    result->failures.count >= MOST_FAILURES ? "since so many failed" : "at the time limit");
    report_printf(report, "%s on %s\n", result->failures.count ? "FAILED" : "ok", campaign->device);
    report_set(report, "checked", json_integer(result->checked));
    report_set(report, "passed", json_integer(result->passed));
    report_set(report, "seconds", json_real(result->seconds));
    report_set(report, "covered", covered);
}

static bool perform_fuzz(Scope *scope, const Settings *settings, Report *report) {
    if (settings->program_path)
        fail(scope, EVT_ERROR_ARGUMENT, "unexpected '%s': fuzz writes its own programs", settings->program_path);
    if (settings->first > INT64_MAX / 2)
        fail(scope, EVT_ERROR_ARGUMENT, "--first takes a whole number below 2^62");
    if (settings->ragged && settings->conv.kinds)
        fail(scope, EVT_ERROR_ARGUMENT, "a convolution has no offsets: give --ragged or --conv, not both");
    if (settings->quantised && settings->conv.kinds)
        fail(scope, EVT_ERROR_ARGUMENT, "a convolution has no scales: give --quantised or --conv, not both");
    int gpu_arch = choose_gpu_for_children(scope, settings, report);
    Campaign campaign = {scope, settings, report, gpu_arch ? "cuda" : "sim", json_array()};
    report_set(report, "device", json_string(campaign.device));
    report_set(report, "failures", json_incref(campaign.failures));
    FuzzRequest request = {.domain = {settings->seed, settings->options.arch, gpu_arch, settings->conv.kinds,
                                      settings->ragged, settings->quantised},
                           .first = (int64_t)settings->first,
                           .count = settings->count ? settings->count : DEFAULT_COUNT,
                           .jobs = settings->jobs,
                           .also_nvrtc = settings->nvrtc,
                           .time_limit = settings->time_limit,
                           .case_timeout = settings->case_timeout,
                           .shrink_time = settings->shrink_time,
                           .on_failure = report_failure,
                           .context = &campaign};
    FuzzResult result = fuzz_run(scope, &request);
    report_summary(&campaign, &request, &result);
    return result.failures.count == 0;
}

const Command fuzz_command = {
    .name = "fuzz",
    .bit = FUZZ,
    .summary = "check random programs on random problems",
    .description =
        "Each case is a program, a problem, a placement of every tensor and a configuration. One that fails is\n"
        "shrunk, and printed as a check command. Without --arch, the cases are spread over architectures.\n",
    .examples = "  evtc fuzz --seed 1 --count 2000 --time-limit 240\n"
                "  evtc fuzz --seed 1 --first 317 --count 1\n"
                "  evtc fuzz --device sim --arch sm_80 --nvrtc\n",
    .perform = perform_fuzz,
};
