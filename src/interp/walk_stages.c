#include "interp/walk_stages.h"

#include "interp/indexed.h"

/* Each use retraces the views before it, so a longer chain is cut by storing one. */
enum { LONGEST_VIEW_CHAIN = 16 };

typedef struct Draft Draft;

/* A node, at the positions of one of a stage's paths. */
typedef struct Use {
    const Node *node;
    int path;
} Use;

struct Draft {
    Stage *stage;
    Map known_routes, known_reads;
    LIST(const Node *) maps; // users first
    LIST(Use) results;
};

typedef struct NodeUse {
    int view_depth;
    bool live, stored;
    Draft *draft; // where a map is computed, and at which positions
    int path;
    Use operands[MAX_MAP_OPERANDS];
    int step;           // that computes a map
    Stage *last_reader; // of a stored node
} NodeUse;

typedef struct Planner {
    Scope *scope;
    NodeUse *nodes;
    LIST(Draft *) drafts; // the last to run first
} Planner;

static Strides view_strides(const Node *view) {
    if (view->kind == NODE_BROADCAST)
        return strides_broadcast(view, view->operands[0]);
    Strides strides = strides_dense(view), source = strides_dense(view->operands[0]);
    if (view->kind == NODE_RESHAPE)
        return strides;
    for (int axis = 0; axis < strides.rank; axis++)
        strides.steps[axis] = source.steps[view->kind == NODE_PERMUTE ? view->order[axis] : axis];
    if (view->kind == NODE_SLICE && strides.extents[view->axis] > 0) {
        strides.start = view->start->value * source.steps[view->axis];
        strides.steps[view->axis] *= strides.extents[view->axis] > 1 ? view->step : 1;
    }
    return strides;
}

static Strides reduced_axes_last(const Node *reduction) {
    Strides source = strides_dense(reduction->operands[0]), strides = {0};
    for (unsigned reduced = 0; reduced <= 1; reduced++)
        for (int axis = 0; axis < source.rank; axis++)
            if ((reduction->axes >> axis & 1) == reduced) {
                strides.extents[strides.rank] = source.extents[axis];
                strides.steps[strides.rank++] = source.steps[axis];
            }
    return strides;
}

static int route_through(Planner *planner, Draft *draft, int from, Strides strides) {
    struct {
        int64_t from;
        Strides strides;
    } key = {from, strides_merged(&strides)};
    if (strides_are_identity(&key.strides))
        return from;
    void **known = map_slot(&draft->known_routes, &key, sizeof key);
    if (!*known) {
        *known = scope_copy(planner->scope, &draft->stage->paths.count, 1, sizeof(int));
        PUSH(planner->scope, draft->stage->paths, (Path){from, key.strides});
    }
    return *(int *)*known;
}

/* Looks through views, and notes that the stage needs what lies behind them. */
static Use demand(Planner *planner, Draft *draft, const Node *node, int path) {
    for (; node_is_view(node) && !planner->nodes[node->id].stored; node = node->operands[0])
        path = route_through(planner, draft, path, view_strides(node));
    NodeUse *plan = &planner->nodes[node->id];
    if (node->kind == NODE_MAP) {
        bool needed_elsewhere = plan->live && (plan->draft != draft || plan->path != path);
        plan->stored |= needed_elsewhere || node_count(node) < draft->stage->count;
        plan->draft = draft;
        plan->path = path;
    }
    plan->live = true;
    return (Use){node, path};
}

static Draft *begin_stage(Planner *planner, const Node *node, int64_t count) {
    Draft *draft = NEW(planner->scope, Draft, 1);
    *draft = (Draft){NEW(planner->scope, Stage, 1), {planner->scope}, {planner->scope}};
    *draft->stage = (Stage){.node = node, .count = count};
    PUSH(planner->scope, draft->stage->paths, (Path){0});
    PUSH(planner->scope, planner->drafts, draft);
    return draft;
}

static void add_result(Planner *planner, Draft *draft, int root, Use use) {
    PUSH(planner->scope, draft->results, use);
    PUSH(planner->scope, draft->stage->results, (StageResult){.root = root});
}

/* Roots of one size share a stage, and so the maps that they have in common. */
static void plan_root(Planner *planner, const Node *node, int root) {
    Draft *draft = NULL;
    for (int i = 0; i < planner->drafts.count; i++)
        if (planner->drafts.items[i]->stage->count == node_count(node))
            draft = planner->drafts.items[i];
    draft = draft ? draft : begin_stage(planner, NULL, node_count(node));
    add_result(planner, draft, root, demand(planner, draft, node, 0));
}

static void plan_store(Planner *planner, const Node *node) {
    bool reduces = node->kind == NODE_REDUCE;
    Draft *draft = begin_stage(planner, node, node_count(reduces ? node->operands[0] : node));
    Use result = {node, 0};
    if (reduces || node_is_view(node)) {
        int path = route_through(planner, draft, 0, reduces ? reduced_axes_last(node) : view_strides(node));
        result = demand(planner, draft, node->operands[0], path);
    }
    planner->nodes[node->id].draft = draft;
    planner->nodes[node->id].path = 0;
    add_result(planner, draft, 0, result);
}

