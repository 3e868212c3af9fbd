// Loops, conditionals, and the variables that they carry.
#include "jit/ssa/emit.h"

struct Mutable {
    Ref value;
    Region *region; // the innermost one that has seen it
};

Mutable *ssa_mutable(Ref initial) {
    Function *f = function_of(initial);
    return NEW(f->arena, Mutable, initial, f->current);
}

// Carries the variable into each region that was opened since it was last touched.
static void carry_into(Mutable *variable, Region *region) {
    if (variable->region == region) return;
    INVARIANT(region->outer);
    carry_into(variable, region->outer);
    Function *f = region->function;
    Ref entering = variable->value;
    Ref carry =
        instruction_create(f, (Instruction){SSA_CARRY, entering->type, .count = 2,
                                            .operands = (Ref[]){entering, entering}, .region = region});
    PUSH(f->arena, region->carries, carry);
    PUSH(f->arena, region->mutables, variable);
    *variable = (Mutable){carry, region};
}

Ref ssa_get(Mutable *variable) {
    carry_into(variable, variable->region->function->current);
    return variable->value;
}

void ssa_set(Mutable *variable, Ref value) {
    variable->value = ssa_splat(value, ssa_get(variable)->type.lanes);
}

static Ref open_region(Opcode opcode, const Ref *operands, int count) {
    Function *f = function_of(operands[0]);
    Ref owner = instruction_create(
        f, (Instruction){opcode, scalar_of(VOID), .count = count, .operands = (Ref *)operands});
    owner->body = NEW(f->arena, Region, f, f->current, f->current->depth + 1);
    f->current = owner->body;
    return owner;
}

Ref ssa_open_loop(Ref from, Operand below, Operand step) {
    Function *f = function_of(from);
    Ref end = operand_as(f, below, from->type), stride = operand_as(f, step, from->type);
    int64_t length = 0, known_step = 0;
    if (ssa_is_constant(ssa_sub(end, from), &length)) {
        if (length <= 0) return NULL;
        if (ssa_is_constant(stride, &known_step) && length <= known_step) return from;
    }
    Ref loop = open_region(SSA_LOOP, SSA_REFS_(from, end, stride));
    loop->body->index = instruction_create(f, (Instruction){SSA_INDEX, from->type, .region = loop->body});
    return loop;
}

Ref ssa_open_if(Ref condition) {
    int64_t known = 0;
    if (ssa_is_constant(condition, &known)) return known ? condition : NULL;
    return open_region(SSA_IF, &condition, 1);
}

Ref ssa_loop_index(Ref loop) {
    return loop && loop->body ? loop->body->index : loop;
}

Ref ssa_close(Ref open) {
    Region *region = open->body;
    if (!region) return NULL;
    Function *f = region->function;
    INVARIANT(f->current == region);
    f->current = region->outer;
    instruction_append(f->current, open);
    for (int i = 0; i < region->carries.count; i++) {
        Ref carry = region->carries.items[i];
        Mutable *variable = region->mutables.items[i];
        carry->operands[1] = variable->value;
        Ref result =
            instruction_emit(f, (Instruction){SSA_RESULT, carry->type, .count = 1, .operands = &carry});
        *variable = (Mutable){result, f->current};
    }
    return NULL;
}
