#pragma once

#include "codegen/emit/value.h"
#include "codegen/fuse/epilogue.h"

typedef struct Visitor {
    Writer *writer;
    Scope *scope;
    const Fusion *fusion;
    const Epilogue *epilogue;
    int tile_columns, slots;
    bool is_rolled;
} Visitor;

void emit_visitor(const Visitor *visitor);
