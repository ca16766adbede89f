/* `Cache[slots] = value`. */
#include "frontend/inliner.h"

#include <string.h>

Port *store_find(const Inliner *inliner, const char *name) { return map_find(&inliner->stored, name, strlen(name)); }

void stores_find(Inliner *inliner, const Function *function) {
    for (int i = 0; i < function->statements.count; i++) {
        if (function->statements.items[i].kind != STATEMENT_STORE)
            continue;
        const Expression *target = function->statements.items[i].target->first_child;
        if (name_is_reserved(target->name))
            INLINER_FAIL(inliner, target->span,
                         "cannot assign to part of '%s'; build the whole with where() or concat()", target->name);
        if (store_find(inliner, target->name))
            continue;
        Port port = {scope_printf(inliner->program_scope, "%s", target->name), target->span};
        PUSH(inliner->scope, inliner->stores, scope_copy(inliner->scope, &port, 1, sizeof port));
        *map_slot(&inliner->stored, port.name, strlen(port.name)) = inliner->stores.items[inliner->stores.count - 1];
    }
}

void inline_store(Inliner *inliner, const Statement *statement) {
    const Expression *target = statement->target;
    if (inliner->frame->is_helper)
        INLINER_FAIL(
            inliner, target->span,
            "a helper cannot assign to part of a tensor; return the value, and store it in the program itself");
    Port *port = store_find(inliner, target->first_child->name);
    const Term *value = inline_expression(inliner, statement->value);
    const Term *index = inline_expression(inliner, target->last_child);
    if (!port->contents) {
        Annotation declared = name_declaration(inliner, port->name);
        port->type = declared.type, port->shape = declared.shape;
        port->term = port->contents = inliner_add(inliner, TERM_CONTENTS, port->span, NULL, 0);
    }
    port->term =
        inliner_add(inliner, TERM_STORE, target->span, (const Term *[]){port->contents, port->term, index, value}, 4);
}
