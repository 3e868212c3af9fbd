// What a step keeps: its state, a struct that the caller owns, and its literals, which are in the object.
//
// The state is all that the user names, used or not, and whatever else the step captured. Names with one
// tensor share a member.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "jit/aot/export.h"
#include "lib/base/strings.h"
#include "lib/train/checkpoint.h"

enum { LONGEST_NAME = 250 }; // which the header's parser can hold

typedef struct Member {
    const char *name, *identifier;
    Array array;
    int input; // -1 if the step does not use it
    int order;
} Member;

typedef Vec(Member) Members;

// Empty tensors have no addresses to tell them apart, and nothing that could be shared.
static bool same_elements(const sj_tensor *a, const sj_tensor *b) {
    const Array *x = &a->array, *y = &b->array;
    return a == b ||
           (array_count(x) && x->data == y->data && x->dtype == y->dtype && array_same_sizes(x, y) &&
            memcmp(x->strides, y->strides, x->rank * sizeof *x->strides) == 0);
}

static const NamedTensor *first_name(const Safetensors *named, const sj_tensor *tensor) {
    FOR_EACH (entry, named->tensors)
        if (same_elements(entry->tensor, tensor)) return entry;
    return NULL;
}

static Safetensors named_by_user(const Export *x) {
    const sj_export_options *options = &x->options;
    Safetensors named = {x->arena};
    if (options->model)
        named = checkpoint_contents(x->arena, options->model, true);
    else
        safetensors_add_metadata(&named, "format", "pt");
    safetensors_add_metadata(&named, EXPORTED_STATE_KEY, EXPORTED_STATE_FORMAT);
    for (int i = 0; i < options->state_count; i++)
        safetensors_add(&named, options->state[i].key, options->state[i].tensor);
    return named;
}

bool state_is_named(const Export *x, const sj_tensor *tensor) {
    for (int i = 0; tensor && i < x->options.state_count; i++)
        if (same_elements(x->options.state[i].tensor, tensor)) return true;
    return false;
}

static void name_captured(const Export *x, Safetensors *named, const Input *input) {
    const char *base = input->is_random_state
                           ? "random/state"
                           : format(x->arena, "%s%s", x->options.model ? "captured/" : "", input->node->name);
    const char *name = base;
    for (int number = 1; safetensors_find(named, name); number++)
        name = format(x->arena, "%s_%d", base, number);
    tensor_require_data(input->tensor);
    safetensors_add(named, name, input->tensor);
}

// Wider elements come first in a file.
static void find_state(Export *x) {
    Safetensors named = named_by_user(x);
    FOR_EACH (input, x->graph->inputs) {
        const sj_tensor *tensor = x->given.items[input->node->input];
        if (!tensor || input->is_literal) continue;
        if (input->tensor && !first_name(&named, tensor)) name_captured(x, &named, input);
        x->is_state[input->node->input] = first_name(&named, tensor);
    }
    x->state = (Safetensors){x->arena};
    x->state.metadata = named.metadata;
    for (size_t width = sj_dtype_size(SJ_C128); width; width /= 2)
        FOR_EACH (entry, named.tensors)
            if (sj_dtype_size(entry->tensor->array.dtype) == width)
                safetensors_add(&x->state, entry->name, entry->tensor);
}

static int64_t member_bytes(const Member *member) {
    return (int64_t)MAX(array_span(&member->array), sj_dtype_size(member->array.dtype));
}

static int64_t alignment_after(const Member *member) {
    int64_t bytes = member_bytes(member);
    return MIN(bytes & -bytes, CACHE_LINE);
}

// In this order no member needs padding, and all that fill whole cache lines start at one.
static int roundest_first(const void *left, const void *right) {
    const Member *a = left, *b = right;
    return alignment_after(a) != alignment_after(b) ? (int)(alignment_after(b) - alignment_after(a))
                                                    : a->order - b->order;
}

static void declare_members(Export *x, Members members) {
    members.items = arena_copy(x->arena, members.items, members.count * sizeof(Member));
    qsort(members.items, members.count, sizeof(Member), roundest_first);
    Arena *arena = x->arena;
    FOR_EACH (member, members) {
        const Array *array = &member->array;
        const char *declaration =
            format(arena, "%s %s[%" PRId64 "];", c_element_type(array->dtype), member->identifier,
                   member_bytes(member) / (int64_t)sj_dtype_size(array->dtype));
        text_add(&x->members, "    %-44s // %s: %s[%s]", declaration, c_comment(arena, member->name),
                 sj_dtype_name(array->dtype), integers_text(arena, array->sizes, array->rank));
        if (!array_is_contiguous(array))
            text_add(&x->members, ", strides [%s]", integers_text(arena, array->strides, array->rank));
        text_add(&x->members, "%s\n", member->input < 0 ? ", which the step does not use" : "");
    }
}

