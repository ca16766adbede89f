/* Chooses what the forward call keeps for the gradient. Maps and views can be computed again, but the product and the
 * reductions of it are not, so every path from those to the gradient must pass through a tensor that is kept. The
 * cheapest such set is a minimum cut, in which an output costs nothing. */
#include "gradient/parts.h"
#include "support/min_cut.h"

/* `permutation` is NULL, or the one on the way from a value to this output. */
typedef struct Output {
    const Node *node, *permutation;
} Output;

typedef struct Candidate {
    int original;
    bool needs_accum, needs_seed;
    bool is_read;          // by the gradient, however indirectly
    bool is_read_directly; // by a node that needs a seed
    bool must_be_exact;    // some reader could turn a small relative error into a large one
    Output exact, rounded; // that hold it
} Candidate;

typedef struct Chooser {
    Dag *dag;
    evt_type rough_type;
    Candidate *candidates; // by id
} Chooser;

const Node *holder_of(const Holders *holders, const Node *node) {
    if (node->kind == NODE_ARGUMENT)
        return node;
    return map_find(&holders->nodes, &node->id, sizeof node->id);
}

const Node *holder_permutation(const Holders *holders, const Node *node) {
    return map_find(&holders->permutations, &node->id, sizeof node->id);
}

void holder_set(Holders *holders, const Node *node, const Node *holder) {
    *map_slot(&holders->nodes, &node->id, sizeof node->id) = (void *)holder;
}

/* The first node with the same elements in the same order. */
static Candidate *original_of(const Chooser *chooser, const Node *node) {
    return &chooser->candidates[chooser->candidates[node->id].original];
}

static void note_output(const Chooser *chooser, const Node *value, const Node *output, bool is_exact) {
    Candidate *same = original_of(chooser, value);
    *(is_exact ? &same->exact : &same->rounded) = (Output){output, NULL};
    const Node *origin = chooser->dag->nodes.items[same->original];
    if (origin->kind != NODE_PERMUTE)
        return;
    Candidate *moved = original_of(chooser, origin->operands[0]);
    Output *known = is_exact ? &moved->exact : &moved->rounded;
    if (!known->node)
        *known = (Output){output, origin};
}

static void find_origins(const Chooser *chooser) {
    const Dag *dag = chooser->dag;
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        Candidate *candidate = &chooser->candidates[id];
        bool is_copy = node_is_mark(node) || node->kind == NODE_RESHAPE;
        candidate->original = is_copy ? chooser->candidates[node->operands[0]->id].original : id;
        candidate->needs_accum = node == dag->accum;
        candidate->needs_seed = node_is_placeholder(node) || (node_is_mark(node) && node->argument == MARK_ZEROS);
        for (int i = 0; i < node->operand_count; i++) {
            candidate->needs_accum |= chooser->candidates[node->operands[i]->id].needs_accum;
            candidate->needs_seed |= chooser->candidates[node->operands[i]->id].needs_seed;
        }
    }
    for (int i = 0; i < dag->arguments.count; i++) {
        const Node *output = dag->arguments.items[i].node;
        if (!dag->arguments.items[i].is_output)
            continue;
        note_output(chooser, output, output, true);
        if (node_is_map(output, OP_CAST) && output->type == chooser->rough_type)
            note_output(chooser, output->operands[0], output, false);
    }
}

/* It is not computed again. */
static bool is_source(const Chooser *chooser, const Node *node) {
    return !chooser->candidates[node->id].needs_seed &&
           (node->kind == NODE_ACCUM || node->kind == NODE_REDUCE || node->kind == NODE_TOP ||
            node->kind == NODE_SCATTER || original_of(chooser, node)->exact.node);
}

static bool keeps_errors_small(const Node *node) {
    Op op = node->op;
    if (node->kind == NODE_TOP || node->kind == NODE_SCATTER)
        return false;
    return node->kind != NODE_MAP || op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_NEGATIVE || op == OP_SIGMOID ||
           op == OP_TANH || op == OP_ERF || op == OP_ERFC || op == OP_MAXIMUM || op == OP_MINIMUM;
}

