#pragma once

#include "codegen/emit/value.h"

void emit_general(Lowering *lowering, Module *module, const GeneralKernel *kernel);
void emit_rows(Lowering *lowering, Module *module, const GeneralKernel *kernel); // for one that takes rows
