/* Finds what a call means, matches its arguments with parameters, and inlines helpers. */
#include "frontend/builtins.h"
#include "frontend/inliner.h"
#include "frontend/prelude.h"

#include <string.h>

/* The parameters of anything that can be called. */
typedef struct Signature {
    int count, positional_count, required_count; // a helper's defaults are looked up instead
    const char *names[MAX_BUILTIN_PARAMETERS];
    const Function *function; // a helper, whose parameters then stand in for `names`
} Signature;

/* What NumPy and PyTorch call things, where spelling alone would not find ours. */
static const char *const synonyms[][2] = {
    {"axis", "dim"},
    {"axes", "indices"},
    {"dims", "indices"},
    {"shape", "new_shape"},
    {"clip", "clamp"},
    {"cat", "concat"},
    {"amax", "max"},
    {"concatenate", "concat"},
    {"amin", "min"},
    {"pow", "power"},
    {"swish", "silu"},
    {"fma", "multiply_add"},
    {"astype", "cast"},
    {"view", "reshape"},
    {"split", "chunk"},
    {"rand", "random"},
    {"select", "where"},
    {"arange", "index"},
    {"gather", "take_along_axis"},
    {"take_along_dim", "take_along_axis"},
    {"scatter_add", "add_along_axis"},
    {"repeat_interleave", "repeat"},
    {"repeats", "times"},
    {"type", "dtype"},
    {"k", "count"},
    {"dot", "matmul"},
    {"mm", "matmul"},
    {"negative_slope", "slope"},
};

static const char *synonym_of(const char *name) {
    for (int i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(name, synonyms[i][0]) == 0)
            return synonyms[i][1];
    return name;
}

static const char *parameter_name(const Signature *signature, int index) {
    return signature->function ? signature->function->parameters.items[index].name : signature->names[index];
}

static bool is_required(const Signature *signature, int index) {
    return signature->function ? !signature->function->parameters.items[index].default_value
                               : index < signature->required_count;
}

static _Noreturn void fail_count(Inliner *inliner, const Expression *call, const Signature *signature) {
    const char *name = call->name;
    int most = signature->positional_count;
    if (most == 1 && (strcmp(name, "max") == 0 || strcmp(name, "min") == 0))
        INLINER_FAIL(inliner, call->focus,
                     "'%s' reduces one tensor; write %simum(x, y) to compare two, or %s(x, dim=0) for a dimension",
                     name, name, name);
    if (most < signature->count)
        INLINER_FAIL(inliner, call->focus, "'%s' takes %d positional argument%s; give the next by name, as %s=", name,
                     most, most == 1 ? "" : "s", parameter_name(signature, most));
    INLINER_FAIL(inliner, call->focus, "'%s' takes %s%d argument%s, not %d", name,
                 most && !is_required(signature, most - 1) ? "at most " : "", most, most == 1 ? "" : "s",
                 call->child_count);
}

/* The parameter that has a keyword for its second name, or NULL. */
static const char *parameter_also_called(const char *function, const char *keyword) {
    static const char *const names[][3] = {{"clamp", "min", "lo"}, {"clamp", "max", "hi"}};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(function, names[i][0]) == 0 && strcmp(keyword, names[i][1]) == 0)
            return names[i][2];
    return NULL;
}

static int keyword_index(Inliner *inliner, const Expression *argument, const Signature *signature) {
    const char *names[] = {argument->keyword, parameter_also_called(argument->parent->name, argument->keyword)};
    for (int name = 0; name < COUNT_OF(names) && names[name]; name++)
        for (int i = 0; i < signature->count; i++)
            if (strcmp(names[name], parameter_name(signature, i)) == 0)
                return i;
    Suggestion suggestion = {synonym_of(argument->keyword)};
    for (int i = 0; i < signature->count; i++)
        suggestion_consider(&suggestion, parameter_name(signature, i));
    INLINER_FAIL(inliner, argument->span, "'%s' has no parameter '%s'%s", argument->parent->name, argument->keyword,
                 suggestion_text(inliner->scope, &suggestion));
}

