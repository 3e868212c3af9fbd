// Translates SSA functions to LLVM IR, instruction for instruction.
#include "jit/llvm/translate.h"

#include <llvm/Config/llvm-config.h>
#include <string.h>

typedef struct Translator {
    Arena *arena;
    const Part *part;
    LLVMModuleRef module;
    LLVMContextRef context;
    LLVMBuilderRef builder;
    LLVMValueRef *functions; // by index, declared on first use
    LLVMValueRef function;
    bool is_quick;        // it goes to the quick instruction selector
    LLVMValueRef *values; // by id
} Translator;

static LLVMTypeRef translate_type(const Translator *x, SsaType type) {
    LLVMTypeRef element = NULL;
    switch (type.element) {
    case VOID: return LLVMVoidTypeInContext(x->context);
    case PTR: return LLVMPointerTypeInContext(x->context, 0);
    case F32: element = LLVMFloatTypeInContext(x->context); break;
    case F64: element = LLVMDoubleTypeInContext(x->context); break;
    default:
        element = LLVMIntTypeInContext(x->context, type.element == I1 ? 1 : 8 * element_bytes(type.element));
    }
    return type.lanes == 1 ? element : LLVMVectorType(element, type.lanes);
}

static LLVMValueRef integer(const Translator *x, Element element, int64_t value) {
    return LLVMConstInt(translate_type(x, scalar_of(element)), element == I1 ? value & 1 : value,
                        element != I1);
}

static LLVMAttributeRef attribute(const Translator *x, const char *name, uint64_t value) {
    return LLVMCreateEnumAttribute(x->context, LLVMGetEnumAttributeKindForName(name, strlen(name)), value);
}

static LLVMTypeRef signature(const Translator *x, Element result, const Ref *parameters, int count) {
    LLVMTypeRef *types = NEW_ARRAY(x->arena, LLVMTypeRef, count);
    for (int i = 0; i < count; i++) types[i] = translate_type(x, parameters[i]->type);
    return LLVMFunctionType(translate_type(x, scalar_of(result)), types, count, false);
}

// Each function names its CPU, as one LLVM module may hold code for several.
static void add_target(const Translator *x, LLVMValueRef function) {
    const Target *target = x->part->target;
    LLVMAddTargetDependentFunctionAttr(function, "target-cpu", target->isa.cpu);
    LLVMAddTargetDependentFunctionAttr(function, "target-features", target->isa.features);
    LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", llvm_tuning(target));
}

// Gives the next name in a platform's `branch_protection`, or NULL, and sets its value.
static const char *next_protection(char **rest, const char **value) {
    char *word = strsep(rest, " ");
    const char *name = strsep(&word, "=");
    *value = word ? word : "";
    return name;
}

static char *protections_of(Arena *arena, const Platform *platform) {
    return platform->branch_protection ? arena_string(arena, platform->branch_protection) : NULL;
}

static void add_export_attributes(const Translator *x, LLVMValueRef function) {
    enum { AT_ANY_INSTRUCTION = 2 };
    const Platform *platform = x->part->target->platform;
    if (!platform->is_standalone)
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                attribute(x, "uwtable", AT_ANY_INSTRUCTION));
    char *rest = protections_of(x->arena, platform);
    for (const char *name, *value; (name = next_protection(&rest, &value));)
        LLVMAddTargetDependentFunctionAttr(function, name, value);
}

static bool is_quick(const Part *part, const Function *function) {
    return !function->is_hot && !part->target->architecture->is_always_optimized;
}

