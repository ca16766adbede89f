/* Interleaved layouts. In a DAG they are a reshape and a permutation between an argument and its use or its store. */
#pragma once

#include "ir/convolution.h"

/* Of A, B or CONV_ACCUM. PACKING_NONE unless the DAG's convolution, which may be NULL, is interleaved. */
Packing convolution_packing(const Convolution *convolution, int place);
Packing conv_tensor_packing(ConvTensor tensor);

/* The shape in memory, and back. Both fail with the reason, which names the tensor, if there is none. */
Shape shape_packed(Sizes *sizes, const char *name, const Shape *plain, Packing packing, int interleave);
Shape shape_unpacked(Sizes *sizes, const char *name, const Shape *packed, Packing packing, int interleave);

/* Views of `node` in the other shape, which comes from the functions above. They add nothing to the DAG's sizes. */
const Node *dag_pack(Dag *dag, const Node *node, Packing packing, const Shape *packed);
const Node *dag_unpack(Dag *dag, const Node *node, Packing packing, const Shape *plain);

/* The same memory, described with the interleaved shape. Fails as shape_packed does. */
evt_tensor tensor_packed_view(Scope *scope, const evt_tensor *plain, Packing packing, int interleave);

/* The channels-last shape of an argument that is packed. */
Shape argument_plain_shape(const Dag *dag, int argument);