static Member make_member(Export *x, const NamedTensor *entry, Names *scope) {
    const Array *array = &entry->tensor->array;
    Member member = {entry->name, c_declare(x->arena, scope, entry->name),
                     array_describe(array->dtype, array->rank, array->sizes, NULL), -1, scope->count};
    FOR_EACH (input, x->graph->inputs) {
        int index = input->node->input;
        if (!x->is_state[index] || input->twin || !same_elements(x->given.items[index], entry->tensor))
            continue;
        const Dims *sizes = &input->node->type->sizes;
        for (int d = 0; d < sizes->rank; d++)
            REQUIRE(sym_is_constant(sizes->at[d]), SJ_ERROR_ARGUMENT,
                    "'%s' is state, so its sizes cannot be dynamic", entry->name);
        REQUIRE(member.input < 0, SJ_ERROR_UNSUPPORTED, "'%s' reaches the step as two tensors, '%s' and '%s'",
                entry->name, x->graph->inputs.items[MAX(member.input, 0)].node->name, input->node->name);
        x->writes_state |= export_layout(x)->is_written[index];
        member.array = *array;
        member.input = index;
    }
    return member;
}

// Its sizes, and then its strides.
static const char *shape_array(Export *x, Names *shapes, const Array *array) {
    if (!array->rank) return "NULL, NULL";
    const char *shape = format(x->arena, "%s, %s", integers_text(x->arena, array->sizes, array->rank),
                               integers_text(x->arena, array->strides, array->rank));
    int index = 0;
    while (index < shapes->count && !same_string(shapes->items[index], shape)) index++;
    const char *name = format(x->arena, "%s_shape%d_", x->name, index);
    if (index == shapes->count) {
        PUSH(x->arena, *shapes, shape);
        text_add(&x->tables, "static const int64_t %s[] = {%s};\n", name, shape);
    }
    return format(x->arena, "%s, %s + %d", name, name, array->rank);
}

static void describe_entries(Export *x) {
    Members members = {0};
    Names scope = {0}, shapes = {0};
    Table member_of = {0}; // an entry -> the index of its member
    Rows rows = {{x->arena}};
    FOR_EACH (entry, x->state.tensors) {
        REQUIRE(strlen(entry->name) <= LONGEST_NAME, SJ_ERROR_UNSUPPORTED,
                "the name '%.40s...' is longer than %d bytes", entry->name, LONGEST_NAME);
        const NamedTensor *first = first_name(&x->state, entry->tensor);
        if (first == entry) {
            map_set(x->arena, &member_of, entry, NEW(x->arena, int, members.count));
            PUSH(x->arena, members, make_member(x, entry, &scope));
        }
        const Member *member = &members.items[*(int *)map_get(&member_of, first)];
        add_row(&rows, "{%s, offsetof(%s_state, %s), %s, %d, %s, %d}", c_string(x->arena, entry->name),
                x->name, member->identifier, c_dtype(member->array.dtype), member->array.rank,
                shape_array(x, &shapes, &member->array),
                member->input < 0 ? -1 : export_layout(x)->first_input_slot + member->input);
    }
    declare_members(x, members);
    define_array(x, "sjx_entry", "entries", &rows);

    int64_t bytes = 0;
    size_t alignment = 1;
    FOR_EACH (member, members) {
        bytes += member_bytes(member);
        alignment = MAX(alignment, sj_dtype_size(dtype_part(member->array.dtype)));
    }
    x->state_slot = frame_new_slot(x);
    add_row(&x->buffers, "{\"state\", %d, %d, %zu, %s}", x->state_slot,
            frame_slot(x, sym_int(x->graph->symbols, bytes)), alignment, x->writes_state ? "true" : "false");
}

static void gather_literals(Export *x) {
    size_t capacity = 0;
    bool has_literals = false;
    FOR_EACH (input, x->graph->inputs) {
        if (input->is_literal) capacity += round_up((int64_t)array_span(&input->tensor->array), CACHE_LINE);
        has_literals |= input->is_literal;
    }
    if (!has_literals) return;
    x->literals.data = arena_allocate(x->arena, capacity + 1);
    FOR_EACH (input, x->graph->inputs) {
        if (!input->is_literal) continue;
        Array copy = input->tensor->array;
        copy.data = x->literals.data + x->literals.size;
        array_copy(&copy, &input->tensor->array);
        text_add(&x->bind, "    sjx_set_pointer_(frame + %d, $prefix_literals + %zu);\n",
                 export_layout(x)->first_input_slot + input->node->input, x->literals.size);
        x->literals.size += round_up((int64_t)array_span(&copy), CACHE_LINE);
    }
}

void state_describe(Export *x) {
    x->is_state = NEW_ARRAY(x->arena, bool, x->graph->inputs.count);
    find_state(x);
    if (x->state.tensors.count) describe_entries(x);
    gather_literals(x);
}
