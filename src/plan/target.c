#include "plan/target.h"

Target target_for_arch(Scope *scope, int arch) {
    static const Target targets[] = {
        {75, 40, 64 * 1024},   {80, 108, 163 * 1024}, {86, 84, 99 * 1024},    {87, 16, 163 * 1024},
        {89, 128, 99 * 1024},  {90, 132, 227 * 1024}, {100, 148, 227 * 1024}, {103, 148, 227 * 1024},
        {110, 20, 227 * 1024}, {120, 170, 99 * 1024}, {121, 48, 99 * 1024},
    };
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (targets[i].arch == arch)
            return targets[i];
    fail(scope, EVT_ERROR_ARGUMENT,
         "sm_%d is not supported: use sm_75, sm_80, sm_86, sm_87, sm_89, sm_90a, sm_100, sm_103, sm_110, sm_120 or "
         "sm_121",
         arch);
}

const char *target_arch_name(Scope *scope, int arch) {
    return scope_printf(scope, "sm_%d%s", arch, arch == ARCH_HOPPER ? "a" : "");
}
