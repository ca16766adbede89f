/* Writes one kernel's source, and with it the recipes that fill its parameters, so the two cannot disagree. */
#pragma once

#include "codegen/scalar/lowering.h"
#include "support/text.h"

typedef struct Writer {
    Lowering *lowering;
    Scope *scope;
    Text map_fields, fields, code;
    int depth; // of braces
    LIST(ParameterRecipe) parameters;
    int map_bytes; // tensor maps go first, where their alignment costs no padding
    int parameter_bytes, parameter_alignment;
    Map parameter_names;
    const char *struct_type; // whose members are being declared
    int struct_offset;
    Text assertions; // of where members lie
    bool wide;       // Index has 64 bits

    // For writing values; see value.h.
    Map values;
    int value_count;
    LIST(struct Written *) in_scope;
    ExprList row_tests;
    const Expr *row; // in the product's kernel, where a load needs a test that its row and column exist
} Writer;

/* The stores lead to all that the kernel touches, which decides the width of its indices. */
Writer *writer_create(Lowering *lowering, const StoreList *stores);

/* For what else it computes. Call it before anything is declared. */
void writer_widen_for(Writer *writer, ExprList roots);

/* One indented line. Lines that end in '{' or begin with '}' move the indentation. */
void write_line(Writer *writer, const char *format, ...) PRINTF_LIKE(2);
void write_blank_line(Writer *writer);

/* Each returns the text that reads the parameter, and declares it the first time. */
const char *parameter_size(Writer *writer, Size size);                       // or the number itself, if it is a literal
const char *parameter_variable(Writer *writer, const char *name, Size size); // an int, and never a number
const char *parameter_address(Writer *writer, const Buffer *buffer);
void parameter_named_address(Writer *writer, const char *name, const Buffer *buffer);
const char *parameter_scalar(Writer *writer, const Buffer *buffer);

/* An empty name is for the further elements of an array. */
const char *parameter_tensor_map(Writer *writer, const char *name, const Buffer *buffer, const TensorMapRecipe *map);

/* Declares a struct of kernels/ that ends without padding. All its members follow, in order, and the source asserts
 * where each lies. */
void parameter_begin_struct(Writer *writer, const char *type, const char *name, int alignment);

/* The same for one of `count` segments: `name`, and then the elements of an array `name_more`. */
void parameter_begin_segment(Writer *writer, const char *type, const char *name, int alignment, int number, int count);

typedef struct Member {
    const char *name; // as C++ reaches it from the struct
    Size size;
} Member;

/* The next members, of `bytes` each. `within` leads to them, such as "axes[0].". */
void parameter_members(Writer *writer, const char *within, int bytes, const Member *members, int count);
#define PARAMETER_MEMBERS(writer, within, bytes, ...)                                                                  \
    parameter_members(writer, within, bytes, (Member[]){__VA_ARGS__}, COUNT_OF(((Member[]){__VA_ARGS__})))

void parameter_member_address(Writer *writer, const char *member, const Buffer *buffer);
void parameter_member_address_at(Writer *writer, const char *member, const Buffer *buffer, Size element);
void parameter_member_address_past(Writer *writer, const char *member, const Buffer *buffer, Size bytes);

typedef struct KernelShape {
    const char *name, *purpose;
    Size blocks;
    int threads, cluster, shared_bytes;
    bool may_start_early;
} KernelShape;

/* The kernels of a plan, in launch order. */
typedef struct Module {
    Text source;
    Map entry_points; // by their text without names
    LIST(KernelRecipe) recipes;
    uint64_t code; // a hash of all those texts so far
} Module;

/* Adds the kernel to the module and the plan. `preamble` goes before its parameters. */
void writer_finish(Writer *writer, Module *module, const KernelShape *shape, const char *preamble);

const char *cuda_type_name(Scope *scope, evt_type type); // "Type::f16"
const char *cuda_value_type(evt_type type);              // "float", "int" or "i64"