typedef struct Binding {
    const Expression *argument; // NULL if it was left out
    const Term *term;
} Binding;

/* One binding for each parameter. */
static Binding *bind(Inliner *inliner, const Expression *call, const Term *const *terms, Signature signature) {
    inliner_spend(inliner, call->focus, signature.count > call->child_count ? signature.count - call->child_count : 0);
    Binding *bindings = NEW(inliner->scope, Binding, signature.count);
    int position = 0;
    for (const Expression *argument = call->first_child; argument; argument = argument->next_sibling, position++) {
        if (!argument->keyword && position >= signature.positional_count)
            fail_count(inliner, call, &signature);
        int index = argument->keyword ? keyword_index(inliner, argument, &signature) : position;
        if (bindings[index].argument)
            INLINER_FAIL(inliner, argument->span, "'%s' is given '%s' twice", call->name, argument->keyword);
        bindings[index] = (Binding){argument, terms[position]};
    }
    for (int i = 0; i < signature.count; i++)
        if (!bindings[i].argument && is_required(&signature, i))
            INLINER_FAIL(inliner, call->focus, "'%s' is missing its argument '%s'", call->name,
                         parameter_name(&signature, i));
    return bindings;
}

static void list_operands(Inliner *inliner, const Expression *call, const Binding *bindings, int count,
                          const Term **operands) {
    for (int i = 0; i < count; i++)
        operands[i] = bindings[i].term ? bindings[i].term : inliner_add(inliner, TERM_NONE, call->focus, NULL, 0);
}

static Term *add_call(Inliner *inliner, TermKind kind, const Expression *call, const Binding *bindings, int count) {
    const Term *operands[MAX_BUILTIN_PARAMETERS];
    list_operands(inliner, call, bindings, count, operands);
    return inliner_add(inliner, kind, call->focus, operands, count);
}

static const Term *call_cast(Inliner *inliner, const Expression *call, const Term *const *arguments) {
    const Binding *bindings = bind(inliner, call, arguments, (Signature){2, 2, 2, {"x", "dtype"}});
    Term *term = add_call(inliner, TERM_CAST, call, bindings, 1);
    term->type = inline_type(inliner, bindings[1].argument);
    return term;
}

static const Term *call_matmul(Inliner *inliner, const Expression *call, const Term *const *arguments) {
    // matmul(x, y, *, offsets=None, scale_a=None, scale_b=None, block=128): `x @ y`, the program's
    // [one product](language.md#the-product-written-out)
    Signature signature = {MATMUL_PARAMETERS, 2, 2, {"x", "y", "offsets", "scale_a", "scale_b", "block"}};
    const Term *operands[MATMUL_PARAMETERS];
    list_operands(inliner, call, bind(inliner, call, arguments, signature), MATMUL_PARAMETERS, operands);
    return inline_product(inliner, call->focus, operands, MATMUL_PARAMETERS);
}

static const Term *call_unpack(Inliner *inliner, const Expression *call, const Term *const *arguments) {
    const Binding *bindings = bind(inliner, call, arguments, (Signature){3, 3, 2, {"x", "dtype", "dim"}});
    Term *term = add_call(inliner, TERM_FIELDS, call, (Binding[]){bindings[0], bindings[2]}, 2);
    term->type = inline_type(inliner, bindings[1].argument);
    return term;
}

static const Term *call_primitive(Inliner *inliner, const Expression *call, const Term *const *arguments, Op op) {
    if (op_names_its_type(op))
        return (op == OP_CAST ? call_cast : call_unpack)(inliner, call, arguments);
    int arity = op_table[op].arity;
    Signature signature = {arity, arity, arity, {"x", "y", "z"}};
    if (op == OP_WHERE)
        signature = (Signature){arity, arity, arity, {"c", "a", "b"}};
    Term *term = add_call(inliner, TERM_PRIMITIVE, call, bind(inliner, call, arguments, signature), arity);
    term->op = op;
    return term;
}

