/* Which inputs a written product multiplies as they are. */
#include "frontend/builtins.h"
#include "frontend/frontend.h"
#include "frontend/program.h"

#include <string.h>

enum { COMPUTED = -1 };

/* How many of a term's first operands give it their type, since it only moves their elements. */
static int count_moved(const Term *term) {
    if (term->kind == TERM_BUILTIN && strcmp(term->builtin->name, "interleave") == 0)
        return 2;
    if (term->kind == TERM_BUILTIN)
        return term->builtin->dependence == DEPENDS_BY_LAYOUT || strcmp(term->builtin->name, "detach") == 0 ? 1
                                                                                                            : COMPUTED;
    if (term->kind == TERM_TRANSFORM)
        return !term->type;
    if (term->kind == TERM_SUBSCRIPT || term->kind == TERM_UNPACK)
        return 1;
    if (term->kind == TERM_ACCUM)
        return 2;
    if (term->kind == TERM_TUPLE || term->kind == TERM_LIST)
        return term->operand_count;
    return term->kind == TERM_INPUT || term->kind == TERM_CAST || term->kind == TERM_ANNOTATE ? 0 : COMPUTED;
}

bool frontend_types_operand(Scope *scope, const Program *program, const char *name) {
    bool *is_moved = NEW(scope, bool, program->terms.count), is_found = false;
    is_moved[program->accum.term->id] = true;
    for (int id = program->accum.term->id; id >= 0; id--) {
        const Term *term = program->terms.items[id];
        if (!is_moved[id])
            continue;
        if (count_moved(term) == COMPUTED)
            return false;
        for (int i = 0; i < count_moved(term); i++)
            is_moved[term->operands[i]->id] = true;
        is_found |= term->kind == TERM_INPUT && strcmp(program->inputs.items[term->number].name, name) == 0;
    }
    return is_found;
}
