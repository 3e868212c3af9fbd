// A program's arguments. Their elements depend on the program and the sizing alone.
#include <stdalign.h>
#include <string.h>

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

static void fill(const Memory *memory, sj_dtype dtype, Dice dice) {
    enum { VALUES = 2 * INPUT_BOUND + 1 };
    size_t element = sj_dtype_size(dtype);
    alignas(int64_t) char values[VALUES * sizeof(int64_t)];
    for (int i = 0; i < VALUES; i++)
        element_store(values, dtype, i,
                      element_convert((Number){.integer = i - INPUT_BOUND}, NUMBER_INT, dtype));
    for (size_t at = 0; at < memory->size; at += element)
        memcpy(memory->bytes + at, values + element * (size_t)roll(&dice, VALUES), element);
}

// Operands that overlap have one geometry, and each starts an element after the one before.
static Inputs lay_out(Arena *arena, const Program *program, int sizing, bool is_fake, Fence fence) {
    Inputs inputs;
    for (int first = 0, end = 1; first < INPUTS; first = end++) {
        while (end < OPERANDS && program->operands[end].overlaps) end++;
        Array array = geometry_of(program, first, sizing);
        size_t element = sj_dtype_size(array.dtype);
        size_t size = array_span(&array) + element * (size_t)(end - first - 1);
        Memory *memory = is_fake ? memory_fake(size) : fenced_memory(size, fence);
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

Inputs inputs_create(Arena *arena, const Program *program, int sizing, Fence fence) {
    return lay_out(arena, program, sizing, false, fence);
}

Inputs inputs_fake(Arena *arena, const Program *program, int sizing) {
    return lay_out(arena, program, sizing, true, FENCE_AFTER);
}