/* Whether it reads operands that are held. */
static bool gathers(const Node *node) {
    return node->kind == NODE_CONCAT || node->kind == NODE_RANDOM || node->kind == NODE_GATHER ||
           node_is_computed_whole(node);
}

/* Every user of the node has been planned. */
static void plan_node(Planner *planner, const Node *node) {
    NodeUse *plan = &planner->nodes[node->id];
    if (plan->stored)
        plan_store(planner, node);
    for (int i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (gathers(node) && !node_is_in_memory(operand))
            planner->nodes[operand->id].live = planner->nodes[operand->id].stored = true;
        if (node->kind == NODE_MAP) {
            int path = route_through(planner, plan->draft, plan->path, strides_broadcast(node, operand));
            plan->operands[i] = demand(planner, plan->draft, operand, path);
        }
    }
    if (node->kind == NODE_MAP)
        PUSH(planner->scope, plan->draft->maps, node);
}

/* The step that yields a use: a map that came before, or a read, which is added if it is new. */
static int step_for(Planner *planner, Draft *draft, Use use) {
    Stage *stage = draft->stage;
    NodeUse *plan = &planner->nodes[use.node->id];
    bool from_storage = plan->stored && use.node != stage->node;
    if (use.node->kind == NODE_MAP && !from_storage)
        return plan->step;
    int key[] = {use.node->id, use.path};
    void **known = map_slot(&draft->known_reads, key, sizeof key);
    if (*known)
        return *(int *)*known;
    *known = scope_copy(planner->scope, &stage->steps.count, 1, sizeof(int));
    PUSH(planner->scope, stage->steps, (Step){from_storage ? STEP_STORED : STEP_LEAF, use.node, use.path});
    if (from_storage)
        plan->last_reader = stage;
    else if (gathers(use.node))
        for (int i = 0; i < use.node->operand_count; i++)
            planner->nodes[use.node->operands[i]->id].last_reader = stage;
    return stage->steps.count - 1;
}

/* Writes the steps as if each had a slot of its own. */
static void write_steps(Planner *planner, Draft *draft) {
    Stage *stage = draft->stage;
    for (int i = draft->maps.count - 1; i >= 0; i--) {
        Step step = {STEP_MAP, draft->maps.items[i]};
        NodeUse *plan = &planner->nodes[step.node->id];
        for (int operand = 0; operand < step.node->operand_count; operand++)
            step.operand_slots[operand] = step_for(planner, draft, plan->operands[operand]);
        plan->step = stage->steps.count;
        PUSH(planner->scope, stage->steps, step);
    }
    for (int i = 0; i < draft->results.count; i++)
        stage->results.items[i].slot = step_for(planner, draft, draft->results.items[i]);
}

typedef struct SlotPool {
    int *by_step; // -1 until the step's last reader is met
    int *free, free_count;
} SlotPool;

static int claim_slot(SlotPool *pool, Stage *stage, int step) {
    if (pool->by_step[step] < 0)
        pool->by_step[step] = pool->free_count ? pool->free[--pool->free_count] : stage->slot_count++;
    return pool->by_step[step];
}

/* Goes backwards: a slot is taken at its last read and given up where it is written. */
static void share_slots(Scope *scope, Stage *stage) {
    SlotPool pool = {NEW(scope, int, stage->steps.count), NEW(scope, int, stage->steps.count)};
    for (int i = 0; i < stage->steps.count; i++)
        pool.by_step[i] = -1;
    for (int i = 0; i < stage->results.count; i++)
        stage->results.items[i].slot = claim_slot(&pool, stage, stage->results.items[i].slot);
    for (int i = stage->steps.count - 1; i >= 0; i--) {
        Step *step = &stage->steps.items[i];
        step->slot = claim_slot(&pool, stage, i);
        for (int operand = 0; step->kind == STEP_MAP && operand < step->node->operand_count; operand++)
            step->operand_slots[operand] = claim_slot(&pool, stage, step->operand_slots[operand]);
        pool.free[pool.free_count++] = step->slot;
    }
}

Stages walk_stages(Scope *scope, const Dag *dag, const Node *const *roots, int root_count) {
    Planner planner = {scope, NEW(scope, NodeUse, dag->nodes.count)};
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        NodeUse *plan = &planner.nodes[id];
        plan->view_depth = node_is_view(node) ? planner.nodes[node->operands[0]->id].view_depth + 1 : 0;
        plan->stored = node->kind == NODE_REDUCE || node_is_computed_whole(node) ||
                       (node_is_view(node) && plan->view_depth % LONGEST_VIEW_CHAIN == 0);
    }
    for (int root = 0; root < root_count; root++)
        plan_root(&planner, roots[root], root);
    for (int id = dag->nodes.count - 1; id >= 0; id--)
        if (planner.nodes[id].live)
            plan_node(&planner, dag->nodes.items[id]);

    Stages stages = {0};
    for (int i = planner.drafts.count - 1; i >= 0; i--) {
        Draft *draft = planner.drafts.items[i];
        write_steps(&planner, draft);
        share_slots(scope, draft->stage);
        PUSH(scope, stages, draft->stage);
    }
    for (int id = 0; id < dag->nodes.count; id++)
        if (planner.nodes[id].last_reader)
            PUSH(scope, planner.nodes[id].last_reader->last_reads, dag->nodes.items[id]);
    return stages;
}