static LLVMValueRef declare(const Translator *x, const Function *function) {
    LLVMValueRef *declared = &x->functions[function->index];
    if (*declared) return *declared;
    const char *name = function->is_entry
                           ? format(x->arena, "%s_%s", x->part->prefix, function->name)
                           : format(x->arena, "%s_%s_%d", x->part->prefix, function->name, function->index);
    *declared = LLVMAddFunction(
        x->module, name,
        signature(x, function->result, function->parameters.items, function->parameters.count));
    LLVMAddAttributeAtIndex(*declared, LLVMAttributeFunctionIndex, attribute(x, "nounwind", 0));
    add_target(x, *declared);
    if (x->part->is_exported) add_export_attributes(x, *declared);
    if (!function->is_hot && !is_quick(x->part, function))
        LLVMAddAttributeAtIndex(*declared, LLVMAttributeFunctionIndex, attribute(x, "optsize", 0));
    if (is_quick(x->part, function)) {
        LLVMAddAttributeAtIndex(*declared, LLVMAttributeFunctionIndex, attribute(x, "noinline", 0));
        LLVMAddAttributeAtIndex(*declared, LLVMAttributeFunctionIndex, attribute(x, "optnone", 0));
    }
    if (!function->is_entry && !x->part->part_of) LLVMSetLinkage(*declared, LLVMInternalLinkage);
    return *declared;
}

