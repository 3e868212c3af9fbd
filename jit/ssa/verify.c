// The verifier of finished functions.
#include "jit/ssa/ssa.h"

typedef struct Verifier {
    const Function *function;
    bool *is_visible; // by id
} Verifier;

static bool same_type(SsaType a, SsaType b) {
    return a.element == b.element && a.lanes == b.lanes;
}

static bool is_scalar(Ref value, Element element) {
    return same_type(value->type, scalar_of(element));
}

static bool all_of_type(const Instruction *instruction, int first, SsaType type) {
    for (int i = first; i < instruction->count; i++)
        if (!same_type(instruction->operands[i]->type, type)) return false;
    return true;
}

static bool call_fits(const Instruction *call) {
    if (!call->callee) return is_scalar(call->operands[0], PTR);
    for (int i = 0; i < call->count && i < call->callee->parameters.count; i++)
        if (!same_type(call->operands[i]->type, call->callee->parameters.items[i]->type)) return false;
    return call->count == call->callee->parameters.count;
}

static bool types_fit(const Verifier *verifier, const Instruction *instruction) {
    const Ref *x = instruction->operands;
    SsaType type = instruction->type, mask = {I1, type.lanes};
    Form form = opcode_info[instruction->opcode].form;
    if (form == FORM_UNIFORM) return all_of_type(instruction, 0, type);
    if (form == FORM_COMPARE) return same_type(x[0]->type, x[1]->type) && x[0]->type.lanes == type.lanes;
    switch (instruction->opcode) {
    case SSA_SELECT: return same_type(x[0]->type, mask) && all_of_type(instruction, 1, type);
    case SSA_DOT:
        return type.element == F32 && same_type(x[0]->type, (SsaType){I32, type.lanes}) &&
               same_type(x[1]->type, x[0]->type) && same_type(x[2]->type, type);
    case SSA_BITCAST: return element_bytes(x[0]->type.element) == element_bytes(type.element);
    case SSA_WIDEN: return x[0]->type.element < type.element && type.element <= I64;
    case SSA_TO_F16: return x[0]->type.element == F32 && type.element == I16;
    case SSA_FROM_F16: return x[0]->type.element == I16 && type.element == F32;
    case SSA_SPLAT:
    case SSA_BUILD: return all_of_type(instruction, 0, scalar_of(type.element));
    case SSA_SHUFFLE: return same_type(x[0]->type, x[1]->type);
    case SSA_OFFSET: return is_scalar(x[0], PTR) && is_scalar(x[1], I64);
    case SSA_READ:
    case SSA_LOAD: return is_scalar(x[0], PTR) && all_of_type(instruction, 1, mask);
    case SSA_STORE:
        return is_scalar(x[1], PTR) && all_of_type(instruction, 2, (SsaType){I1, x[0]->type.lanes});
    case SSA_CALL: return call_fits(instruction);
    case SSA_LOOP: return all_of_type(instruction, 0, scalar_of(I64));
    case SSA_UNTIL: return is_scalar(x[0], I1) && instruction->region->index && !instruction->next;
    case SSA_IF: return is_scalar(x[0], I1);
    case SSA_CARRY: return all_of_type(instruction, 0, type);
    case SSA_RETURN: return is_scalar(x[0], verifier->function->result) && !instruction->next;
    default: return true;
    }
}

static void check(const Verifier *verifier, const Instruction *instruction, bool holds, const char *fault) {
    REQUIRE(holds, SJ_ERROR_INTERNAL, "malformed SSA: in %s, %%%d (%s) %s", verifier->function->name,
            instruction->id, opcode_info[instruction->opcode].name, fault);
}

static void check_use(const Verifier *verifier, const Instruction *user, Ref operand) {
    check(verifier, user,
          operand->region->function == verifier->function && verifier->is_visible[operand->id],
          "uses a value that is not visible there");
}

static void verify_region(const Verifier *verifier, const Region *region) {
    FOR_EACH (carry, region->carries) check_use(verifier, *carry, (*carry)->operands[0]);
    FOR_EACH (carry, region->carries) verifier->is_visible[(*carry)->id] = true;
    if (region->index) verifier->is_visible[region->index->id] = true;
    FOR_INSTRUCTIONS (instruction, region) {
        int expected = opcode_info[instruction->opcode].operand_count;
        check(verifier, instruction, expected < 0 || expected == instruction->count,
              "has a wrong number of operands");
        check(verifier, instruction, types_fit(verifier, instruction), "has an operand of a wrong type");
        for (int i = 0; instruction->opcode != SSA_RESULT && i < instruction->count; i++)
            check_use(verifier, instruction, instruction->operands[i]);
        if (instruction->body) verify_region(verifier, instruction->body);
        verifier->is_visible[instruction->id] = true;
    }
    FOR_EACH (carry, region->carries) {
        check_use(verifier, *carry, (*carry)->operands[1]);
        check(verifier, *carry, types_fit(verifier, *carry), "changes its type");
    }
    FOR_EACH (carry, region->carries) verifier->is_visible[(*carry)->id] = false;
    FOR_INSTRUCTIONS (instruction, region) verifier->is_visible[instruction->id] = false;
    if (region->index) verifier->is_visible[region->index->id] = false;
}

void module_verify(const Module *module) {
    SCRATCH_ARENA(scratch);
    FOR_EACH (function, module->functions)
        verify_region(&(Verifier){*function, NEW_ARRAY(scratch, bool, (*function)->instruction_count)},
                      (*function)->body);
}
