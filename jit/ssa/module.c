// Finishing functions: dead-code removal, numbering, and sharing those that are equal.
#include <string.h>
#include <xxhash.h>

#include "jit/ssa/ssa.h"

typedef Vec(Ref) Worklist;
typedef Vec(int64_t) Words;

static void find_effects(Arena *scratch, const Region *region, Worklist *worklist) {
    FOR_INSTRUCTIONS (instruction, region) {
        if (opcode_info[instruction->opcode].form == FORM_EFFECT) PUSH(scratch, *worklist, instruction);
        if (instruction->body) find_effects(scratch, instruction->body, worklist);
    }
}

static void mark_live(Function *function) {
    SCRATCH_ARENA(scratch);
    Worklist worklist = {0};
    find_effects(scratch, function->body, &worklist);
    while (worklist.count) {
        Ref instruction = worklist.items[--worklist.count];
        if (instruction->is_live) continue;
        instruction->is_live = true;
        for (int i = 0; i < instruction->count; i++) PUSH(scratch, worklist, instruction->operands[i]);
    }
}

static void sweep_and_number(Region *region, int *count) {
    if (region->index) region->index->id = (*count)++;
    int kept = 0;
    FOR_EACH (carry, region->carries) {
        if (!(*carry)->is_live) continue;
        (*carry)->id = (*count)++;
        region->carries.items[kept++] = *carry;
    }
    region->carries.count = kept;

    Ref *link = &region->first;
    FOR_INSTRUCTIONS (instruction, region) {
        if (!instruction->is_live) continue;
        *link = region->last = instruction;
        link = &instruction->next;
        instruction->id = (*count)++;
        if (instruction->body) sweep_and_number(instruction->body, count);
    }
    *link = NULL;
}

static void encode_region(Arena *arena, Words *words, const Region *region);

static void encode(Arena *arena, Words *words, const Instruction *instruction) {
    SsaType type = instruction->type;
    PUSH(arena, *words,
         (int64_t)instruction->count << 24 | instruction->opcode << 16 | type.element << 8 | type.lanes);
    PUSH(arena, *words,
         instruction->callee ? instruction->callee->index + 1 : instruction->immediate.integer);
    for (int i = 0; i < instruction->count; i++) PUSH(arena, *words, instruction->operands[i]->id);
    for (int i = 0; instruction->lanes && i < type.lanes; i++) PUSH(arena, *words, instruction->lanes[i]);
    if (instruction->body) encode_region(arena, words, instruction->body);
}

static void encode_region(Arena *arena, Words *words, const Region *region) {
    FOR_EACH (carry, region->carries) encode(arena, words, *carry);
    FOR_INSTRUCTIONS (instruction, region) encode(arena, words, instruction);
    PUSH(arena, *words, -1);
}

static bool same_code(const void *member, const void *key) {
    const Function *a = member, *b = key;
    return a->encoding_size == b->encoding_size && memcmp(a->encoding, b->encoding, a->encoding_size) == 0;
}

typedef struct Named {
    const char *name;
    const Function *function;
} Named;

static bool has_name(const void *named, const void *name) {
    return same_string(((const Named *)named)->name, name);
}

const Function *function_named(const Module *module, const char *name) {
    const Named *named = table_find(&module->by_name, hash_string(name), has_name, name);
    return named ? named->function : NULL;
}

const Function *function_finish(Function *function) {
    Module *module = function->module;
    INVARIANT(function->current == function->body);
    mark_live(function);
    function->instruction_count = 0;
    sweep_and_number(function->body, &function->instruction_count);

    SCRATCH_ARENA(scratch);
    Words words = {0};
    PUSH(scratch, words, function->parameters.count << 8 | function->result << 1 | function->is_entry);
    FOR_EACH (parameter, function->parameters) PUSH(scratch, words, (*parameter)->type.element);
    encode_region(scratch, &words, function->body);
    function->encoding = words.items;
    function->encoding_size = words.count * sizeof(int64_t);

    uint64_t hash = hash_bytes(function->encoding, function->encoding_size);
    Function *shared = table_find(&module->by_encoding, hash, same_code, function);
    if (!shared) {
        function->encoding = arena_copy(module->arena, words.items, function->encoding_size);
        function->index = module->functions.count;
        PUSH(module->arena, module->functions, function);
        table_add(module->arena, &module->by_encoding, hash, shared = function);
    }
    shared->is_hot |= function->is_hot;
    if (!function_named(module, function->name))
        table_add(module->arena, &module->by_name, hash_string(function->name),
                  NEW(module->arena, Named, function->name, shared));
    if (shared != function) arena_free(function->arena);
    return shared;
}

static void absorb(Digest *digest, const void *bytes, size_t size) {
    XXH128_hash_t both[2] = {{digest->low, digest->high}, XXH3_128bits(bytes, size)};
    XXH128_hash_t mixed = XXH3_128bits(both, sizeof both);
    *digest = (Digest){mixed.low64, mixed.high64};
}

Digest module_digest(const Module *module, const char *seed) {
    Digest digest = {0};
    absorb(&digest, seed, strlen(seed));
    FOR_EACH (function, module->functions) {
        absorb(&digest, &(*function)->is_hot, sizeof(bool));
        absorb(&digest, (*function)->name, strlen((*function)->name));
        absorb(&digest, (*function)->encoding, (*function)->encoding_size);
    }
    FOR_EACH (table, module->tables) {
        absorb(&digest, table->integers, table->integers ? table->count * sizeof(int64_t) : 0);
        for (int i = 0; table->functions && i < table->count; i++)
            absorb(&digest, &table->functions[i]->index, sizeof(int));
    }
    return digest;
}