// A table of integers is given as a byte string, which LLVM emits far faster. Every target is little-endian,
// like every host.
static LLVMValueRef table_contents(const Translator *x, const DataTable *table) {
    if (!table->functions)
        return LLVMConstStringInContext2(x->context, (const char *)table->integers,
                                         table->count * sizeof(int64_t), true);
    // A pointer takes 8 bytes of any table or frame, so a narrower one is followed by a null.
    int stride = element_bytes(PTR) / x->part->target->architecture->pointer_bytes,
        count = stride * table->count;
    LLVMTypeRef pointer = translate_type(x, scalar_of(PTR));
    LLVMValueRef *items = NEW_ARRAY(x->arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        items[i] = i % stride ? LLVMConstNull(pointer) : declare(x, table->functions[i / stride]);
    return LLVMConstArray2(pointer, items, count);
}

static LLVMValueRef define_table(const Translator *x, const DataTable *table) {
    LLVMValueRef contents = table_contents(x, table);
    LLVMValueRef global = LLVMAddGlobal(x->module, LLVMTypeOf(contents), table->name);
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetAlignment(global, sizeof(int64_t));
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    return global;
}

static LLVMValueRef intrinsic(const Translator *x, const char *name, LLVMTypeRef *overloads,
                              int overload_count, LLVMValueRef *operands, int count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    LLVMValueRef callee = LLVMGetIntrinsicDeclaration(x->module, id, overloads, overload_count);
    return LLVMBuildCall2(x->builder, LLVMGlobalGetValueType(callee), callee, operands, count, "");
}

// A constant, or the lane indices.
static LLVMValueRef translate_constant(const Translator *x, const Instruction *constant) {
    SsaType type = constant->type;
    LLVMTypeRef element = translate_type(x, scalar_of(type.element));
    if (type.element == PTR) return LLVMConstNull(element);
    LLVMValueRef lanes[MAX_LANES];
    for (int i = 0; i < type.lanes; i++) {
        bool counts = constant->opcode == SSA_LANE_INDEX;
        lanes[i] = element_is_real(type.element)
                       ? LLVMConstReal(element, counts ? i : constant->immediate.real)
                       : integer(x, type.element, counts ? i : constant->immediate.integer);
    }
    return type.lanes == 1 ? lanes[0] : LLVMConstVector(lanes, type.lanes);
}

static LLVMValueRef compare(const Translator *x, Opcode opcode, bool is_real, LLVMValueRef a,
                            LLVMValueRef b) {
    static const struct {
        LLVMIntPredicate integer;
        LLVMRealPredicate real;
    } predicates[] = {
        [SSA_EQ] = {LLVMIntEQ, LLVMRealOEQ},
        [SSA_NE] = {LLVMIntNE, LLVMRealUNE},
        [SSA_LT] = {LLVMIntSLT, LLVMRealOLT},
        [SSA_LE] = {LLVMIntSLE, LLVMRealOLE},
        [SSA_BELOW] = {LLVMIntULT},
        [SSA_MIN] = {LLVMIntSLT, LLVMRealOLT},
        [SSA_MAX] = {LLVMIntSGT, LLVMRealOGT},
    };
    return is_real ? LLVMBuildFCmp(x->builder, predicates[opcode].real, a, b, "")
                   : LLVMBuildICmp(x->builder, predicates[opcode].integer, a, b, "");
}

// With AVX, LLVM's fast instruction selector turns a select of two scalar reals into a vector blend and folds
// a load into it, which then reads 16 bytes. Selecting between their bits as integers avoids that over-read.
static LLVMValueRef choose(const Translator *x, LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b) {
    LLVMTypeRef type = LLVMTypeOf(a);
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    if (!x->is_quick || (kind != LLVMFloatTypeKind && kind != LLVMDoubleTypeKind))
        return LLVMBuildSelect(x->builder, condition, a, b, "");
    LLVMTypeRef bits = translate_type(x, scalar_of(kind == LLVMFloatTypeKind ? I32 : I64));
    a = LLVMBuildBitCast(x->builder, a, bits, "");
    b = LLVMBuildBitCast(x->builder, b, bits, "");
    return LLVMBuildBitCast(x->builder, LLVMBuildSelect(x->builder, condition, a, b, ""), type, "");
}

static LLVMValueRef translate_arithmetic(const Translator *x, const Instruction *instruction,
                                         LLVMValueRef *v) {
    static const LLVMOpcode binary[][2] = {
        [SSA_ADD] = {LLVMAdd, LLVMFAdd},
        [SSA_SUB] = {LLVMSub, LLVMFSub},
        [SSA_MUL] = {LLVMMul, LLVMFMul},
        [SSA_DIV] = {LLVMSDiv, LLVMFDiv},
        [SSA_REM] = {LLVMSRem},
        [SSA_AND] = {LLVMAnd},
        [SSA_OR] = {LLVMOr},
        [SSA_XOR] = {LLVMXor},
        [SSA_SHL] = {LLVMShl},
        [SSA_LSHR] = {LLVMLShr},
        [SSA_ASHR] = {LLVMAShr},
    };
    LLVMTypeRef type = LLVMTypeOf(v[0]);
    bool is_real = element_is_real(instruction->type.element);
    switch (instruction->opcode) {
    case SSA_MIN:
    case SSA_MAX: return choose(x, compare(x, instruction->opcode, is_real, v[0], v[1]), v[0], v[1]);
    case SSA_NEG: return is_real ? LLVMBuildFNeg(x->builder, v[0], "") : LLVMBuildNeg(x->builder, v[0], "");
    case SSA_ABS: return intrinsic(x, "llvm.fabs", &type, 1, v, 1);
    case SSA_SQRT: return intrinsic(x, "llvm.sqrt", &type, 1, v, 1);
    case SSA_FMA: return intrinsic(x, "llvm.fmuladd", &type, 1, v, 3); // llvm.fma is a library call on SSE2
    default: return LLVMBuildBinOp(x->builder, binary[instruction->opcode][is_real], v[0], v[1], "");
    }
}

static LLVMValueRef half_of_pairs(const Translator *x, LLVMValueRef pairs, bool is_high, int lanes) {
    Instruction constant = {SSA_CONSTANT, {I32, lanes}, .immediate = {is_high ? -0x10000 : 16}};
    LLVMValueRef bits =
        LLVMBuildBinOp(x->builder, is_high ? LLVMAnd : LLVMShl, pairs, translate_constant(x, &constant), "");
    return LLVMBuildBitCast(x->builder, bits, translate_type(x, (SsaType){F32, lanes}), "");
}

// Uses the CPU's bf16 dot product if it has one, or else two FMAs that add the same terms in the same order.
static LLVMValueRef translate_dot(const Translator *x, int lanes, LLVMValueRef *v) {
    const InstructionSet *isa = &x->part->target->isa;
    if (isa->bf16_dot && lanes * element_bytes(F32) == isa->vector_bytes) {
        LLVMTypeRef halves = LLVMVectorType(LLVMBFloatTypeInContext(x->context), 2 * lanes);
        LLVMValueRef operands[] = {v[2], LLVMBuildBitCast(x->builder, v[0], halves, ""),
                                   LLVMBuildBitCast(x->builder, v[1], halves, "")};
        return intrinsic(x, isa->bf16_dot, NULL, 0, operands, 3);
    }
    LLVMTypeRef type = LLVMTypeOf(v[2]);
    LLVMValueRef sum = v[2];
    for (int is_high = 1; is_high >= 0; is_high--) {
        LLVMValueRef operands[] = {half_of_pairs(x, v[0], is_high, lanes),
                                   half_of_pairs(x, v[1], is_high, lanes), sum};
        sum = intrinsic(x, "llvm.fmuladd", &type, 1, operands, 3);
    }
    return sum;
}

static LLVMValueRef translate_conversion(const Translator *x, const Instruction *instruction,
                                         LLVMValueRef value) {
    LLVMTypeRef to = translate_type(x, instruction->type);
    bool from_real = element_is_real(instruction->operands[0]->type.element),
         to_real = element_is_real(instruction->type.element);
    if (from_real && to_real) return LLVMBuildFPCast(x->builder, value, to, "");
    if (from_real) return LLVMBuildFreeze(x->builder, LLVMBuildFPToSI(x->builder, value, to, ""), "");
    return to_real ? LLVMBuildSIToFP(x->builder, value, to, "")
                   : LLVMBuildIntCast2(x->builder, value, to, true, "");
}

static LLVMValueRef translate_f16(const Translator *x, const Instruction *instruction, LLVMValueRef value) {
    LLVMTypeRef half = LLVMHalfTypeInContext(x->context), to = translate_type(x, instruction->type);
    if (instruction->type.lanes > 1) half = LLVMVectorType(half, instruction->type.lanes);
    if (instruction->opcode == SSA_TO_F16)
        return LLVMBuildBitCast(x->builder, LLVMBuildFPTrunc(x->builder, value, half, ""), to, "");
    return LLVMBuildFPExt(x->builder, LLVMBuildBitCast(x->builder, value, half, ""), to, "");
}

static LLVMValueRef translate_vector(const Translator *x, const Instruction *instruction, LLVMValueRef *v) {
    int count = instruction->type.lanes;
    LLVMValueRef vector = LLVMGetPoison(translate_type(x, instruction->type)), lanes[MAX_LANES];
    for (int i = 0; i < count; i++)
        lanes[i] = integer(x, I32, instruction->lanes ? instruction->lanes[i] : 0);
    if (instruction->opcode == SSA_SHUFFLE && count == 1) {
        int lane = instruction->lanes[0], each = instruction->operands[0]->type.lanes;
        return LLVMBuildExtractElement(x->builder, v[lane / each], integer(x, I32, lane % each), "");
    }
    if (instruction->opcode == SSA_SHUFFLE)
        return LLVMBuildShuffleVector(x->builder, v[0], v[1], LLVMConstVector(lanes, count), "");
    for (int i = 0; i < instruction->count; i++)
        vector = LLVMBuildInsertElement(x->builder, vector, v[i], integer(x, I32, i), "");
    if (instruction->opcode == SSA_BUILD) return vector;
    return LLVMBuildShuffleVector(x->builder, vector, vector, LLVMConstVector(lanes, count), "");
}

// Memory is aligned for its element, not for its vector.
static LLVMValueRef translate_access(const Translator *x, const Instruction *instruction, LLVMValueRef *v) {
    bool stores = instruction->opcode == SSA_STORE;
    SsaType type = stores ? instruction->operands[0]->type : instruction->type;
    LLVMTypeRef overloads[] = {translate_type(x, type), translate_type(x, scalar_of(PTR))};
    int alignment = element_bytes(type.element), unmasked = 1 + stores;
    if (instruction->count == unmasked) {
        LLVMValueRef access = stores ? LLVMBuildStore(x->builder, v[0], v[1])
                                     : LLVMBuildLoad2(x->builder, overloads[0], v[0], "");
        LLVMSetAlignment(access, alignment);
        return access;
    }
    LLVMValueRef operands[4] = {v[0], v[stores]};
    int count = unmasked;
    if (LLVM_VERSION_MAJOR < 22) operands[count++] = integer(x, I32, alignment);
    operands[count++] = v[unmasked];
    if (!stores) operands[count++] = LLVMConstNull(overloads[0]);
    LLVMValueRef call =
        intrinsic(x, stores ? "llvm.masked.store" : "llvm.masked.load", overloads, 2, operands, count);
    // From LLVM 22 on, the alignment is an attribute of the pointer. Parameters are numbered from 1.
    if (LLVM_VERSION_MAJOR >= 22)
        LLVMAddCallSiteAttribute(call, 1 + stores, attribute(x, "align", alignment));
    return call;
}

// The scale is spelt as a type, which is how the quick instruction selector finds an addressing mode.
static LLVMValueRef translate_offset(const Translator *x, const Instruction *offset, LLVMValueRef *v) {
    LLVMTypeRef unit = LLVMArrayType2(translate_type(x, scalar_of(I8)), offset->immediate.integer);
    return LLVMBuildGEP2(x->builder, unit, v[0], &v[1], 1, "");
}

// Calls a scalar function on vectors, one lane at a time.
static LLVMValueRef call_by_lanes(const Translator *x, const Instruction *call, LLVMValueRef *v) {
    LLVMValueRef callee = declare(x, call->callee), result = LLVMGetPoison(translate_type(x, call->type));
    LLVMValueRef *operands = NEW_ARRAY(x->arena, LLVMValueRef, call->count);
    for (int lane = 0; lane < call->type.lanes; lane++) {
        LLVMValueRef place = integer(x, I32, lane);
        for (int i = 0; i < call->count; i++)
            operands[i] = LLVMBuildExtractElement(x->builder, v[i], place, "");
        LLVMValueRef own =
            LLVMBuildCall2(x->builder, LLVMGlobalGetValueType(callee), callee, operands, call->count, "");
        result = LLVMBuildInsertElement(x->builder, result, own, place, "");
    }
    return result;
}

static LLVMValueRef translate_call(const Translator *x, const Instruction *call, LLVMValueRef *v) {
    if (call->type.lanes > 1) return call_by_lanes(x, call, v);
    int first = !call->callee;
    LLVMTypeRef type = signature(x, call->type.element, call->operands + first, call->count - first);
    return LLVMBuildCall2(x->builder, type, call->callee ? declare(x, call->callee) : v[0], v + first,
                          call->count - first, "");
}

static void translate_region(const Translator *x, const Region *region);

static LLVMValueRef phi(const Translator *x, LLVMValueRef value, LLVMBasicBlockRef from) {
    LLVMValueRef node = LLVMBuildPhi(x->builder, LLVMTypeOf(value), "");
    LLVMAddIncoming(node, &value, &from, 1);
    return node;
}

// A loop is tested once before its body, and then at its end. Afterwards a carry's id names its result.
static void translate_nested(const Translator *x, const Instruction *owner, LLVMValueRef *v) {
    const Region *region = owner->body;
    LLVMValueRef *values = x->values;
    bool loops = owner->opcode == SSA_LOOP;
    LLVMBasicBlockRef before = LLVMGetInsertBlock(x->builder),
                      body = LLVMAppendBasicBlockInContext(x->context, x->function, "");
    LLVMBasicBlockRef after = LLVMAppendBasicBlockInContext(x->context, x->function, "");
    LLVMValueRef enters = loops ? compare(x, SSA_LT, false, v[0], v[1]) : v[0];
    bool always_enters = enters == integer(x, I1, 1);
    always_enters ? LLVMBuildBr(x->builder, body) : LLVMBuildCondBr(x->builder, enters, body, after);

    LLVMPositionBuilderAtEnd(x->builder, body);
    if (loops) values[region->index->id] = phi(x, v[0], before);
    FOR_EACH (carry, region->carries) {
        LLVMValueRef entering = values[(*carry)->operands[0]->id];
        values[(*carry)->id] = loops ? phi(x, entering, before) : entering;
    }
    translate_region(x, region);
    LLVMBasicBlockRef last = LLVMGetInsertBlock(x->builder);
    if (loops) {
        LLVMValueRef next = LLVMBuildNSWAdd(x->builder, values[region->index->id], v[2], "");
        LLVMAddIncoming(values[region->index->id], &next, &last, 1);
        LLVMValueRef goes_on = compare(x, SSA_LT, false, next, v[1]);
        if (region->last && region->last->opcode == SSA_UNTIL)
            goes_on =
                LLVMBuildAnd(x->builder, goes_on, LLVMBuildNot(x->builder, values[region->last->id], ""), "");
        LLVMBuildCondBr(x->builder, goes_on, body, after);
    } else {
        LLVMBuildBr(x->builder, after);
    }

    LLVMMoveBasicBlockAfter(after, last);
    LLVMPositionBuilderAtEnd(x->builder, after);
    LLVMValueRef *results = NEW_ARRAY(x->arena, LLVMValueRef, region->carries.count);
    for (int i = 0; i < region->carries.count; i++) {
        const Instruction *carry = region->carries.items[i];
        LLVMValueRef leaving = values[carry->operands[1]->id];
        if (loops) LLVMAddIncoming(values[carry->id], &leaving, &last, 1);
        results[i] = phi(x, leaving, last);
        if (!always_enters) LLVMAddIncoming(results[i], &values[carry->operands[0]->id], &before, 1);
    }
    for (int i = 0; i < region->carries.count; i++) values[region->carries.items[i]->id] = results[i];
}

static LLVMValueRef translate_instruction(const Translator *x, const Instruction *instruction) {
    LLVMValueRef v[MAX_LANES] = {0};
    for (int i = 0; i < instruction->count; i++) v[i] = x->values[instruction->operands[i]->id];
    LLVMTypeRef type = translate_type(x, instruction->type);
    Form form = opcode_info[instruction->opcode].form;
    if (form == FORM_UNIFORM) return translate_arithmetic(x, instruction, v);
    if (form == FORM_COMPARE)
        return compare(x, instruction->opcode, element_is_real(instruction->operands[0]->type.element), v[0],
                       v[1]);
    switch (instruction->opcode) {
    case SSA_CONSTANT:
    case SSA_LANE_INDEX: return translate_constant(x, instruction);
    case SSA_PARAMETER: return LLVMGetParam(x->function, instruction->immediate.integer);
    case SSA_TABLE: return define_table(x, &x->part->module->tables.items[instruction->immediate.integer]);
    case SSA_SELECT: return choose(x, v[0], v[1], v[2]);
    case SSA_DOT: return translate_dot(x, instruction->type.lanes, v);
    case SSA_CONVERT: return translate_conversion(x, instruction, v[0]);
    case SSA_WIDEN: return LLVMBuildZExt(x->builder, v[0], type, "");
    case SSA_TO_F16:
    case SSA_FROM_F16: return translate_f16(x, instruction, v[0]);
    case SSA_BITCAST: return LLVMBuildBitCast(x->builder, v[0], type, "");
    case SSA_SPLAT:
    case SSA_BUILD:
    case SSA_SHUFFLE: return translate_vector(x, instruction, v);
    case SSA_ANY: return intrinsic(x, "llvm.vector.reduce.or", (LLVMTypeRef[]){LLVMTypeOf(v[0])}, 1, v, 1);
    case SSA_OFFSET: return translate_offset(x, instruction, v);
    case SSA_READ:
    case SSA_LOAD:
    case SSA_STORE: return translate_access(x, instruction, v);
    case SSA_PREFETCH: // for reading, into every level of the data cache
        return intrinsic(x, "llvm.prefetch", (LLVMTypeRef[]){LLVMTypeOf(v[0])}, 1,
                         (LLVMValueRef[]){v[0], integer(x, I32, 0), integer(x, I32, 3), integer(x, I32, 1)},
                         4);
    case SSA_CALL: return translate_call(x, instruction, v);
    case SSA_LOOP:
    case SSA_IF: translate_nested(x, instruction, v); return NULL;
    case SSA_RESULT:
    case SSA_UNTIL: return v[0];
    case SSA_RETURN: return LLVMBuildRet(x->builder, v[0]);
    default: UNREACHABLE();
    }
}

// LLVM's fast instruction selector cannot handle an FMA, and starts the full selector anew for each one. At a
// fence it hands over all of the block up to there in one go. So a block with several FMAs ends in a
// single-thread fence, which emits no instruction.
static void translate_region(const Translator *x, const Region *region) {
    enum { FMAS_WORTH_A_FENCE = 3 };
    int fmas = 0;
    FOR_INSTRUCTIONS (instruction, region) {
        x->values[instruction->id] = translate_instruction(x, instruction);
        fmas += instruction->opcode == SSA_FMA;
        Ref next = instruction->next;
        if (next && !next->body && next->opcode != SSA_RETURN) continue;
        if (x->is_quick && fmas >= FMAS_WORTH_A_FENCE)
            LLVMBuildFence(x->builder, LLVMAtomicOrderingAcquire, true, "");
        fmas = 0;
    }
}

void translate(LLVMModuleRef into, const Part *part) {
    SCRATCH_ARENA(scratch);
    Translator x = {scratch, part, into, LLVMGetModuleContext(into)};
    x.functions = NEW_ARRAY(scratch, LLVMValueRef, part->module->functions.count);
    x.builder = LLVMCreateBuilderInContext(x.context);
    DEFER(LLVMDisposeBuilder, x.builder);
    FOR_EACH (entry, part->module->functions) {
        const Function *function = *entry;
        if (part->part_of && part->part_of[function->index] != part->index) continue;
        x.function = declare(&x, function);
        x.is_quick = is_quick(part, function);
        x.values = NEW_ARRAY(scratch, LLVMValueRef, function->instruction_count);
        LLVMPositionBuilderAtEnd(x.builder, LLVMAppendBasicBlockInContext(x.context, x.function, ""));
        translate_region(&x, function->body);
        if (function->result == VOID) LLVMBuildRetVoid(x.builder);
    }
}

void translate_protection(LLVMModuleRef into, const Platform *platform) {
    SCRATCH_ARENA(scratch);
    LLVMValueRef one = LLVMConstInt(LLVMInt32TypeInContext(LLVMGetModuleContext(into)), 1, false);
    char *rest = protections_of(scratch, platform);
    for (const char *name, *value; (name = next_protection(&rest, &value));)
        LLVMAddModuleFlag(into, LLVMModuleFlagBehaviorOverride, name, strlen(name), LLVMValueAsMetadata(one));
}

void translate_blob(LLVMModuleRef into, const Blob *blob) {
    LLVMValueRef contents =
        LLVMConstStringInContext2(LLVMGetModuleContext(into), blob->bytes.data, blob->bytes.size, true);
    LLVMValueRef global = LLVMAddGlobal(into, LLVMTypeOf(contents), blob->symbol);
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetAlignment(global, CACHE_LINE);
}
