// Rewrites a module's F64 instructions in place, as calls of the functions on pairs.
//
// An instruction keeps its identity, so its users need no change; what it needs first is inserted ahead of
// it. Types change only in a second walk, so that the first can still tell what was an F64.
#include "jit/ssa/pairs.h"

#include "jit/ssa/emit.h"

typedef struct Rewriter {
    const PairFunctions *pairs;
    Function *function;
    Ref *link; // that points at the present instruction
} Rewriter;

static Ref insert(Rewriter *r, Instruction instruction) {
    Ref present = *r->link, inserted = instruction_create(r->function, instruction);
    inserted->region = present->region;
    inserted->next = present;
    *r->link = inserted;
    r->link = &inserted->next;
    return inserted;
}

static Ref insert_call(Rewriter *r, const Function *callee, Ref *operands, int count) {
    SsaType type = {callee->result, operands[0]->type.lanes};
    return insert(r, (Instruction){SSA_CALL, type, .count = count, .operands = operands, .callee = callee});
}

// Inserts the instruction again, with I64 for its type.
static Ref insert_as_i64(Rewriter *r, const Instruction *instruction) {
    Instruction copy = *instruction;
    copy.type.element = I64;
    return insert(r, copy);
}

static void become_call(const Rewriter *r, const Function *callee, const Ref *operands, int count) {
    Ref present = *r->link;
    present->opcode = SSA_CALL;
    present->callee = callee;
    present->operands = arena_copy(r->function->arena, operands, count * sizeof(Ref));
    present->count = count;
}

// The elementary functions round by adding a constant from 2^52 on, where every F64 is whole.
static const Function *adder(const PairFunctions *pairs, Ref addend) {
    bool rounds =
        addend->opcode == SSA_CONSTANT && addend->immediate.real >= 0x1p52 && addend->immediate.real < 0x1p53;
    return rounds ? pairs->add_and_round : pairs->arithmetic[SSA_ADD];
}

static void rewrite_conversion(Rewriter *r, Ref conversion) {
    const PairFunctions *pairs = r->pairs;
    Ref x = conversion->operands[0];
    Element from = x->type.element, to = conversion->type.element;
    if (from == F32 || to == F32) {
        become_call(r, from == F32 ? pairs->from_f32 : pairs->to_f32, &x, 1);
    } else if (from == F64) {
        conversion->operands[0] = insert_call(r, pairs->to_i64, &x, 1);
    } else {
        become_call(r, pairs->from_i64, (Ref[]){insert_as_i64(r, conversion)}, 1);
    }
}

static void rewrite(Rewriter *r, Ref instruction) {
    const PairFunctions *pairs = r->pairs;
    Ref *v = instruction->operands;
    bool gives = instruction->type.element == F64, takes = instruction->count && v[0]->type.element == F64;
    if (!gives && !takes) return;
    Opcode opcode = instruction->opcode;
    switch (opcode) {
    case SSA_ADD: become_call(r, adder(pairs, v[1]), v, 2); break;
    case SSA_FMA:
        become_call(r, adder(pairs, v[2]), (Ref[]){insert_call(r, pairs->arithmetic[SSA_MUL], v, 2), v[2]},
                    2);
        break;
    case SSA_CONVERT: rewrite_conversion(r, instruction); break;
    case SSA_BITCAST: become_call(r, gives ? pairs->from_bits : pairs->to_bits, v, 1); break;
    case SSA_LANE_INDEX: become_call(r, pairs->from_i64, (Ref[]){insert_as_i64(r, instruction)}, 1); break;
    case SSA_READ:
    case SSA_LOAD: become_call(r, pairs->from_bits, (Ref[]){insert_as_i64(r, instruction)}, 1); break;
    case SSA_STORE: v[0] = insert_call(r, pairs->to_bits, v, 1); break;
    default:
        if (opcode_info[opcode].form == FORM_UNIFORM || opcode_info[opcode].form == FORM_COMPARE)
            become_call(r, pairs->arithmetic[opcode], v, instruction->count);
    }
}

static void rewrite_region(const PairFunctions *pairs, Region *region) {
    for (Rewriter r = {pairs, region->function, &region->first}; *r.link; r.link = &(*r.link)->next) {
        rewrite(&r, *r.link);
        if ((*r.link)->body) rewrite_region(pairs, (*r.link)->body);
    }
}

static void retype(Ref instruction) {
    if (instruction->type.element != F64) return;
    instruction->type.element = I64;
    if (instruction->opcode == SSA_CONSTANT)
        instruction->immediate.integer = pair_of_constant(instruction->immediate.real);
}

static void retype_region(const Region *region) {
    FOR_EACH (carry, region->carries) retype(*carry);
    FOR_INSTRUCTIONS (instruction, region) {
        retype(instruction);
        if (instruction->body) retype_region(instruction->body);
    }
}

void module_lower_to_pairs(Module *module) {
    PairFunctions pairs = pair_functions_define(module);
    FOR_EACH (entry, module->functions) {
        Function *function = *entry;
        rewrite_region(&pairs, function->body);
        retype_region(function->body);
        FOR_EACH (parameter, function->parameters) retype(*parameter);
        if (function->result == F64) function->result = I64;
    }
}
