#include "codegen/scalar/substitute.h"

static const Index *digit_of(Exprs *exprs, const Index *whole, const Digit *term) {
    Size bound = term->variable->extent;
    if (!size_is_literally(term->stride, 1))
        whole = index_divide(exprs, whole, bound, term->stride).quotient;
    if (!term->is_top)
        whole = index_divide(exprs, whole, size_divide(bound, term->stride), term->radix).remainder;
    return index_scale(exprs, whole, term->weight);
}

static Substitute *entry_of(Map *entries, const Expr *expr) {
    void **slot = map_slot(entries, &expr->id, sizeof expr->id);
    if (!*slot)
        *slot = NEW(entries->scope, Substitute, 1);
    return *slot;
}

static const Index *substitute_in_index(Exprs *exprs, Map *entries, const Index *index) {
    const Index *sum = index_constant(exprs, index->constant);
    for (int i = 0; i < index->count; i++) {
        Digit term = index->terms[i];
        const Substitute *entry = entry_of(entries, term.variable);
        term.variable = entry->index ? term.variable : entry->value;
        sum = index_add(exprs, sum, entry->index ? digit_of(exprs, entry->index, &term) : index_from_term(exprs, term));
    }
    return sum;
}

const Expr *expr_substitute(Exprs *exprs, const Expr *root, const Substitute *substitutes, int count) {
    Map entries = {exprs->scope};
    for (int i = 0; i < count; i++)
        *entry_of(&entries, substitutes[i].old) = substitutes[i];
    ExprList all = exprs_reachable(exprs->scope, (ExprList){&root, 1}, false);
    for (int i = 0; i < all.count; i++) {
        Substitute *entry = entry_of(&entries, all.items[i]);
        if (entry->old)
            continue;
        Expr copy = *all.items[i];
        copy.uses = 0, copy.window = NULL;
        for (int j = 0; j < COUNT_OF(copy.operands) && copy.operands[j]; j++)
            copy.operands[j] = entry_of(&entries, copy.operands[j])->value;
        copy.index = copy.index ? substitute_in_index(exprs, &entries, copy.index) : NULL;
        entry->value = expr_intern(exprs, copy);
    }
    return entry_of(&entries, root)->value;
}
