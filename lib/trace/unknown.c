// Calls of names that nobody has defined.
#include <string.h>

#include "lib/trace/leaf.h"

static const Type *refuse_unknown(Trace *t, const Op *op, const Value *args) {
    fail(SJ_ERROR_UNSUPPORTED, "'%s' is neither an operator nor a registered leaf function, so it cannot run",
         op->name);
}

const Op *op_unknown(Arena *arena, const char *name, const Value *args, int count) {
    Parameter *parameters = NEW_ARRAY(arena, Parameter, count);
    for (int i = 0; i < count; i++)
        parameters[i] =
            (Parameter){args[i].key ? arena_string(arena, args[i].key) : format(arena, "arg%d", i), "Any",
                        .is_keyword_only = args[i].key};
    name = arena_string(arena, name);
    size_t length = strlen(name);
    bool writes =
        count && (strstr(name, "_.") || (length > 1 && name[length - 1] == '_' && name[length - 2] != '_'));
    if (writes) parameters[0].is_mutated = true;
    return NEW(arena, Op, name,
               OP_LEAF | OP_UNKNOWN | OP_COMPLEX | OP_EFFECT | (writes ? OP_MUTATES | OP_ALIASES : 0),
               .infer = refuse_unknown, .name = name, .short_name = name, .parameters = parameters,
               .parameter_count = count);
}

Value as_written(Arena *arena, const Op *unknown, Value args) {
    args = value_nest(arena, VALUE_TUPLE, args.items, args.count);
    for (int i = 0; i < args.count; i++)
        if (unknown->parameters[i].is_keyword_only) args.items[i].key = unknown->parameters[i].name;
    return args;
}

bool op_same(const Op *a, const Op *b) {
    if (a->real_form) a = a->real_form;
    if (b->real_form) b = b->real_form;
    return a == b || ((a->traits | b->traits) & OP_UNKNOWN && same_string(a->name, b->name));
}
