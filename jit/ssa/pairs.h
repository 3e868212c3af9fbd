// F64 arithmetic for a machine that has only F32. A number becomes the sum of two F32, a high part and a
// correction, which keeps about 46 bits and the range of an F32. That is enough for what an f32 step does in
// F64: long sums, variances and hyperparameters.
//
// A pair travels as one I64. In memory, and to a bitcast, a number still has the bits of an F64.
#pragma once

#include "jit/ssa/ssa.h"

// Scalar functions of the module. They take and give pairs unless their names say otherwise.
typedef struct PairFunctions {
    const Function *arithmetic[SSA_LE + 1]; // by opcode; a comparison gives an I1
    const Function *add_and_round;          // to a whole number, as adding 2^52 does in F64
    const Function *from_f32, *to_f32, *from_i64, *to_i64, *from_bits, *to_bits;
} PairFunctions;

PairFunctions pair_functions_define(Module *module);
int64_t pair_of_constant(double value);

// Leaves no F64 in a finished module. It then has calls of scalar functions on vectors, which are made a lane
// at a time, so this comes after the verifier.
void module_lower_to_pairs(Module *module);
