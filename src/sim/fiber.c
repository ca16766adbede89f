#include "sim/fiber.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOT_BYTES = 512 * 1024, CACHE_LINE = 64, STAGGERS = 61 };

/* Pushes the registers that a call preserves, swaps stacks, pops them and returns. */
void sim_fiber_jump(void **save, void *load);

#define JUMP(instructions)                                                                                             \
    __asm__(".pushsection .text\n.p2align 4\n.globl sim_fiber_jump\n.hidden sim_fiber_jump\n"                          \
            ".type sim_fiber_jump, %function\nsim_fiber_jump:\n" instructions                                          \
            ".size sim_fiber_jump, . - sim_fiber_jump\n.popsection\n")

#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
JUMP("push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
     "mov %rsp, (%rdi)\n mov %rsi, %rsp\n"
     "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n ret\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 1 };
JUMP("stp x29, x30, [sp, #-160]!\n stp x19, x20, [sp, #16]\n stp x21, x22, [sp, #32]\n stp x23, x24, [sp, #48]\n"
     "stp x25, x26, [sp, #64]\n stp x27, x28, [sp, #80]\n stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n"
     "stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
     "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
     "ldp x19, x20, [sp, #16]\n ldp x21, x22, [sp, #32]\n ldp x23, x24, [sp, #48]\n ldp x25, x26, [sp, #64]\n"
     "ldp x27, x28, [sp, #80]\n ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n"
     "ldp d14, d15, [sp, #144]\n ldp x29, x30, [sp], #160\n ret\n");
#else
#error "the simulator's fibers need x86-64 or aarch64"
#endif

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* AddressSanitizer must be told which stack is in use. It answers with the one just left, which is how the host's own
 * comes to be known. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>

static _Thread_local Fiber *just_left;

static void announce_switch(void **shadow_frames, Fiber *from, const Fiber *to) {
    just_left = from;
    __sanitizer_start_switch_fiber(shadow_frames, to->stack, to->stack_bytes);
}

static void confirm_switch(void *shadow_frames) {
    __sanitizer_finish_switch_fiber(shadow_frames, &just_left->stack, &just_left->stack_bytes);
}
#else
#define ASAN_UNPOISON_MEMORY_REGION(bytes, size) ((void)0)
#define announce_switch(shadow_frames, from, to) ((void)0)
#define confirm_switch(shadow_frames) ((void)(shadow_frames))
#endif

typedef struct Stacks {
    char *bytes;
    size_t size;
} Stacks;

static void unmap_stacks(void *resource) {
    Stacks *stacks = resource;
    ASAN_UNPOISON_MEMORY_REGION(stacks->bytes, stacks->size); // a fault abandons live frames
    munmap(stacks->bytes, stacks->size);
}

Fiber *fibers_create(Scope *scope, int count) {
    Fiber *fibers = NEW(scope, Fiber, count);
    Stacks *stacks = NEW(scope, Stacks, 1);
    stacks->size = (size_t)count * SLOT_BYTES;
    stacks->bytes = mmap(NULL, stacks->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stacks->bytes == MAP_FAILED)
        fail(scope, EVT_ERROR_MEMORY, "out of memory: could not map stacks for %d simulated threads", count);
    scope_defer(scope, unmap_stacks, stacks);
    size_t guard = (size_t)sysconf(_SC_PAGESIZE);
    for (int i = 0; i < count; i++) {
        char *stack = stacks->bytes + (size_t)i * SLOT_BYTES + guard;
        if (mprotect(stack, SLOT_BYTES - guard, PROT_READ | PROT_WRITE))
            fail(scope, EVT_ERROR_MEMORY, "out of memory: could not map stacks for %d simulated threads", count);
        size_t stagger = (size_t)(i * 7 % STAGGERS) * CACHE_LINE; // or every stack's top would share one cache set
        fibers[i] = (Fiber){.stack = stack, .stack_bytes = SLOT_BYTES - guard - stagger};
    }
    return fibers;
}

void fiber_prepare(Fiber *fiber, void (*start)(void)) {
    void **frame = (void **)((char *)fiber->stack + fiber->stack_bytes) - FRAME_WORDS;
    memset(frame, 0, FRAME_WORDS * sizeof *frame);
    memcpy(&frame[RETURN_WORD], &start, sizeof start);
    fiber->stack_pointer = frame;
}

void fiber_enter(void) { confirm_switch(NULL); }

void fiber_switch(Fiber *from, const Fiber *to) {
    void *shadow_frames = NULL;
    announce_switch(&shadow_frames, from, to);
    sim_fiber_jump(&from->stack_pointer, to->stack_pointer);
    confirm_switch(shadow_frames);
}

void fiber_leave(Fiber *from, const Fiber *to) {
    announce_switch(NULL, from, to);
    sim_fiber_jump(&from->stack_pointer, to->stack_pointer);
    __builtin_unreachable();
}
