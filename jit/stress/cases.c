// Draws the arguments of a storm's calls. Most cases change only sizes, offsets and numbers, and a few also
// one tensor's layout or one pair's aliasing. If all changed at once, no variant would ever be hit twice.
#include "jit/stress/cases.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/ops/nn/generator.h"
#include "lib/trace/handles.h"

// Themes

Graph *trace_uniformly(Arena *arena, sj_function *function, sj_policy uniform, const sj_data *args,
                       int count) {
    IN_TURN(function);
    Policy policy = {uniform};
    FOR_EACH (rule, function->policy.rules)
        PUSH(arena, policy.rules, {rule->inputs, rule->dim, uniform, rule->dimension});
    Trace *t = trace_create(function->context, graph_create(arena, NULL));
    t->make_facet = choose_facet;
    t->dynamic_user = &(Chooser){&policy};
    trace_finish(t, trace_run(t, function->fn, function->user, trace_arguments(t, args, count)));
    trace_forget(t);
    return t->graph;
}

static void find_leaves(Arena *arena, Theme *theme, const sj_data *data) {
    if (data->kind == SJ_KIND_TENSOR) tensor_require_data(data->tensor);
    if (kind_is_nest(data->kind))
        for (int i = 0; i < data->count; i++) find_leaves(arena, theme, &data->items[i]);
    else if (data->kind != SJ_KIND_NONE)
        PUSH(arena, theme->leaves, data);
}

Theme theme_create(Arena *arena, sj_function *function, const sj_data *examples, int count) {
    Theme theme = {sj_data_nest(SJ_KIND_TUPLE, examples, count),
                   .graph = trace_uniformly(arena, function, SJ_DYNAMIC, examples, count)};
    find_leaves(arena, &theme, &theme.examples);
    // This fills the caches of sym_resolve, so that the storm's threads only read them.
    FOR_EACH (input, theme.graph->inputs) {
        const Type *type = input->node->type;
        if (type->sym) sym_resolve(type->sym);
        for (int d = 0; d < type->sizes.rank; d++) sym_resolve(type->sizes.at[d]);
    }
    return theme;
}

// Drawing numbers

typedef struct Dice {
    uint64_t seed, thrown;
} Dice;

static int64_t below(Dice *dice, int64_t limit) {
    return (int64_t)(philox(dice->seed, 0, dice->thrown++) % (uint64_t)limit);
}

static bool one_in(Dice *dice, int64_t cases) {
    return below(dice, cases) == 0;
}

static double fraction(Dice *dice) {
    return (double)below(dice, INT64_C(1) << 53) * 0x1p-53;
}

static int64_t vary_integer(Dice *dice, int64_t example) {
    if (one_in(dice, 3) || example > INT32_MAX || example < INT32_MIN) return example;
    if (one_in(dice, 6)) return below(dice, 2);
    return example < 0 ? below(dice, -2 * example + 1) + 2 * example : 1 + below(dice, 2 * example + 1);
}

static double vary_real(Dice *dice, double example) {
    const double specials[] = {0.0, -0.0, NAN, 1, -example};
    if (one_in(dice, 3)) return example;
    return one_in(dice, 2) ? specials[below(dice, COUNT_OF(specials))]
                           : 2 * fraction(dice) * (example ? example : 1);
}

static Number *draw_symbols(Arena *arena, Dice *dice, const SymTable *table) {
    Number *values = NEW_ARRAY(arena, Number, table->symbols.count);
    bool is_as_given = one_in(dice, 8);
    for (int i = 0; i < table->symbols.count; i++) {
        const Symbol *symbol = &table->symbols.items[i];
        values[i] = symbol->sym->hint;
        if (is_as_given || symbol->sym->type != NUMBER_INT || symbol->origin.facet > ORIGIN_SIZE) continue;
        int64_t drawn = vary_integer(dice, values[i].integer);
        values[i].integer = MAX(symbol->sym->range.low, MIN(drawn, symbol->sym->range.high));
    }
    return values;
}

// Drawing tensors

typedef enum Twist { AS_GIVEN, TRANSPOSED, PADDED, STEPPED, BROADCAST, TWIST_COUNT } Twist;

enum { MOST_OFFSET = 3 };

static Array lay_out(Dice *dice, const Array *example, const int64_t *sizes, Twist twist) {
    int rank = example->rank, inner_first[SJ_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        int place = 0;
        for (int other = 0; other < rank; other++)
            place += example->strides[other] < example->strides[d] ||
                     (example->strides[other] == example->strides[d] && other > d);
        inner_first[twist == TRANSPOSED ? rank - 1 - place : place] = d;
    }
    int64_t strides[SJ_MAX_RANK], inside = twist == STEPPED ? 2 : 1;
    for (int i = 0; i < rank; i++) {
        strides[inner_first[i]] = inside;
        inside *= MAX(1, sizes[inner_first[i]]) + (twist == PADDED && i == 0 ? 1 + below(dice, 3) : 0);
    }
    if (twist == BROADCAST && rank) strides[below(dice, rank)] = 0;
    return array_describe(example->dtype, rank, sizes, strides);
}

