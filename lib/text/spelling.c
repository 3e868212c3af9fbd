#include "lib/text/spelling.h"

#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/syntax.h"
#include "lib/trace/table.h"

// Names

// No variable has these names.
static const char RESERVED[] =
    "False None True and as assert async await break class continue def del elif else except finally for "
    "from global if import in is lambda nonlocal not or pass raise return try while with yield "
    "Ellipsis inf nan self torch operator math";
// These are avoided unless the user chose them.
static const char BUILTINS[] = "abs all any bool device float getattr int len max min pow round slice sum";

typedef struct Name {
    const char *text;
    int last_suffix;
} Name;

static bool has_text(const void *name, const void *text) {
    return same_string(((const Name *)name)->text, text);
}

static Name *find_name(const Table *names, const char *text) {
    return table_find(names, hash_string(text), has_text, text);
}

static const char *claim(Arena *arena, Table *names, const char *stem) {
    Name *first = find_name(names, stem);
    const char *text = stem;
    while (find_name(names, text)) text = format(arena, "%s_%d", stem, ++first->last_suffix);
    table_add(arena, names, hash_string(text), NEW(arena, Name, text));
    return text;
}

static void reserve(Spelling *spelling, const char *words) {
    for (int length; *words; words += length + strspn(words + length, " ")) {
        length = (int)strcspn(words, " ");
        const char *word = format(spelling->arena, "%.*s", length, words);
        if (!find_name(&spelling->taken, word)) claim(spelling->arena, &spelling->taken, word);
    }
}

const char *spelling_new_name(Spelling *spelling, const char *stem) {
    return claim(spelling->arena, &spelling->taken, as_identifier(spelling->arena, stem));
}

static const char *stem_of(const Node *node) {
    if (!node->op)
        return node->kind == NODE_OUTPUT ? "output" : node->kind == NODE_GET_ATTR ? "constant" : "arg";
    const char *dot = strrchr(node->op->short_name, '.');
    return dot ? dot + 1 : node->op->short_name;
}

Spelling *spelling_create(Arena *arena, const Graph *graph) {
    Spelling *spelling =
        NEW(arena, Spelling, arena, graph, NEW_ARRAY(arena, const char *, graph->node_count),
            NEW_ARRAY(arena, const char *, graph->inputs.count), .symbols = sym_table_create(arena));
    reserve(spelling, RESERVED);
    FOR_NODES (node, graph) { // a variable would hide the module of a leaf function
        const char *dot = node->op && node->op->traits & OP_LEAF ? strchr(node->op->name, '.') : NULL;
        if (dot && node->op->traits & OP_UNKNOWN)
            reserve(spelling, format(arena, "%.*s", (int)(dot - node->op->name), node->op->name));
    }
    Table paths = {0};
    FOR_NODES (node, graph) {
        const char *name = node->name;
        if (node->kind == NODE_GET_ATTR)
            name = spelling->attributes[node->input] =
                claim(arena, &paths, name && *name ? name : stem_of(node));
        if (name) spelling->variables[node->id] = spelling_new_name(spelling, name);
    }
    reserve(spelling, BUILTINS);
    FOR_NODES (node, graph)
        if (!spelling->variables[node->id])
            spelling->variables[node->id] = spelling_new_name(spelling, stem_of(node));
    spelling->subgraphs = subgraphs_of(arena, graph);
    FOR_EACH (inner, spelling->subgraphs)
        map_set(arena, &spelling->subgraph_names, *inner, claim(arena, &paths, (*inner)->owner->graph->name));
    return spelling;
}

const char *spelling_subgraph(const Spelling *spelling, const Subgraph *subgraph) {
    return map_get(&spelling->subgraph_names, subgraph);
}

bool is_implicit_input(const Graph *graph, const Node *node) {
    if (node->kind != NODE_GET_ATTR || !graph->inputs.items[node->input].is_random_state) return false;
    if (!same_string(node->name, "_random_state")) return false;
    SCRATCH_ARENA(scratch);
    Slots uses = {0};
    FOR_NODES (user, graph) value_find_nodes(scratch, &user->args, &uses);
    FOR_EACH (use, uses)
        if ((*use)->node == node) return false;
    return true;
}

// Types

static const Sym *copy_sym(Spelling *spelling, const Sym *sym) {
    if (sym->kind == SYM_CONSTANT) return sym_constant(spelling->symbols, sym->type, sym->hint);
    if (sym->kind == SYM_SYMBOL) {
        const Symbol *symbol = &sym->table->symbols.items[sym->symbol];
        if (symbol->replacement) return spelling_sym(spelling, symbol->replacement);
        return sym_symbol(spelling->symbols, symbol->name, sym->type, sym->hint, sym->range, symbol->origin);
    }
    const Sym **operands = NEW_ARRAY(spelling->arena, const Sym *, sym->count);
    for (int i = 0; i < sym->count; i++) operands[i] = spelling_sym(spelling, sym->operands[i]);
    return sym_rebuild(sym, operands);
}

const Sym *spelling_sym(Spelling *spelling, const Sym *sym) {
    const Sym *copy = map_get(&spelling->copies, sym);
    if (!copy) map_set(spelling->arena, &spelling->copies, sym, copy = copy_sym(spelling, sym));
    return copy;
}

static Dims copy_dims(Spelling *spelling, Dims dims) {
    for (int d = 0; d < dims.rank; d++) dims.at[d] = spelling_sym(spelling, dims.at[d]);
    return dims;
}

static const Type *copy_type(Spelling *spelling, const Type *type) {
    Type *copy = arena_copy(spelling->arena, type, sizeof *type);
    copy->sizes = copy_dims(spelling, type->sizes);
    if (type->kind == TYPE_SYM) copy->sym = spelling_sym(spelling, type->sym);
    copy->items = NEW_ARRAY(spelling->arena, const Type *, type->count);
    for (int i = 0; i < type->count; i++) copy->items[i] = copy_type(spelling, type->items[i]);
    return copy;
}

