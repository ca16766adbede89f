/* Stacks that take turns on one thread of the host. A switch saves a few registers and makes no system call. */
#pragma once

#include "support/scope.h"

/* A zeroed fiber stands for the host thread's own stack. */
typedef struct Fiber {
    void *stack_pointer;
    const void *stack;
    size_t stack_bytes;
} Fiber;

/* Each has a guard page below its stack, and goes with the scope. */
Fiber *fibers_create(Scope *scope, int count);

/* The next switch to `fiber` calls `start`, which must begin with fiber_enter and end with fiber_leave. */
void fiber_prepare(Fiber *fiber, void (*start)(void));
void fiber_enter(void);
void fiber_switch(Fiber *from, const Fiber *to);
_Noreturn void fiber_leave(Fiber *from, const Fiber *to);
