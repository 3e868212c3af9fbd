// Host calls. Each becomes a C function that lends the frame's memory to a function that the program defines.
#include <string.h>

#include "jit/aot/export.h"
#include "lib/base/strings.h"
#include "lib/trace/leaf.h"

typedef struct Lender {
    Export *x;
    const HostOperand *next;
    Text body;
    int list_count;
} Lender;

// Views in the order of the segment's operands, or else a None.
typedef Vec(const char *) Views;

static const char NOTHING[] = "sjx_blank_(SJX_KIND_NONE)";

static const char *next_view(Lender *l, const Type *type) {
    const HostOperand *operand = l->next++;
    return frame_view(l->x, type, operand->slot, operand->offset);
}

static void view_results(Lender *l, const Type *type, Views *views) {
    for (int i = 0; i < type->count; i++) view_results(l, type->items[i], views);
    if (type->kind != TYPE_LIST && type->kind != TYPE_TUPLE)
        PUSH(l->x->arena, *views, type->storage ? next_view(l, type) : NOTHING);
}

static const char *declare_values(Lender *l, const char *name, const Views *values) {
    if (!values->count) return "NULL";
    text_add(&l->body, "    const sjx_value %s[] = {\n", name);
    FOR_EACH (value, *values) text_add(&l->body, "        %s,\n", *value);
    text_add(&l->body, "    };\n");
    return name;
}

// If the function writes to the value, `copies` moves along the views of what it gets in its place.
static const char *lend(Lender *l, Value value, const char *const **copies) {
    Arena *arena = l->x->arena;
    if (is_nest(value)) {
        Views items = {0};
        FOR_EACH (item, value) PUSH(arena, items, lend(l, *item, copies));
        return format(arena, "sjx_list_(%s, %d)",
                      declare_values(l, format(arena, "list%d", l->list_count++), &items), value.count);
    }
    const char *copy = copies ? *(*copies)++ : NULL;
    if (is_none(value)) return NOTHING;
    if (value.kind == VALUE_DTYPE) value = value_int(value.dtype);
    if (is_static_number(value)) return format(arena, "sjx_scalar_(%s)", frame_number_view(l->x, value));
    if (!is_stored(value)) return format(arena, "sjx_string_(%s)", c_string(arena, value.text));
    const char *view = next_view(l, type_of(value));
    if (!is_tensor(value)) return format(arena, "sjx_scalar_(%s)", view);
    return copy ? format(arena, "sjx_copy_(%s,\n            %s)", copy, view) : view;
}

// Declares it the first time. Leaves whose names C spells alike cannot be told apart.
static const char *extern_for(Export *x, const Op *leaf) {
    int length = (int)strlen(leaf->name);
    if (same_string(strrchr(leaf->name, '.'), ".default")) length -= strlen(".default");
    const char *name = c_word(x->arena, format(x->arena, "%s_leaf_%.*s", x->name, length, leaf->name));
    const char *schema = without_prefix(leaf->schema, "leaf::");
    const char *declarator = format(x->arena, "sjx_leaf_fn %s;", name),
               *declaration = format(x->arena, "%s // %s\n", declarator, c_comment(x->arena, schema));
    if (strstr(text_string(&x->leaves), declaration)) return name;
    REQUIRE(!strstr(text_string(&x->leaves), declarator), SJ_ERROR_UNSUPPORTED,
            "two leaf functions would both be %s in C", name);
    text_add(&x->leaves, "%s", declaration);
    return name;
}

const char *leaf_describe(Export *x, const Segment *segment, const char *suffix) {
    const Node *node = segment->host_call;
    ERROR_PLACE(node->site, NULL);
    REQUIRE(node->op->traits & (OP_LEAF | OP_COLLECTIVE), SJ_ERROR_UNSUPPORTED,
            "%s needs the library, so it cannot be exported", node->op->name);
    const Op *writer = leaf_writer(node->op), *leaf = writer ? writer : node->op;
    Slots stored = {0};
    value_find_nodes(x->arena, (Value *)&node->args, &stored);
    Lender l = {x, segment->operands.items + stored.count, {x->arena}};
    Views args = {0}, results = {0}, copies = {0};
    view_results(&l, writer ? node->type->items[0] : node->type, &results);
    if (writer) view_results(&l, node->type->items[1], &copies);

    l.next = segment->operands.items;
    const char *const *next_copy = copies.items;
    for (int i = 0; i < node->args.count; i++)
        PUSH(x->arena, args,
             lend(&l, node->args.items[i], leaf->parameters[i].is_mutated ? &next_copy : NULL));
    const char *given = declare_values(&l, "args", &args), *wanted = declare_values(&l, "results", &results),
               *name = format(x->arena, "%s_call%s_", x->name, suffix);
    text_add(&x->tables,
             "static inline sjx_status %s(const int64_t *frame, void *user, sjx_error *error) {\n%s", name,
             text_string(&l.body));
    text_add(&x->tables, "    (void)frame;\n    return sjx_call_leaf_(%s, %s, %s, %s, user, error);\n}\n\n",
             extern_for(x, leaf), c_string(x->arena, leaf->name), given, wanted);
    return name;
}
