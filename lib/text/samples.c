#include "lib/text/samples.h"

#include <math.h>
#include <string.h>

#include "lib/ops/nn/generator.h"
#include "lib/tensor/safetensors.h"
#include "lib/trace/bindings.h"

// Symbols

// Sizes that differ come first, as they show more mistakes; then equal ones with many divisors; then tiny
// ones.
static const struct {
    int64_t first, step;
} attempts[] = {{8, 4}, {16, 0}, {24, 0}, {64, 0}, {2, 0}, {1, 0}};

typedef struct Sample {
    const SymTable *table;
    Number *values;
    bool *is_chosen;
} Sample;

static bool holds(const Sample *sample, const Sym *condition) {
    return sym_evaluate(condition, sample->values).integer;
}

typedef Vec(const Sym *) Leaves;

static void find_leaves(Arena *arena, const Sym *sym, Leaves *leaves) {
    if (!sym->count && sym->type == NUMBER_INT) PUSH(arena, *leaves, sym);
    for (int i = 0; i < sym->count; i++) find_leaves(arena, sym->operands[i], leaves);
}

// Moves one symbol of a broken guard to a value near one of the guard's own numbers, if that mends it.
static void mend(Sample *sample, const Sym *condition) {
    if (holds(sample, condition)) return;
    if (condition->kind == SYM_AND) {
        for (int i = 0; i < condition->count; i++) mend(sample, condition->operands[i]);
        return;
    }
    SCRATCH_ARENA(scratch);
    Leaves leaves = {0};
    find_leaves(scratch, condition, &leaves);
    FOR_EACH (moved, leaves) {
        if ((*moved)->kind != SYM_SYMBOL || sample->is_chosen[(*moved)->symbol]) continue;
        int64_t *value = &sample->values[(*moved)->symbol].integer, old = *value;
        FOR_EACH (leaf, leaves) {
            int64_t near = sym_evaluate(*leaf, sample->values).integer;
            for (int shift = 0; shift < 3 && near > 0 && near < INT32_MAX; shift++) {
                *value = near + (shift == 2 ? -1 : shift);
                if (holds(sample, condition)) return;
            }
            *value = old;
        }
    }
}

// A stride that is a symbol of its own is made to step over all that the other strides reach.
static void choose_strides(const Type *type, Sample *sample) {
    int64_t reach = 1;
    for (int is_open = 0; is_open < 2; is_open++) {
        for (int d = type->strides.rank - 1; d >= 0; d--) {
            const Sym *stride = type->strides.at[d];
            if (is_open != (stride->kind == SYM_SYMBOL && !sample->is_chosen[stride->symbol] &&
                            sample->table->symbols.items[stride->symbol].origin.facet == ORIGIN_STRIDE))
                continue;
            if (is_open) sample->values[stride->symbol].integer = reach;
            uint64_t size = sym_evaluate(type->sizes.at[d], sample->values).integer;
            reach = (int64_t)(reach + (MAX(size, 1) - 1) * sym_evaluate(stride, sample->values).integer);
        }
    }
}

// Gives whether the guards hold.
static bool fill(Sample *sample, const Graph *graph, int attempt) {
    FOR_EACH (symbol, sample->table->symbols) {
        int index = symbol->sym->symbol;
        if (sample->is_chosen[index]) continue;
        int64_t size = attempts[attempt].first + attempts[attempt].step * (index % 6);
        sample->values[index] = symbol->sym->type == NUMBER_REAL
                                    ? (Number){.real = 0.1}
                                    : (Number){symbol->origin.facet <= ORIGIN_SIZE ? size : 0};
    }
    FOR_EACH (guard, sample->table->guards) mend(sample, guard->condition);
    FOR_EACH (input, graph->inputs)
        if (declared_type(input->node)) choose_strides(declared_type(input->node), sample);
    FOR_EACH (guard, sample->table->guards)
        if (!holds(sample, guard->condition)) return false;
    return true;
}

static void choose(Sample *sample, const SymbolChoice *choice) {
    FOR_EACH (symbol, sample->table->symbols) {
        if (!same_string(symbol->name, choice->name)) continue;
        const Sym *sym = symbol->sym;
        double value = choice->value;
        REQUIRE(sym->type == NUMBER_REAL ||
                    (value == floor(value) && fabs(value) < 0x1p53 && value >= (double)sym->range.low),
                SJ_ERROR_ARGUMENT, "%s cannot be %g", symbol->name, value);
        sample->values[sym->symbol] =
            sym->type == NUMBER_REAL ? (Number){.real = value} : (Number){(int64_t)value};
        sample->is_chosen[sym->symbol] = true;
        return;
    }
    fail(SJ_ERROR_ARGUMENT, "no input of the graph has the symbol '%s'", choice->name);
}

