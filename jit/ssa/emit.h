// What the files of the builder share.
#pragma once

#include "jit/ssa/builder.h"

// A copy of `instruction` in the function's arena, in no region.
Ref instruction_create(Function *f, Instruction instruction);
void instruction_append(Region *region, Ref instruction);
// Places an instruction as its form demands, or gives the equal one that is there.
Ref instruction_emit(Function *f, Instruction instruction);

// The operand as a value of `type`, of which a ref need have only the element.
Ref operand_as(Function *f, Operand operand, SsaType type);
// A simpler value than the instruction with these operands, or NULL.
Ref fold(Opcode opcode, const Ref *operands, int count);