static const Term *call_builtin(Inliner *inliner, const Expression *call, const Term *const *arguments,
                                const Builtin *builtin) {
    Signature signature = {0, builtin->positional_count, builtin->required_count};
    memcpy(signature.names, builtin->parameters, sizeof signature.names);
    while (signature.count < MAX_BUILTIN_PARAMETERS && builtin->parameters[signature.count])
        signature.count++;
    Term *term = add_call(inliner, TERM_BUILTIN, call, bind(inliner, call, arguments, signature), signature.count);
    term->builtin = builtin;
    return term;
}

static Helper *add_helper(Inliner *inliner, Frame *home, const Function *function) {
    void **slot = map_slot(&home->helpers, function->name, strlen(function->name));
    if (*slot)
        INLINER_FAIL(inliner, function->span, "'%s' is defined twice", function->name);
    Helper helper = {function, home, NEW(inliner->scope, const Term *, function->parameters.count)};
    *slot = scope_copy(inliner->scope, &helper, 1, sizeof helper);
    return *slot;
}

void helpers_define(Inliner *inliner) {
    const Function *function = inliner->frame->function;
    for (int i = 0; function->last_def && i < function->statements.count; i++) {
        const Function *def = function->statements.items[i].function;
        if (def) {
            inliner_spend(inliner, def->span, 1 + def->parameters.count);
            add_helper(inliner, inliner->frame, def);
        }
    }
}

static Helper *find_helper(const Inliner *inliner, const char *name) {
    Helper *helper = NULL;
    for (const Frame *frame = inliner->frame; frame && !helper; frame = frame->parent)
        helper = map_find(&frame->helpers, name, strlen(name));
    return helper;
}

static Helper *find_in_prelude(Inliner *inliner, const char *name) {
    Helper *helper = map_find(&inliner->prelude.helpers, name, strlen(name));
    if (helper)
        return helper;
    const Function *function = prelude_find(inliner->scope, name);
    return function ? add_helper(inliner, &inliner->prelude, function) : NULL;
}

/* The current frame must be the helper's home. */
static const Term *default_of(Inliner *inliner, Helper *helper, int index) {
    const Expression *value = helper->function->parameters.items[index].default_value;
    if (value && !helper->defaults[index])
        helper->defaults[index] = inline_expression(inliner, value);
    return helper->defaults[index];
}

void helper_settle_defaults(Inliner *inliner, const Function *function) {
    Helper *helper = find_helper(inliner, function->name);
    for (int i = 0; i < function->parameters.count; i++)
        default_of(inliner, helper, i);
}

static const Term *run_helper(Inliner *inliner, Helper *helper, Binding *bindings) {
    const Function *function = helper->function;
    inliner->frame = helper->home;
    for (int i = 0; i < function->parameters.count; i++)
        if (!bindings[i].argument)
            bindings[i].term = default_of(inliner, helper, i);
    inliner->frame = frame_create(inliner, helper->home, function);
    inliner->frame->is_helper = true;
    for (int i = 0; i < function->parameters.count; i++)
        name_bind_parameter(inliner, &function->parameters.items[i], bindings[i].term);
    const Expression *returned = inline_body(inliner, NULL);
    if (!returned)
        INLINER_FAIL(inliner, function->span, "the helper '%s' has no return", function->name);
    return inline_expression(inliner, returned);
}

/* Inlines the gradient rule of a prelude function beside its result, if it has one. */
static const Term *with_rule(Inliner *inliner, const Expression *call, const Term *result, const Binding *bindings,
                             int count) {
    Helper *rule = find_in_prelude(inliner, scope_printf(inliner->scope, "_%s_gradient", call->name));
    if (!rule)
        return result;
    const Term **operands = NEW(inliner->scope, const Term *, RULE_ARGUMENTS + count);
    Binding *given = NEW(inliner->scope, Binding, 2 + count);
    operands[RULE_RESULT] = result;
    operands[RULE_SEED] = inliner_add(inliner, TERM_SEED, call->focus, &result, 1);
    given[0] = (Binding){call, operands[RULE_SEED]};
    given[1] = (Binding){call, result};
    for (int i = 0; i < count; i++) {
        operands[RULE_ARGUMENTS + i] = bindings[i].term;
        given[2 + i] = (Binding){call, bindings[i].term};
    }
    operands[RULE_GRADIENTS] = run_helper(inliner, rule, given);
    return inliner_add(inliner, TERM_RULE, call->focus, operands, RULE_ARGUMENTS + count);
}

