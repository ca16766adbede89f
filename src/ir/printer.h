/* What print.c, which orders and names the statements, shares with print_values.c. */
#pragma once

#include "ir/dag.h"
#include "support/text.h"

typedef struct Printer {
    Scope *scope;
    const Dag *dag;
    Text text;
    Map taken_names;
    const char **spellings; // by node id
    bool *is_output;        // the node is spelt as an output's name
    unsigned *origins;
    bool *is_implied; // by node id: only group_index() reads it, so it has no statement
    bool is_for_any_size;
    bool reads_accum;  // or else the outputs have lost their link to it, as a sum of nothing does
    bool reads_groups; // something after a ragged product reads its column of groups
} Printer;

const char *printer_size_text(const Printer *printer, Size size, bool in_declaration);
const char *printer_extents(const Printer *printer, const Node *node, bool in_declaration);

/* The value for an output. A program's outputs must depend on accum, so it may be made to seem to. */
const char *printer_output_value(const Printer *printer, const Node *node);

/* The expression of a node, from its operands' spellings; and the whole statement of a NODE_STORE. */
void print_value(Printer *printer, const Node *node);
void print_store(Printer *printer, const Node *node);
