/* Call n of a builder writes line n of a program, and names its value vn. So the language's rules and messages apply as
 * they are, and a fault's line is its call. The caller's names stay out of that text: they label the parsed ports. */
#pragma once

#include "frontend/source.h"
#include "support/map.h"
#include "support/text.h"

/* A slice can be written only in an index, and a size letter only in a shape, so neither can go by a name. */
typedef enum Use { USE_ANYWHERE, USE_IN_INDEX, USE_IN_SHAPE, USE_IN_STORE, USE_NOWHERE } Use;

typedef struct Step {
    const char *spelling;
    Use use;
    unsigned operands_read; // bit ARGUMENT_A and bit ARGUMENT_B
    const char *port_name;  // of an input or an output
    bool is_output, lacks_type, awaits_store;
    Span line;
} Step;

struct evt_builder {
    Scope *scope;
    const char *name;
    Text text;
    LIST(Step) steps;
    Map port_names;
    evt_error error; // the first
    bool writes_product;
    evt_error stray_read; // the first use of A or B that is a fault unless the program writes its product
};

evt_error builder_fault(const evt_builder *builder, int call, const char *function, const char *cause);
