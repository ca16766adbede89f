/* From an element's position, its number in C order, to an offset. A view of a node and a tensor in memory are both
 * such maps. */
#pragma once

#include "ir/dag.h"

/* Work on fewer elements than this is not worth waking threads for. */
enum { PARALLEL_ELEMENTS = 1 << 16 };

#ifdef __x86_64__
#define WITH_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WITH_WIDE_VECTORS
#endif

/* Has no padding, so it may be hashed. */
typedef struct Strides {
    int64_t rank, start;
    int64_t extents[EVT_MAX_RANK], steps[EVT_MAX_RANK];
} Strides;

int64_t node_count(const Node *node);

/* The node's shape, in C order. */
Strides strides_dense(const Node *node);

/* From the node's elements to those of an operand that is broadcast to it. */
Strides strides_broadcast(const Node *node, const Node *operand);

/* The same map with the fewest axes. */
Strides strides_merged(const Strides *strides);

/* In elements from `data`; merged. */
Strides strides_of_tensor(const evt_tensor *tensor);

/* For a merged map. */
bool strides_are_identity(const Strides *strides);

static inline int64_t strides_offset(const Strides *strides, int64_t position) {
    int64_t offset = strides->start;
    for (int64_t axis = strides->rank - 1; axis > 0; axis--) {
        offset += position % strides->extents[axis] * strides->steps[axis];
        position /= strides->extents[axis];
    }
    return offset + position * strides->steps[0];
}

/* A host tensor of zeros with the name, type and shape of `like`, in C order. */
evt_tensor dense_tensor_like(Scope *scope, const evt_tensor *like);

/* False if it is small, or if two of its elements may share a byte. */
bool suits_parallel_stores(const evt_tensor *tensor);

/* Whether the elements lie in C order with no gaps, each in bytes of its own. */
bool is_plain_array(const evt_tensor *tensor);

/* memset and memcpy, on every core. */
void fill_bytes(void *to, int byte, size_t count);
void copy_bytes(void *to, const void *from, size_t count);

/* Fails with EVT_ERROR_MEMORY if the host has less. `purpose` is the subject of the message. */
void require_host_memory(Scope *scope, double bytes, const char *purpose);

/* Both are in host memory and have one shape and one stored type. Touches nothing between the elements. */
void copy_elements(const evt_tensor *to, const evt_tensor *from);

/* A dense copy in the plain layout of a host tensor that holds that argument; or the tensor, if it is plain. */
evt_tensor argument_unpacked(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor);
