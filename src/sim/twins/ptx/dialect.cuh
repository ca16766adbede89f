// CUDA's keywords for a host compiler. Each file here is the twin of its namesake in kernels/ptx/, which says what the
// wrappers do. Twins include no standard header and leave the work to the machine, which keeps compiles short.
#pragma once

#include "machine_calls.h"

#define DEVICE inline
#define DEVICE_OUTLINED static __attribute__((noinline))
#define UNROLL
#define NO_UNROLL

#define SIM_EXPORT __attribute__((visibility("default")))

extern "C" {
SIM_EXPORT const SimCalls *sim_calls;
}

// A twin's last parameter, which lets a fault name the kernel's line.
#define SIM_SITE SimSite site = sim_site()
constexpr SimSite sim_site(const char *file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

#define KERNEL(name, Parameters, threads, resident_blocks)                                                             \
    static void name##_body(const Parameters &p);                                                                      \
    static void name##_entry(const void *p) { name##_body(*static_cast<const Parameters *>(p)); }                      \
    extern "C" SIM_EXPORT const SimEntry name = {name##_entry, threads, resident_blocks, sizeof(Parameters)};          \
    static void name##_body(const Parameters &p)

#define ASSERT_MEMBER(Struct, member, offset, bytes)                                                                   \
    static_assert(__builtin_offsetof(Struct, member) == offset &&                                                      \
                  sizeof(static_cast<Struct *>(nullptr)->member) == bytes)