static void find_readers(const Chooser *chooser, const Nodes *roots) {
    for (int i = 0; i < roots->count; i++) {
        Candidate *root = &chooser->candidates[roots->items[i]->id];
        root->is_read = root->is_read_directly = root->must_be_exact = true;
    }
    for (int id = chooser->dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = chooser->dag->nodes.items[id];
        Candidate *reader = &chooser->candidates[id];
        if (node_is_mark(node) && node->argument == MARK_ROUGH)
            reader->must_be_exact = false;
        for (int i = 0; reader->is_read && !is_source(chooser, node) && i < node->operand_count; i++) {
            Candidate *operand = &chooser->candidates[node->operands[i]->id];
            operand->is_read = true;
            operand->is_read_directly |= reader->needs_seed;
            operand->must_be_exact |= reader->needs_seed || reader->must_be_exact || !keeps_errors_small(node);
        }
    }
}

/* Its node is NULL if there is none. */
static Output output_holding(const Chooser *chooser, const Node *node) {
    const Candidate *value = original_of(chooser, node);
    return value->exact.node || chooser->candidates[node->id].must_be_exact ? value->exact : value->rounded;
}

/* f16 serves only where it is an output anyway: a value that the program keeps in f32 may overflow it. */
static evt_type saved_type(const Chooser *chooser, const Node *node) {
    bool narrows = node->type == EVT_F32 && chooser->rough_type == EVT_BF16;
    return narrows && !chooser->candidates[node->id].must_be_exact ? EVT_BF16 : node->type;
}

static int64_t bytes_to_hold(const Chooser *chooser, const Node *node) {
    if (output_holding(chooser, node).node)
        return 0;
    if (type_is_nibble(node->type)) // array libraries cannot store it
        return UNBOUNDED;
    int64_t bytes = type_bits(saved_type(chooser, node)) / 8;
    for (int axis = 0; axis < node->shape.rank; axis++)
        bytes *= node->shape.extents[axis]->value ? node->shape.extents[axis]->value : 1;
    return bytes;
}

static bool may_be_cut(const Candidate *candidate) {
    return candidate->is_read && candidate->needs_accum && !candidate->needs_seed;
}

/* A node is an edge between two vertices. */
static int entry_of(int id) { return 2 * id; }
static int exit_of(int id) { return 2 * id + 1; }

void gradient_choose_holders(Dag *dag, const Nodes *roots, evt_type rough_type, Holders *holders) {
    int count = dag->nodes.count, source = entry_of(count), sink = exit_of(count);
    Chooser chooser = {dag, rough_type, NEW(dag->scope, Candidate, count)};
    find_origins(&chooser);
    find_readers(&chooser, roots);
    Network network = network_create(dag->scope, sink + 1);
    for (int id = 0; id < count; id++) {
        const Node *node = dag->nodes.items[id];
        if (!may_be_cut(&chooser.candidates[id]))
            continue;
        network_connect(&network, entry_of(id), exit_of(id), bytes_to_hold(&chooser, node));
        if (chooser.candidates[id].is_read_directly)
            network_connect(&network, exit_of(id), sink, UNBOUNDED);
        if (is_source(&chooser, node))
            network_connect(&network, source, entry_of(id), UNBOUNDED);
        else
            for (int i = 0; i < node->operand_count; i++)
                network_connect(&network, exit_of(node->operands[i]->id), entry_of(id), UNBOUNDED);
    }
    const bool *is_before = network_cut(&network, source, sink);
    for (int id = 0; id < count; id++) {
        const Node *node = dag->nodes.items[id];
        Output output = output_holding(&chooser, node);
        evt_type type = saved_type(&chooser, node);
        if (!is_before[entry_of(id)] || is_before[exit_of(id)])
            continue;
        holder_set(holders, node, output.node ? output.node : type == node->type ? node : dag_cast(dag, node, type));
        *map_slot(&holders->permutations, &node->id, sizeof node->id) = (void *)output.permutation;
    }
}