Number *sample_symbols(Arena *arena, sj_context *context, const Graph *graph, const SymbolChoice *choices,
                       int count) {
    int symbol_count = graph->symbols->symbols.count;
    Sample sample = {graph->symbols, NEW_ARRAY(arena, Number, symbol_count),
                     NEW_ARRAY(arena, bool, symbol_count)};
    for (int i = 0; i < count; i++) choose(&sample, &choices[i]);
    for (int attempt = 0; symbol_count && attempt < COUNT_OF(attempts); attempt++)
        if (fill(&sample, graph, attempt) && graph_try_infer(context, graph, sample.values, NULL))
            return sample.values;
    fill(&sample, graph, 0);
    return sample.values;
}

// Tensors

static sj_tensor *owned_tensor(Arena *arena, sj_dtype dtype, int rank, const int64_t *sizes,
                               const int64_t *strides) {
    Array geometry = array_describe(dtype, rank, sizes, strides);
    sj_tensor *tensor = tensor_allocate(&geometry);
    ARENA_OWN(arena, sj_tensor_release, tensor);
    memset(tensor->memory->bytes, 0, tensor->memory->size);
    return tensor;
}

sj_data sample_input(Arena *arena, const Node *input, const Number *symbols, double low, uint64_t seed) {
    const Type *type = declared_type(input);
    INVARIANT(type);
    if (type->kind == TYPE_SYM) return data_number(type->sym->type, sym_evaluate(type->sym, symbols));
    if (type->kind == TYPE_HANDLE) return sj_data_handle(NULL);
    int64_t sizes[SJ_MAX_RANK], strides[SJ_MAX_RANK];
    dims_evaluate(&type->sizes, symbols, sizes);
    dims_evaluate(&type->strides, symbols, strides);
    sj_tensor *tensor =
        owned_tensor(arena, type->dtype, type->sizes.rank, sizes, type->strides.rank ? strides : NULL);
    sj_dtype part = dtype_part(type->dtype);
    for (size_t i = 0; i < tensor->memory->size / sj_dtype_size(part); i++) {
        uint64_t bits = philox(seed, input->input, i);
        Number real = {.real = low + (1 - low) * ldexp((double)(bits >> 11), -53)};
        element_store(tensor->array.data, part, (int64_t)i,
                      dtype_is_real(part) ? real : (Number){(int64_t)(bits & 1)});
    }
    return sj_data_tensor(tensor);
}

// False if the sizes do not tell what the strides are.
static bool declared_strides(const Type *type, const Array *array, int64_t *strides) {
    SCRATCH_ARENA(scratch);
    const SymTable *table = type->sizes.at[0]->table;
    Bindings bindings = bindings_create(scratch, table, sym_table_create(scratch));
    Sample sample = {table, NEW_ARRAY(scratch, Number, table->symbols.count),
                     NEW_ARRAY(scratch, bool, table->symbols.count)};
    for (int d = 0; d < array->rank; d++)
        bindings_solve(&bindings, type->sizes.at[d], sym_int(bindings.to, array->sizes[d]));
    for (int i = 0; i < table->symbols.count; i++)
        if (bindings.of[i]) sample.values[i] = bindings.of[i]->hint;
    for (int d = 0; d < array->rank; d++) {
        const Sym *stride = type->strides.at[d];
        bool is_open =
            stride->kind == SYM_SYMBOL && table->symbols.items[stride->symbol].origin.facet == ORIGIN_STRIDE;
        if (!is_open && !bindings_cover(&bindings, stride)) return false;
    }
    choose_strides(type, &sample);
    dims_evaluate(&type->strides, sample.values, strides);
    return true;
}

sj_tensor *with_declared_strides(Arena *arena, const Node *input, sj_tensor *tensor) {
    const Type *type = declared_type(input);
    if (!type) return tensor;
    const Array wanted = stored_as_wanted(tensor, type->dtype, type->sizes.rank), *array = &wanted;
    if (wanted.dtype != tensor->array.dtype) {
        tensor = tensor_over(tensor->memory, array);
        ARENA_OWN(arena, sj_tensor_release, tensor);
    }
    int64_t strides[SJ_MAX_RANK];
    if (!array->rank || type->strides.rank != array->rank || !declared_strides(type, array, strides) ||
        memcmp(strides, array->strides, array->rank * sizeof *strides) == 0)
        return tensor;
    sj_tensor *copy = owned_tensor(arena, array->dtype, array->rank, array->sizes, strides);
    array_copy(&copy->array, array);
    Array given = array_as_pairs(array), kept = array_as_pairs(&copy->array);
    FOR_POSITIONS (index, &given)
        REQUIRE(array_load(&given, index, given.rank).integer == array_load(&kept, index, kept.rank).integer,
                SJ_ERROR_VALUE,
                "the strides of '%s' put several elements in one place, but its data has them differ",
                input->name);
    return copy;
}
