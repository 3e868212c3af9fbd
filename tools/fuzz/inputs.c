// A program's arguments. Their elements depend on the program and the sizing alone.
#include <sys/mman.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

static Array geometry_of(const Program *program, int input, int sizing) {
    if (input == POOL) return array_describe(SJ_F32, 1, &program->most_elements, NULL);
    const Operand *operand = &program->operands[input];
    int64_t sizes[MOST_RANK], strides[MOST_RANK], stride = 1;
    for (int i = 0; i < operand->rank; i++) {
        int d = (operand->innermost - i + operand->rank) % operand->rank;
        sizes[d] = program->sizes[sizing][operand->letters[d]];
        strides[d] = stride;
        stride = stride * MAX(1, sizes[d]) + (i ? 0 : operand->gap);
    }
    return array_describe(operand->dtype, operand->rank, sizes, strides);
}

typedef struct Mapping {
    char *start;
    size_t size;
} Mapping;

static void unmap(Mapping *mapping) {
    munmap(mapping->start, mapping->size);
}

static Memory *guarded_memory(Arena *arena, size_t size, bool is_guarded_before) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size_t)round_up((int64_t)size, (int64_t)page);
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED, SJ_ERROR_MEMORY, "cannot map %zu bytes", size);
    ARENA_OWN(arena, unmap, NEW(arena, Mapping, start, usable + 2 * page));
    REQUIRE(!mprotect(start + page, usable, PROT_READ | PROT_WRITE), SJ_ERROR_MEMORY, "cannot open pages");
    return memory_borrow(start + page + (is_guarded_before ? 0 : usable - size), size, NULL, NULL);
}

static void fill(const Memory *memory, sj_dtype dtype, Dice dice) {
    int64_t count = (int64_t)(memory->size / sj_dtype_size(dtype));
    for (int64_t i = 0; i < count; i++) {
        Number number = {.integer = roll(&dice, 2 * INPUT_BOUND + 1) - INPUT_BOUND};
        element_store(memory->bytes, dtype, i, element_convert(number, NUMBER_INT, dtype));
    }
}

// Operands that overlap have one geometry, and each starts an element after the one before.
static Inputs lay_out(Arena *arena, const Program *program, int sizing, bool is_fake,
                      bool is_guarded_before) {
    Inputs inputs;
    for (int first = 0, end = 1; first < INPUTS; first = end++) {
        while (end < OPERANDS && program->operands[end].overlaps) end++;
        Array array = geometry_of(program, first, sizing);
        size_t element = sj_dtype_size(array.dtype);
        size_t size = array_span(&array) + element * (size_t)(end - first - 1);
        Memory *memory = is_fake ? memory_fake(size) : guarded_memory(arena, size, is_guarded_before);
        ARENA_OWN(arena, memory_release, memory);
        if (!is_fake) fill(memory, array.dtype, (Dice){hash_word(program->seed, (uint64_t)first)});
        for (int i = first; i < end; i++) {
            array.data = memory->bytes + element * (size_t)(i - first);
            inputs.args[i] = sj_data_tensor(tensor_over(memory, &array));
            ARENA_OWN(arena, sj_tensor_release, inputs.args[i].tensor);
        }
    }
    return inputs;
}

Inputs inputs_create(Arena *arena, const Program *program, int sizing, bool is_guarded_before) {
    return lay_out(arena, program, sizing, false, is_guarded_before);
}

Inputs inputs_fake(Arena *arena, const Program *program, int sizing) {
    return lay_out(arena, program, sizing, true, false);
}
