// Values: arithmetic, vectors and memory.
#include <string.h>

#include "jit/ssa/emit.h"

#define SSA_DESCRIBE_(name, text, form, operands) {text, form, operands},
const OpcodeInfo opcode_info[] = {SSA_OPCODES(SSA_DESCRIBE_)};

int element_bytes(Element element) {
    static const int bytes[] = {
        [I1] = 1, [I8] = 1, [I16] = 2, [I32] = 4, [I64] = 8, [F32] = 4, [F64] = 8, [PTR] = 8};
    return bytes[element];
}

Function *function_begin(Module *module, const char *name, Element result) {
    Function *f = NEW(module->arena, Function, module, name, NEW(module->arena, Arena, 0), .result = result);
    ARENA_OWN(module->arena, arena_free, f->arena);
    f->body = f->current = NEW(f->arena, Region, f);
    return f;
}

Ref instruction_create(Function *f, Instruction instruction) {
    Arena *arena = f->arena;
    instruction.id = f->instruction_count++;
    instruction.operands = arena_copy(arena, instruction.operands, instruction.count * sizeof(Ref));
    if (instruction.lanes) instruction.lanes = arena_copy(arena, instruction.lanes, instruction.type.lanes);
    return arena_copy(arena, &instruction, sizeof instruction);
}

void instruction_append(Region *region, Ref instruction) {
    instruction->region = region;
    *(region->last ? &region->last->next : &region->first) = instruction;
    region->last = instruction;
}

static bool same_instruction(const void *member, const void *key) {
    const Instruction *a = member, *b = key;
    return a->opcode == b->opcode && a->type.element == b->type.element && a->type.lanes == b->type.lanes &&
           a->immediate.integer == b->immediate.integer && a->count == b->count &&
           (!a->count || memcmp(a->operands, b->operands, a->count * sizeof(Ref)) == 0) &&
           (!a->lanes || memcmp(a->lanes, b->lanes, a->type.lanes) == 0);
}

// A loop or conditional is appended to the enclosing region only when it closes. So an instruction that is
// appended to an enclosing region lands ahead of it, which hoists the instruction.
Ref instruction_emit(Function *f, Instruction instruction) {
    if (opcode_info[instruction.opcode].form < FORM_PURE) {
        instruction_append(f->current, instruction_create(f, instruction));
        return f->current->last;
    }
    Region *region = f->body;
    uint64_t hash =
        hash_word(instruction.opcode << 16 | instruction.type.element << 8 | instruction.type.lanes,
                  instruction.immediate.integer);
    for (int i = 0; i < instruction.count; i++) {
        hash = hash_word(hash, instruction.operands[i]->id);
        if (instruction.operands[i]->region->depth > region->depth) region = instruction.operands[i]->region;
    }
    Ref found = table_find(&f->shared, hash, same_instruction, &instruction);
    if (found) return found;
    instruction_append(region, instruction_create(f, instruction));
    table_add(f->arena, &f->shared, hash, region->last);
    return region->last;
}

static Ref emit(Opcode opcode, SsaType type, const Ref *operands, int count) {
    return instruction_emit(function_of(operands[0]),
                            (Instruction){opcode, type, .count = count, .operands = (Ref *)operands});
}

Ref ssa_parameter(Function *f, Element element) {
    Ref parameter = instruction_emit(
        f, (Instruction){SSA_PARAMETER, scalar_of(element), .immediate = {f->parameters.count}});
    PUSH(f->arena, f->parameters, parameter);
    return parameter;
}

Ref ssa_table(Function *f, DataTable table) {
    PUSH(f->module->arena, f->module->tables, table);
    return instruction_emit(
        f, (Instruction){SSA_TABLE, scalar_of(PTR), .immediate = {f->module->tables.count - 1}});
}

