/* Turns a plan's table of sizes into the least work that a launch can do. */
#pragma once

#include "ir/size.h"
#include "plan/launch_data.h"

/* Sets the constants, readings, instructions and guards of `launch`, whose other fields are final. They give the steps
 * that the guards and recipes read, and those of `wanted`. */
void size_program_record(Scope *scope, const Sizes *sizes, const Size *wanted, int wanted_count, LaunchData *launch);
