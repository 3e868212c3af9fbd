// SSA as text, for people. Constants are shown where they are used.
#include <inttypes.h>

#include "jit/ssa/ssa.h"

static void print_type(Text *text, SsaType type) {
    static const char *const names[] = {"void", "i1", "i8", "i16", "i32", "i64", "f32", "f64", "ptr"};
    text_add(text, "%s", names[type.element]);
    if (type.lanes > 1) text_add(text, "x%d", type.lanes);
}

static void print_operand(Text *text, const Instruction *value) {
    if (value->opcode != SSA_CONSTANT)
        text_add(text, "%%%d", value->id);
    else if (element_is_real(value->type.element))
        text_add_real(text, value->immediate.real);
    else
        text_add(text, "%" PRId64, value->immediate.integer);
}

static void print_region(Text *text, const Region *region);

static void print_instruction(Text *text, const Instruction *instruction, int depth) {
    const Module *module = instruction->region->function->module;
    text_add(text, "%*s", 4 * depth, "");
    if (instruction->type.element != VOID) {
        text_add(text, "%%%d: ", instruction->id);
        print_type(text, instruction->type);
        text_add(text, " = ");
    }
    text_add(text, "%s", opcode_info[instruction->opcode].name);
    if (instruction->opcode == SSA_PARAMETER) text_add(text, " %" PRId64, instruction->immediate.integer);
    if (instruction->opcode == SSA_TABLE)
        text_add(text, " %s", module->tables.items[instruction->immediate.integer].name);
    if (instruction->opcode == SSA_LOOP) text_add(text, " %%%d in", instruction->body->index->id);
    if (instruction->callee) text_add(text, " %s.%d", instruction->callee->name, instruction->callee->index);
    for (int i = 0; i < instruction->count; i++) {
        text_add(text, "%s", i ? ", " : " ");
        print_operand(text, instruction->operands[i]);
    }
    for (int i = 0; instruction->lanes && i < instruction->type.lanes; i++)
        text_add(text, "%s%d", i ? " " : " : ", instruction->lanes[i]);
    if (instruction->opcode == SSA_OFFSET) text_add(text, " * %" PRId64, instruction->immediate.integer);
    text_add(text, "\n");
    if (instruction->body) print_region(text, instruction->body);
}

static void print_region(Text *text, const Region *region) {
    FOR_EACH (carry, region->carries) print_instruction(text, *carry, region->depth + 1);
    FOR_INSTRUCTIONS (instruction, region)
        if (instruction->opcode != SSA_CONSTANT) print_instruction(text, instruction, region->depth + 1);
}

void module_print(Text *text, const Module *module) {
    FOR_EACH (function, module->functions) {
        text_add(text, "function %s.%d\n", (*function)->name, (*function)->index);
        print_region(text, (*function)->body);
        text_add(text, "\n");
    }
    FOR_EACH (table, module->tables) {
        text_add(text, "table %s:", table->name);
        for (int i = 0; i < table->count; i++) {
            if (table->functions)
                text_add(text, " %s.%d", table->functions[i]->name, table->functions[i]->index);
            else
                text_add(text, " %" PRId64, table->integers[i]);
        }
        text_add(text, "\n");
    }
}