static void spell_type(Text *text, Spelling *spelling, const Type *type, bool with_strides) {
    const Type *copy = copy_type(spelling, type);
    type_print(text, copy);
    if (!with_strides || type->strides.rank == 0) return;
    Dims strides = copy_dims(spelling, type->strides), contiguous = strides_contiguous(&copy->sizes);
    if (!strides_same(&copy->sizes, &strides, &contiguous))
        text_add(text, "%scpu", dims_text(spelling->arena, &strides));
}

const char *spelling_annotation(Spelling *spelling, const Node *node) {
    const Type *type = declared_type(node);
    bool is_input = node->kind != NODE_CALL;
    if (!type || (is_input && node->annotation)) return node->annotation;
    Text text = {spelling->arena};
    spell_type(&text, spelling, type, is_input);
    return text_string(&text);
}

// Calls

const PythonModule python_modules[PYTHON_MODULE_COUNT] = {
    {"functional.", "torch.nn.functional."},
    {"autocast_mode.", "torch.amp.autocast_mode."},
    {"grad_mode.", "torch.autograd.grad_mode."},
    {"Tensor.", "torch.Tensor."},
    {"_C.", "torch._C."},
    {"torch.", "torch."},
    {"operator.", "operator."},
    {"math.", "math."},
    {"builtins.", ""},
};

const char *function_name(Arena *arena, const Op *op) {
    if (op->traits & OP_UNKNOWN || !strchr(op->name, '.')) return op->name;
    for (int i = 0; i < PYTHON_MODULE_COUNT; i++)
        if (after_prefix(op->name, python_modules[i].space))
            return format(arena, "%s%s", python_modules[i].module, op->short_name);
    if (after_prefix(op->name, "higher_order."))
        return format(arena, "torch.ops.higher_order.%s", op->short_name);
    return format(arena, "torch.ops.%s", op->name);
}

// A list that the schema lets one number stand for has been spelt out since.
static bool is_default(const Parameter *parameter, Value value) {
    Value fallback = parameter->default_value;
    if (!parameter->has_default || value.kind == VALUE_SYM) return false;
    if (!is_nest(value) || !is_literal_number(fallback))
        return value.count == fallback.count && value_equal(fallback, value);
    FOR_EACH (item, value)
        if (!is_literal_number(*item) || !value_equal(*item, fallback)) return false;
    return value.count == parameter->list_length;
}

Value written_arguments(Arena *arena, const Node *call) {
    const Parameter *parameters = call->op->parameters;
    int positional = 0;
    for (int i = 0; i < call->args.count; i++)
        if (!parameters[i].is_keyword_only && !is_default(&parameters[i], call->args.items[i]))
            positional = i + 1;
    Vec(Value) written = {0};
    for (int i = 0; i < call->args.count; i++) {
        Value arg = call->args.items[i];
        if (parameters[i].is_variadic && is_nest(arg) && !(arg.count && is_nest(arg.items[0])))
            FOR_EACH (item, arg) PUSH(arena, written, *item);
        else if (i < positional || !is_default(&parameters[i], arg))
            PUSH(arena, written, value_keyed(i < positional ? NULL : parameters[i].name, arg));
    }
    return (Value){VALUE_TUPLE, written.count, .items = written.items};
}

void spell_string(Text *text, const char *string) {
    Text quoted = {text->arena};
    for (const char *c = string; *c; c++) text_add(&quoted, "%s%c", *c == '\'' || *c == '\\' ? "\\" : "", *c);
    text_add(text, "'%s'", as_visible(text->arena, text_string(&quoted)));
}

const char *spell_attribute(Arena *arena, const char *owner, const char *path) {
    for (const char *end = NULL; !end || *end; path = end + 1) {
        end = strchrnul(path, '.');
        const char *part = format(arena, "%.*s", (int)(end - path), path);
        Text quoted = {arena};
        spell_string(&quoted, part);
        owner = same_string(part, as_identifier(arena, part))
                    ? format(arena, "%s.%s", owner, part)
                    : format(arena, "getattr(%s, %s)", owner, text_string(&quoted));
    }
    return owner;
}

void spell_value(Text *text, Value value, OperandSpeller *speller, void *user) {
    if (value.kind == VALUE_NODE || value.kind == VALUE_SYM || value.kind == VALUE_SUBGRAPH) {
        text_add(text, "%s", speller(user, value));
    } else if (value.kind == VALUE_STRING) {
        spell_string(text, value.text);
    } else if (!is_nest(value)) {
        text_add(text, "%s", describe(text->arena, value));
    } else {
        const char *brackets = value.kind == VALUE_LIST ? "[]" : value.kind == VALUE_TUPLE ? "()" : "{}";
        text_add(text, "%c", brackets[0]);
        for (int i = 0; i < value.count; i++) {
            if (i) text_add(text, ", ");
            if (value.kind == VALUE_DICT) spell_string(text, value.items[i].key);
            if (value.kind == VALUE_DICT) text_add(text, ": ");
            spell_value(text, value.items[i], speller, user);
        }
        text_add(text, "%s%c", value.kind == VALUE_TUPLE && value.count == 1 ? "," : "", brackets[1]);
    }
}

void spell_arguments(Text *text, Value arguments, OperandSpeller *speller, void *user) {
    FOR_EACH (argument, arguments) {
        if (argument > arguments.items) text_add(text, ", ");
        if (argument->key) text_add(text, "%s = ", argument->key);
        spell_value(text, *argument, speller, user);
    }
}