static Memory *add_memory(Trial *trial, const char *name, sj_dtype dtype, size_t bytes, Memory *original) {
    Memory *memory = memory_create(bytes);
    ARENA_OWN(&trial->arena, memory_release, memory);
    Array elements = {memory->bytes, dtype, 1, {(int64_t)(bytes / sj_dtype_size(dtype))}, {1}};
    PUSH(&trial->arena, trial->reachable, {arena_string(&trial->arena, name), elements, memory, original});
    return memory;
}

static sj_tensor *add_tensor(Trial *trial, Memory *memory, ptrdiff_t offset, const Array *array,
                             bool requires_grad) {
    sj_tensor *tensor = tensor_over(memory, array);
    ARENA_OWN(&trial->arena, sj_tensor_release, tensor);
    tensor->array.data = memory->bytes + offset;
    tensor->requires_grad = requires_grad;
    return tensor;
}

// The elements are drawn from the example's, so labels stay in range and variances positive.
static void fill_like(Dice *dice, const Array *elements, const Array *example) {
    bool is_empty = array_count(example) == 0;
    for (int64_t i = 0, index[SJ_MAX_RANK]; i < elements->sizes[0]; i++) {
        for (int d = 0; d < example->rank && !is_empty; d++) index[d] = below(dice, example->sizes[d]);
        size_t size = sj_dtype_size(example->dtype);
        char *element = memset((char *)elements->data + i * size, 0, size);
        if (!is_empty)
            memcpy(element, (char *)example->data + array_offset(example, index, example->rank) * size, size);
    }
}

typedef struct Drawing {
    Trial *trial;
    const Theme *theme;
    Dice dice;
    Array *geometries; // by input index
    sj_data *leaves;
    int host, guest; // the second lies in the memory of the first; -1 if none does
} Drawing;

static const sj_tensor *example_tensor(const Drawing *drawing, int input) {
    const sj_data *leaf = drawing->theme->leaves.items[input];
    return leaf->kind == SJ_KIND_TENSOR ? leaf->tensor : NULL;
}

// Now and then one size or integer is varied independently of those that it should match, which tests what
// the trace has specialised or refused.
static void draw_geometries_and_numbers(Drawing *drawing) {
    const Theme *theme = drawing->theme;
    Dice *dice = &drawing->dice;
    const Number *symbols = draw_symbols(&drawing->trial->arena, dice, theme->graph->symbols);
    int count = theme->leaves.count;
    int64_t stray = below(dice, 8 * count), twisted = below(dice, 4 * count);
    for (int i = 0; i < count; i++) {
        const Type *type = theme->graph->inputs.items[i].node->type;
        sj_data *leaf = &drawing->leaves[i];
        *leaf = *theme->leaves.items[i];
        if (leaf->kind == SJ_KIND_FLOAT) leaf->real = vary_real(dice, leaf->real);
        if (leaf->kind == SJ_KIND_BOOL) leaf->integer = below(dice, 2);
        if (leaf->kind == SJ_KIND_INT)
            leaf->integer = i == stray ? vary_integer(dice, leaf->integer)
                                       : sym_evaluate(sym_resolve(type->sym), symbols).integer;
        if (leaf->kind != SJ_KIND_TENSOR) continue;
        int64_t sizes[SJ_MAX_RANK], stray_dim = i == stray ? below(dice, MAX(1, type->sizes.rank)) : -1;
        for (int d = 0; d < type->sizes.rank; d++) {
            sizes[d] = MAX(0, sym_evaluate(sym_resolve(type->sizes.at[d]), symbols).integer);
            if (d == stray_dim) sizes[d] = vary_integer(dice, sizes[d]);
        }
        drawing->geometries[i] = lay_out(dice, &leaf->tensor->array, sizes,
                                         i == twisted ? 1 + below(dice, TWIST_COUNT - 1) : AS_GIVEN);
    }
}

static void draw_aliasing(Drawing *drawing) {
    int count = drawing->theme->leaves.count;
    for (int tries = one_in(&drawing->dice, 6) ? 8 : 0; tries > 0 && drawing->guest < 0; tries--) {
        int a = (int)below(&drawing->dice, count), b = (int)below(&drawing->dice, count);
        const sj_tensor *first = example_tensor(drawing, a), *second = example_tensor(drawing, b);
        if (!first || !second || first == second || first->array.dtype != second->array.dtype) continue;
        drawing->host = MIN(a, b);
        drawing->guest = MAX(a, b);
    }
}

