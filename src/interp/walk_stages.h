/* The order of a walk. Views are arithmetic on positions, and a map is computed where it is used, so few nodes are ever
 * held whole: reductions, what is joined or indexed, and maps that would otherwise be computed more than once. */
#pragma once

#include "interp/strides.h"
#include "interp/walk.h"

/* How a chunk's positions in one node follow from those of an earlier path. Path 0 starts from the stage's own. */
typedef struct Path {
    int from;
    Strides strides;
} Path;

typedef enum StepKind { STEP_LEAF, STEP_STORED, STEP_MAP } StepKind;

/* Puts a chunk of one node in a slot. */
typedef struct Step {
    StepKind kind;
    const Node *node;
    int path;
    int slot;
    int operand_slots[MAX_MAP_OPERANDS];
} Step;

typedef struct StageResult {
    int root; // its number, in a stage without a node
    int slot;
} StageResult;

/* One loop over `count` positions. For a reduction they are its operand's, with the reduced axes last. */
typedef struct Stage {
    const Node *node; // what it stores; or NULL if it yields the roots that have this many elements
    int64_t count;
    LIST(Path) paths;
    LIST(Step) steps;
    LIST(StageResult) results;
    int slot_count;
    LIST(const Node *) last_reads; // stored nodes that no later stage needs
} Stage;

typedef LIST(Stage *) Stages;

Stages walk_stages(Scope *scope, const Dag *dag, const Node *const *roots, int root_count);