static const Term *call_helper(Inliner *inliner, const Expression *call, const Term *const *arguments, Helper *helper) {
    const Function *function = helper->function;
    Signature signature = {function->parameters.count, function->positional_count, .function = function};
    Binding *bindings = bind(inliner, call, arguments, signature);
    if (helper->is_running)
        INLINER_FAIL(inliner, call->focus, "'%s' calls itself, but helpers are inlined, so recursion is not possible",
                     call->name);
    if (inliner->depth >= MAX_NESTING && !helper->home->is_prelude)
        INLINER_FAIL(inliner, call->focus, "calls are nested too deeply: the limit is %d levels", MAX_NESTING);
    Frame *caller = inliner->frame;
    bool was_in_shape = inliner->in_shape;
    inliner->prelude_call = inliner_place(inliner, call->focus);
    inliner->in_shape = false;
    inliner->depth++;
    helper->is_running = true;
    const Term *result = run_helper(inliner, helper, bindings);
    helper->is_running = false;
    if (inliner->program->has_rules && helper->home->is_prelude && !caller->is_prelude)
        result = with_rule(inliner, call, result, bindings, signature.count);
    inliner->depth--;
    inliner->in_shape = was_in_shape;
    inliner->frame = caller;
    return result;
}

static _Noreturn void fail_unknown(Inliner *inliner, const Expression *call) {
    if (type_from_name(call->name))
        INLINER_FAIL(inliner, call->focus, "unknown function '%s'; convert with cast(x, %s)", call->name,
                     type_name(type_from_name(call->name)));
    Suggestion suggestion = {synonym_of(call->name)};
    for (const Frame *frame = inliner->frame; frame; frame = frame->parent)
        for (int i = 0; i < frame->function->statements.count; i++)
            if (frame->function->statements.items[i].function)
                suggestion_consider(&suggestion, frame->function->statements.items[i].function->name);
    prelude_suggest(inliner->scope, &suggestion);
    suggestion_consider(&suggestion, "matmul");
    for (const Builtin *builtin = builtins; builtin->name; builtin++)
        if (builtin->name[0] != '_')
            suggestion_consider(&suggestion, builtin->name);
    for (int op = 0; op < OP_COUNT; op++)
        suggestion_consider(&suggestion, op_table[op].name);
    INLINER_FAIL(inliner, call->focus, "unknown function '%s'%s", call->name,
                 suggestion_text(inliner->scope, &suggestion));
}

const Term *inline_call(Inliner *inliner, const Expression *call, const Term *const *arguments) {
    const char *name = call->name;
    Helper *helper = find_helper(inliner, name);
    if (!helper && (name[0] != '_' || inliner->frame->is_prelude)) {
        if (strcmp(name, "matmul") == 0)
            return call_matmul(inliner, call, arguments);
        for (int op = 0; op < OP_COUNT; op++)
            if (strcmp(name, op_table[op].name) == 0)
                return call_primitive(inliner, call, arguments, (Op)op);
        for (const Builtin *builtin = builtins; builtin->name; builtin++)
            if (strcmp(name, builtin->name) == 0)
                return call_builtin(inliner, call, arguments, builtin);
        helper = find_in_prelude(inliner, name);
    }
    if (!helper)
        fail_unknown(inliner, call);
    return call_helper(inliner, call, arguments, helper);
}

bool call_expects_type(Inliner *inliner, const Expression *argument) {
    const Expression *call = argument->parent;
    if (!call || call->kind != EXPRESSION_CALL ||
        (strcmp(call->name, "cast") != 0 && strcmp(call->name, "unpack") != 0) || find_helper(inliner, call->name))
        return false;
    return argument->keyword ? strcmp(argument->keyword, "dtype") == 0 : argument == call->first_child->next_sibling;
}