// Integers are kept sign-extended, so that equal constants are equal numbers.
Ref ssa_constant(Function *f, SsaType type, Number value) {
    if (type.element == F32) value.real = (float)value.real;
    if (!element_is_real(type.element)) {
        int unused = type.element == I1 ? 63 : 64 - 8 * element_bytes(type.element);
        value.integer = (int64_t)((uint64_t)value.integer << unused) >> unused;
    }
    return instruction_emit(f, (Instruction){SSA_CONSTANT, type, .immediate = value});
}

Ref ssa_real(Function *f, SsaType type, double value) {
    return ssa_constant(f, type,
                        element_is_real(type.element) ? (Number){.real = value} : (Number){(int64_t)value});
}

Ref ssa_index(Function *f, int64_t value) {
    return ssa_constant(f, scalar_of(I64), (Number){value});
}

Ref ssa_lane_index(Function *f, SsaType type) {
    return type.lanes == 1 ? ssa_real(f, type, 0) : instruction_emit(f, (Instruction){SSA_LANE_INDEX, type});
}

bool ssa_is_constant(Ref value, int64_t *integer) {
    if (value->opcode == SSA_CONSTANT && integer) *integer = value->immediate.integer;
    return value->opcode == SSA_CONSTANT;
}

Operand operand_of_ref(Ref ref) {
    return (Operand){ref};
}

Operand operand_of_int(int64_t value) {
    return (Operand){NULL, NUMBER_INT, {value}};
}

Operand operand_of_real(double value) {
    return (Operand){NULL, NUMBER_REAL, {.real = value}};
}

Ref operand_as(Function *f, Operand operand, SsaType type) {
    if (operand.ref) return ssa_splat(operand.ref, type.lanes);
    if (operand.type == NUMBER_REAL) return ssa_real(f, type, operand.number.real);
    return element_is_real(type.element) ? ssa_real(f, type, (double)operand.number.integer)
                                         : ssa_constant(f, type, operand.number);
}

// The operand with the most lanes.
static Ref widest(const Operand *operands, int count) {
    Ref found = NULL;
    for (int i = 0; i < count; i++)
        if (operands[i].ref && (!found || operands[i].ref->type.lanes > found->type.lanes))
            found = operands[i].ref;
    INVARIANT(found);
    return found;
}

Ref ssa_apply(Opcode opcode, const Operand *operands, int count) {
    Ref model = widest(operands, count), refs[3];
    for (int i = 0; i < count; i++) refs[i] = operand_as(function_of(model), operands[i], model->type);
    Ref folded = fold(opcode, refs, count);
    if (folded) return folded;
    SsaType type = {opcode_info[opcode].form == FORM_COMPARE ? I1 : model->type.element, model->type.lanes};
    return emit(opcode, type, refs, count);
}

Ref ssa_choose(Ref condition, Operand a, Operand b) {
    Ref model = widest((Operand[]){a, b}, 2);
    SsaType type = {model->type.element, MAX(model->type.lanes, condition->type.lanes)};
    Function *f = function_of(model);
    Ref refs[] = {ssa_splat(condition, type.lanes), operand_as(f, a, type), operand_as(f, b, type)};
    int64_t known = 0;
    if (ssa_is_constant(condition, &known) || refs[1] == refs[2]) return refs[known ? 1 : 2];
    return emit(SSA_SELECT, type, refs, 3);
}

Ref ssa_divide_up(Ref count, Operand positive) {
    Ref divisor = operand_as(function_of(count), positive, count->type);
    return ssa_div(ssa_add(count, ssa_sub(divisor, 1)), divisor);
}

Ref ssa_dot(Ref a, Ref b, Ref sum) {
    return emit(SSA_DOT, sum->type,
                SSA_REFS_(ssa_splat(a, sum->type.lanes), ssa_splat(b, sum->type.lanes), sum));
}

static Ref convert(Opcode opcode, Ref value, Element to) {
    Element from = value->type.element;
    SsaType type = {to, value->type.lanes};
    if (from == to) return value;
    if (value->opcode == SSA_CONSTANT && opcode == SSA_CONVERT &&
        element_is_real(from) == element_is_real(to))
        return ssa_constant(function_of(value), type, value->immediate);
    return emit(opcode, type, &value, 1);
}

