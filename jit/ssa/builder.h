// Builds SSA, folding, sharing and hoisting as it goes, so that generators can be written like plain loops:
//
//     Mutable *total = ssa_mutable(ssa_real(f, scalar_of(F32), 0));
//     SSA_FOR (i, ssa_index(f, 0), count, 1)
//         ssa_set(total, ssa_add(ssa_get(total), ssa_read(scalar_of(F32), ssa_at(x, i, F32), NULL)));
//
// The macros take Refs or C numbers, at least one of them a Ref. A number takes the other operands' type, and
// a scalar that meets a vector is broadcast, so what is the same in all lanes stays scalar for as long as it
// can.
#pragma once

#include "jit/ssa/ssa.h"

Function *function_begin(Module *module, const char *name, Element result);
Ref ssa_parameter(Function *f, Element element);
Ref ssa_table(Function *f, DataTable table);

Ref ssa_constant(Function *f, SsaType type, Number value);
Ref ssa_real(Function *f, SsaType type, double value); // of any type, converted
Ref ssa_index(Function *f, int64_t value);             // an i64
Ref ssa_lane_index(Function *f, SsaType type);
bool ssa_is_constant(Ref value, int64_t *integer); // `integer` may be NULL

static inline Function *function_of(Ref value) {
    return value->region->function;
}

typedef struct Operand {
    Ref ref;
    NumberType type; // of `number`, if there is no ref
    Number number;
} Operand;

Operand operand_of_ref(Ref ref);
Operand operand_of_int(int64_t value);
Operand operand_of_real(double value);
#define OPERAND(x)               \
    _Generic((x),                \
        Ref: operand_of_ref,     \
        double: operand_of_real, \
        float: operand_of_real,  \
        default: operand_of_int)(x)

Ref ssa_apply(Opcode opcode, const Operand *operands, int count);
#define SSA_1_(opcode, a) ssa_apply(opcode, (const Operand[]){OPERAND(a)}, 1)
#define SSA_2_(opcode, a, b) ssa_apply(opcode, (const Operand[]){OPERAND(a), OPERAND(b)}, 2)

#define ssa_add(a, b) SSA_2_(SSA_ADD, a, b)
#define ssa_sub(a, b) SSA_2_(SSA_SUB, a, b)
#define ssa_mul(a, b) SSA_2_(SSA_MUL, a, b)
#define ssa_div(a, b) SSA_2_(SSA_DIV, a, b)
#define ssa_rem(a, b) SSA_2_(SSA_REM, a, b)
#define ssa_min(a, b) SSA_2_(SSA_MIN, a, b)
#define ssa_max(a, b) SSA_2_(SSA_MAX, a, b)
#define ssa_and(a, b) SSA_2_(SSA_AND, a, b)
#define ssa_or(a, b) SSA_2_(SSA_OR, a, b)
#define ssa_xor(a, b) SSA_2_(SSA_XOR, a, b)
#define ssa_not(a) ssa_xor(a, -1)
#define ssa_shl(a, b) SSA_2_(SSA_SHL, a, b)
#define ssa_lshr(a, b) SSA_2_(SSA_LSHR, a, b)
#define ssa_ashr(a, b) SSA_2_(SSA_ASHR, a, b)
#define ssa_neg(a) SSA_1_(SSA_NEG, a)
#define ssa_abs(a) SSA_1_(SSA_ABS, a)
#define ssa_sqrt(a) SSA_1_(SSA_SQRT, a)
#define ssa_fma(a, b, c) ssa_apply(SSA_FMA, (const Operand[]){OPERAND(a), OPERAND(b), OPERAND(c)}, 3)
#define ssa_eq(a, b) SSA_2_(SSA_EQ, a, b)
#define ssa_ne(a, b) SSA_2_(SSA_NE, a, b)
#define ssa_lt(a, b) SSA_2_(SSA_LT, a, b)
#define ssa_le(a, b) SSA_2_(SSA_LE, a, b)
#define ssa_gt(a, b) ssa_lt(b, a)
#define ssa_ge(a, b) ssa_le(b, a)
#define ssa_below(a, b) SSA_2_(SSA_BELOW, a, b)
#define ssa_select(condition, a, b) ssa_choose(condition, OPERAND(a), OPERAND(b))
#define ssa_ceil_div(a, b) ssa_divide_up(a, OPERAND(b))

Ref ssa_choose(Ref condition, Operand a, Operand b);
Ref ssa_divide_up(Ref count, Operand positive);
// `a` and `b` are i32, and may be scalars. A CPU that has an instruction for it flushes subnormals there.
Ref ssa_dot(Ref a, Ref b, Ref sum);
Ref ssa_convert(Ref value, Element to);
Ref ssa_widen(Ref value, Element to);
Ref ssa_to_f16(Ref value);
Ref ssa_from_f16(Ref bits);
Ref ssa_bitcast(Ref value, Element to);

Ref ssa_splat(Ref value, int lanes); // leaves a vector as it is
Ref ssa_build(const Ref *scalars, int lanes);
Ref ssa_shuffle(Ref a, Ref b, const uint8_t *lanes, int count);
// `count` lanes from `first`. Every lane of a scalar is the scalar.
Ref ssa_lanes(Ref vector, int first, int count);
Ref ssa_any(Ref mask);

// The address of element `index`.
#define ssa_at(pointer, index, element) ssa_offset(pointer, OPERAND(index), element_bytes(element))
Ref ssa_offset(Ref pointer, Operand index, int scale);
// Masks may be NULL. ssa_read is pure: it may be shared, and hoisted to where its address is known, so that
// address must be safe to read there. ssa_load stays in place.
Ref ssa_read(SsaType type, Ref pointer, Ref mask);
Ref ssa_load(SsaType type, Ref pointer, Ref mask);
void ssa_store(Ref value, Ref pointer, Ref mask);
void ssa_prefetch(Ref pointer);

#define SSA_REFS_(...) (const Ref[]){__VA_ARGS__}, SJ_COUNT_(__VA_ARGS__)
#define ssa_call(callee, ...) ssa_call_with(callee, SSA_REFS_(__VA_ARGS__))
#define ssa_call_pointer(...) ssa_call_with(NULL, SSA_REFS_(__VA_ARGS__)) // gives nothing
Ref ssa_call_with(const Function *callee, const Ref *operands, int count);
void ssa_return(Ref value);

// A variable. Loops and conditionals carry it as needed.
typedef struct Mutable Mutable;
Mutable *ssa_mutable(Ref initial);
Ref ssa_get(Mutable *variable);
void ssa_set(Mutable *variable, Ref value);

// The C body of these macros runs at most once, to emit the region's instructions. It must not be left by
// break or return.
#define SSA_FOR(index, from, below, step)                                       \
    for (Ref open_##index = ssa_open_loop(from, OPERAND(below), OPERAND(step)), \
             index __attribute__((unused)) = ssa_loop_index(open_##index);      \
         open_##index; open_##index = ssa_close(open_##index))
#define SSA_IF(condition) SSA_IF_(condition, SJ_JOIN_(open_, __COUNTER__))
#define SSA_IF_(condition, open) for (Ref open = ssa_open_if(condition); open; open = ssa_close(open))
// Closes the body of an SSA_FOR, which then has no further turn if the condition holds.
void ssa_until(Ref condition);

// NULL if the region can never run. One that always runs just once has no region of its own.
Ref ssa_open_loop(Ref from, Operand below, Operand step);
Ref ssa_open_if(Ref condition);
Ref ssa_loop_index(Ref loop);
Ref ssa_close(Ref open); // gives NULL
