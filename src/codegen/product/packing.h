/* A right operand that the program computes from narrow codes, and from what is constant along runs of k. General
 * kernels lay those out as kernels/operands/packed.cuh says, and the mainloop computes the rest. No format is known
 * here: the parts are found in the operand's Expr. */
#pragma once

#include "codegen/product/operands.h"

enum { PACKED_STEP = 128, PACKED_GRANULE = 16, MOST_STREAMS = 4 };

typedef struct Stream {
    const Expr *source; // of the packing's variables
    int run;            // of k, along which it is constant
    int line_bytes;
    const Buffer *buffer; // if the mainloop has its own way to read it, from there
    const Expr *loaded;   // stands for it in the decoder, once it is laid out
} Stream;

/* In which values along runs are stored. An input that is read in place may hold those bits as another type. */
static inline evt_type stream_type(const Stream *stream) { return type_in_bytes(type_stored(stream->source->type)); }

typedef struct OperandPacking {
    const Expr *layer, *column, *depth; // variables
    const Expr *value;                  // the operand's element there
    int count;
    Stream streams[MOST_STREAMS]; // the codes first
    const Expr *decoder;          // the element, from the streams as they are loaded
} OperandPacking;

/* Returns why the operand cannot be packed, if it cannot. It has no codes at all if `count` is then 0. */
const char *packing_find(Lowering *lowering, OperandPacking *packing);

/* The order of the stream's codes or values in memory. Depth counts its runs. */
Arrangement stream_arrangement(const Lowering *lowering, const OperandPacking *packing, const Stream *stream);

/* The repacked input that is the stream already, or NULL. Tells the plan of a prepared one that could be. */
const Buffer *stream_in_place(Lowering *lowering, const OperandPacking *packing, const Stream *stream);

/* Adds the kernels that fill the streams. Of the result, only the layers mean anything. */
Operand packing_lay_out(Lowering *lowering, OperandPacking *packing, GeneralKernelList *preparations);

bool packing_has_tail(const Lowering *lowering);
Size packing_columns(const Lowering *lowering);
