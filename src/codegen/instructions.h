/* Turns a plan's table of sizes into the least work that a launch can do. */
#pragma once

#include "codegen/launch_data.h"
#include "ir/size.h"

/* Sets the constants, readings, instructions and guards of `launch`, whose other fields are final. They give the steps
 * that the guards and recipes read, and those of `wanted`. */
void instructions_record(Scope *scope, const Sizes *sizes, const Size *wanted, int wanted_count, LaunchData *launch);