Ref ssa_convert(Ref value, Element to) {
    return convert(SSA_CONVERT, value, to);
}

Ref ssa_widen(Ref value, Element to) {
    return convert(SSA_WIDEN, value, to);
}

Ref ssa_to_f16(Ref value) {
    return convert(SSA_TO_F16, value, I16);
}

Ref ssa_from_f16(Ref bits) {
    return convert(SSA_FROM_F16, bits, F32);
}

Ref ssa_bitcast(Ref value, Element to) {
    return convert(SSA_BITCAST, value->opcode == SSA_BITCAST ? value->operands[0] : value, to);
}

Ref ssa_splat(Ref value, int lanes) {
    if (value->type.lanes >= lanes) return value;
    SsaType type = {value->type.element, lanes};
    if (value->opcode == SSA_CONSTANT) return ssa_constant(function_of(value), type, value->immediate);
    return emit(SSA_SPLAT, type, &value, 1);
}

Ref ssa_build(const Ref *scalars, int lanes) {
    return lanes == 1 ? scalars[0]
                      : emit(SSA_BUILD, (SsaType){scalars[0]->type.element, lanes}, scalars, lanes);
}

Ref ssa_shuffle(Ref a, Ref b, const uint8_t *lanes, int count) {
    return instruction_emit(
        function_of(a),
        (Instruction){
            SSA_SHUFFLE, {a->type.element, count}, .count = 2, .operands = (Ref[]){a, b}, .lanes = lanes});
}

Ref ssa_lanes(Ref vector, int first, int count) {
    if (vector->opcode == SSA_SPLAT) vector = vector->operands[0];
    if (vector->type.lanes == 1 || vector->type.lanes == count) return ssa_splat(vector, count);
    if (vector->opcode == SSA_BUILD) return ssa_build(vector->operands + first, count);
    uint8_t lanes[MAX_LANES];
    for (int i = 0; i < count; i++) lanes[i] = first + i;
    return ssa_shuffle(vector, vector, lanes, count);
}

Ref ssa_any(Ref mask) {
    if (mask->opcode == SSA_CONSTANT) return ssa_constant(function_of(mask), scalar_of(I1), mask->immediate);
    return mask->type.lanes == 1 ? mask : emit(SSA_ANY, scalar_of(I1), &mask, 1);
}

Ref ssa_offset(Ref pointer, Operand index, int scale) {
    Ref operands[] = {pointer, operand_as(function_of(pointer), index, scalar_of(I64))};
    int64_t known = 0;
    if (ssa_is_constant(operands[1], &known) && known == 0) return pointer;
    return instruction_emit(function_of(pointer), (Instruction){SSA_OFFSET, pointer->type, .count = 2,
                                                                .operands = operands, .immediate = {scale}});
}

Ref ssa_read(SsaType type, Ref pointer, Ref mask) {
    return emit(SSA_READ, type, (Ref[]){pointer, mask}, mask ? 2 : 1);
}

Ref ssa_load(SsaType type, Ref pointer, Ref mask) {
    return emit(SSA_LOAD, type, (Ref[]){pointer, mask}, mask ? 2 : 1);
}

void ssa_store(Ref value, Ref pointer, Ref mask) {
    emit(SSA_STORE, scalar_of(VOID), (Ref[]){value, pointer, mask}, mask ? 3 : 2);
}

void ssa_prefetch(Ref pointer) {
    emit(SSA_PREFETCH, scalar_of(VOID), &pointer, 1);
}

Ref ssa_call_with(const Function *callee, const Ref *operands, int count) {
    Ref call = emit(SSA_CALL, scalar_of(callee ? callee->result : VOID), operands, count);
    call->callee = callee;
    return call;
}

void ssa_until(Ref condition) {
    emit(SSA_UNTIL, scalar_of(VOID), &condition, 1);
}

void ssa_return(Ref value) {
    emit(SSA_RETURN, scalar_of(VOID), &value, 1);
}