static sj_tensor *draw_tensor(Drawing *drawing, int input) {
    const Input *traced = &drawing->theme->graph->inputs.items[input];
    const sj_tensor *example = example_tensor(drawing, input);
    const Array *geometry = &drawing->geometries[input];
    Trial *trial = drawing->trial;
    Dice *dice = &drawing->dice;
    size_t element = sj_dtype_size(geometry->dtype), bytes = array_span(geometry);
    ptrdiff_t offset = (ptrdiff_t)element * below(dice, MOST_OFFSET + 1);
    if (input == drawing->guest) {
        sj_tensor *host = drawing->leaves[drawing->host].tensor;
        if (array_same_sizes(&host->array, geometry) && one_in(dice, 2)) return host;
        if (offset + bytes <= host->memory->size)
            return add_tensor(trial, host->memory, offset, geometry, example->requires_grad);
    }
    if (traced->twin) return drawing->leaves[traced->twin->input].tensor;
    if (input == drawing->host) bytes = MAX(bytes, array_span(&drawing->geometries[drawing->guest]));
    Memory *memory =
        add_memory(trial, traced->node->name, geometry->dtype, bytes + (MOST_OFFSET + 1) * element, NULL);
    fill_like(dice, &LAST(trial->reachable).elements, &example->array);
    return add_tensor(trial, memory, offset, geometry, example->requires_grad);
}

static sj_data in_structure(Arena *arena, sj_data example, const sj_data **next_leaf) {
    if (!kind_is_nest(example.kind)) return example.kind == SJ_KIND_NONE ? example : *(*next_leaf)++;
    sj_data *items = NEW_ARRAY(arena, sj_data, example.count);
    for (int i = 0; i < example.count; i++) items[i] = in_structure(arena, example.items[i], next_leaf);
    example.items = items;
    return example;
}

// Trials

void trial_draw(Trial *trial, const Theme *theme, uint64_t seed) {
    Arena *arena = &trial->arena;
    int count = theme->leaves.count;
    Drawing drawing = {trial, theme, {seed}, NEW_ARRAY(arena, Array, count), NEW_ARRAY(arena, sj_data, count),
                       -1,    -1};
    if (count) draw_geometries_and_numbers(&drawing);
    if (count) draw_aliasing(&drawing);
    for (int i = 0; i < count; i++)
        if (drawing.leaves[i].kind == SJ_KIND_TENSOR) drawing.leaves[i].tensor = draw_tensor(&drawing, i);
    trial->args = in_structure(arena, theme->examples, &(const sj_data *){drawing.leaves});
}

void trial_free(Trial *trial) {
    sj_data_release(&trial->result);
    arena_free(&trial->arena);
    *trial = (Trial){0};
}

sj_tensor *trial_stand_in(Trial *trial, const sj_tensor *captured, const char *name) {
    tensor_require_data(captured);
    Memory *original = captured->memory, *copy = map_get(&trial->stand_ins, original);
    if (!copy) {
        ARENA_OWN(&trial->arena, memory_release, memory_retain(original));
        copy = add_memory(trial, name, captured->array.dtype, original->size, original);
        if (original->size) memcpy(copy->bytes, original->bytes, original->size);
        map_set(&trial->arena, &trial->stand_ins, original, copy);
    }
    return add_tensor(trial, copy, (char *)captured->array.data - original->bytes, &captured->array,
                      captured->requires_grad);
}

void trial_describe(Text *text, const Trial *trial, const Theme *theme) {
    Theme own = {0};
    find_leaves(text->arena, &own, &trial->args);
    for (int i = 0; i < own.leaves.count; i++) {
        const sj_data *leaf = own.leaves.items[i];
        NumberType type;
        Number number;
        text_add(text, "%s%s: ", i ? ", " : "", theme->graph->inputs.items[i].node->name);
        if (leaf->kind != SJ_KIND_TENSOR) {
            text_add(text, "%s",
                     data_as_number(leaf, &type, &number) ? describe(text->arena, value_number(type, number))
                                                          : "handle");
            continue;
        }
        const Array *array = &leaf->tensor->array;
        text_add(text, "%s[%s] with strides [%s]", sj_dtype_name(array->dtype),
                 integers_text(text->arena, array->sizes, array->rank),
                 integers_text(text->arena, array->strides, array->rank));
        FOR_EACH (reachable, trial->reachable)
            if (reachable->memory == leaf->tensor->memory)
                text_add(text, " at %" PRId64 " in %s", tensor_offset(leaf->tensor), reachable->name);
    }
}
