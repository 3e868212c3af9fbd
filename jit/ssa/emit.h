// What the files of the builder share.
#pragma once

#include "jit/ssa/builder.h"

// A copy of `instruction` in the function's arena, in no region.
Ref instruction_create(Function *f, Instruction instruction);
void instruction_append(Region *region, Ref instruction);
// Appends an instruction to the current region. A pure one goes to the outermost region where its operands
// are visible, and if an equal one exists, that is returned instead.
Ref instruction_emit(Function *f, Instruction instruction);

// The operand as a value of `type`. A Ref must have that element type already, and is broadcast if it is a
// scalar.
Ref operand_as(Function *f, Operand operand, SsaType type);
// A simpler value than the instruction with these operands, or NULL.
Ref fold(Opcode opcode, const Ref *operands, int count);
