// The SSA IR: typed scalars, vectors and masks in structured control flow. builder.h makes it.
//
// A function is a tree of regions, each a list of instructions; a loop or a conditional owns one. A value is
// visible in the rest of its region and in the regions nested there. A value that changes in a nested region
// enters it as a CARRY and leaves it as a RESULT.
#pragma once

#include "lib/sym/sym.h"

typedef enum Element { VOID, I1, I8, I16, I32, I64, F32, F64, PTR } Element;

// One lane is a scalar, and a vector of I1 is a mask.
typedef struct SsaType {
    Element element;
    int lanes;
} SsaType;

enum { MAX_LANES = 64 };

static inline SsaType scalar_of(Element element) {
    return (SsaType){element, 1};
}

static inline bool element_is_real(Element element) {
    return element == F32 || element == F64;
}

int element_bytes(Element element);

// What the verifier and the builder know of an opcode.
typedef enum Form {
    FORM_FIXED,   // stays where it was made, and is kept only if it is used
    FORM_EFFECT,  // stays where it was made, and is always kept
    FORM_PURE,    // shared, and placed in the outermost region where its operands are visible
    FORM_UNIFORM, // pure; its operands have its own type
    FORM_COMPARE, // pure; gives a mask from two operands of one type
} Form;

// Integers are signed unless an opcode says otherwise. As pure instructions move out of conditionals, a
// divisor must be safe in itself: neither 0 nor, under the lowest value, -1.
#define SSA_OPCODES(X)                                                                                  \
    X(CONSTANT, "constant", FORM_PURE, 0) /* the same in every lane */                                  \
    X(PARAMETER, "parameter", FORM_PURE, 0)                                                             \
    X(TABLE, "table", FORM_PURE, 0)           /* the address of one of the module's */                  \
    X(LANE_INDEX, "lane_index", FORM_PURE, 0) /* 0, 1, 2, ... */                                        \
    X(ADD, "add", FORM_UNIFORM, 2)                                                                      \
    X(SUB, "sub", FORM_UNIFORM, 2)                                                                      \
    X(MUL, "mul", FORM_UNIFORM, 2)                                                                      \
    X(DIV, "div", FORM_UNIFORM, 2) /* truncates integers */                                             \
    X(REM, "rem", FORM_UNIFORM, 2) /* of integers */                                                    \
    X(MIN, "min", FORM_UNIFORM, 2) /* a < b ? a : b, so a NaN gives b */                                \
    X(MAX, "max", FORM_UNIFORM, 2) /* a > b ? a : b */                                                  \
    X(AND, "and", FORM_UNIFORM, 2)                                                                      \
    X(OR, "or", FORM_UNIFORM, 2)                                                                        \
    X(XOR, "xor", FORM_UNIFORM, 2)                                                                      \
    X(SHL, "shl", FORM_UNIFORM, 2) /* shifts are by less than the width */                              \
    X(LSHR, "lshr", FORM_UNIFORM, 2)                                                                    \
    X(ASHR, "ashr", FORM_UNIFORM, 2)                                                                    \
    X(NEG, "neg", FORM_UNIFORM, 1)                                                                      \
    X(ABS, "abs", FORM_UNIFORM, 1) /* of reals */                                                       \
    X(SQRT, "sqrt", FORM_UNIFORM, 1)                                                                    \
    X(FMA, "fma", FORM_UNIFORM, 3) /* rounded once or twice, as suits the target */                     \
    X(DOT, "dot", FORM_PURE, 3)    /* f32 plus the products of two i32 that each hold two bf16 */       \
    X(EQ, "eq", FORM_COMPARE, 2)                                                                        \
    X(NE, "ne", FORM_COMPARE, 2) /* the only comparison that a NaN satisfies */                         \
    X(LT, "lt", FORM_COMPARE, 2)                                                                        \
    X(LE, "le", FORM_COMPARE, 2)                                                                        \
    X(BELOW, "below", FORM_COMPARE, 2) /* unsigned < */                                                 \
    X(SELECT, "select", FORM_PURE, 3)                                                                   \
    X(CONVERT, "convert", FORM_PURE, 1)   /* a real that does not fit gives some integer */             \
    X(WIDEN, "widen", FORM_PURE, 1)       /* zero-extends */                                            \
    X(TO_F16, "to_f16", FORM_PURE, 1)     /* f32 to the bits of an f16, if the module `converts_f16` */ \
    X(FROM_F16, "from_f16", FORM_PURE, 1) /* and back */                                                \
    X(BITCAST, "bitcast", FORM_PURE, 1)                                                                 \
    X(SPLAT, "splat", FORM_PURE, 1)                                                                     \
    X(BUILD, "build", FORM_PURE, -1)    /* a vector from one scalar a lane */                           \
    X(SHUFFLE, "shuffle", FORM_PURE, 2) /* lanes of both, by `lanes`; a single one is a scalar */       \
    X(ANY, "any", FORM_PURE, 1)                                                                         \
    X(OFFSET, "offset", FORM_PURE, 2)  /* a pointer plus an index times `immediate` bytes */            \
    X(READ, "read", FORM_PURE, -1)     /* a load that no earlier store in the function affects */       \
    X(LOAD, "load", FORM_FIXED, -1)    /* pointer [, mask]; lanes that are masked off are 0 */          \
    X(STORE, "store", FORM_EFFECT, -1) /* value, pointer [, mask] */                                    \
    X(PREFETCH, "prefetch", FORM_EFFECT, 1)                                                             \
    X(CALL, "call", FORM_EFFECT, -1)  /* of `callee`, or else of its first operand */                   \
    X(LOOP, "loop", FORM_EFFECT, 3)   /* from, below, positive step */                                  \
    X(UNTIL, "until", FORM_EFFECT, 1) /* last in a loop, which ends there if its operand holds */       \
    X(IF, "if", FORM_EFFECT, 1)                                                                         \
    X(INDEX, "index", FORM_FIXED, 0)    /* of the loop that owns its region */                          \
    X(CARRY, "carry", FORM_FIXED, 2)    /* its value on entry, and at the end of the region */          \
    X(RESULT, "result", FORM_FIXED, 1)  /* a carry's last value, after its region */                    \
    X(RETURN, "return", FORM_EFFECT, 1) /* last in the function */

#define SSA_ENUMERATE_(name, text, form, operands) SSA_##name,
typedef enum Opcode { SSA_OPCODES(SSA_ENUMERATE_) } Opcode;

typedef struct OpcodeInfo {
    const char *name;
    Form form;
    int operand_count; // -1 if it varies
} OpcodeInfo;

extern const OpcodeInfo opcode_info[];

typedef struct Instruction *Ref;
typedef struct Function Function;

typedef struct Region {
    Function *function;
    struct Region *outer;
    int depth;
    Ref first, last;
    Ref index;                      // of a loop
    Vec(Ref) carries;               // in no list, like `index`
    Vec(struct Mutable *) mutables; // while it is open: the variable of each carry
} Region;

typedef struct Instruction {
    Opcode opcode;
    SsaType type;
    int id; // dense once the function is finished
    int count;
    Ref *operands;
    Number immediate;     // a constant's value; the index of a parameter or a table
    const uint8_t *lanes; // of a shuffle
    const Function *callee;
    Region *region, *body;
    Ref next;
    bool is_live;
} Instruction;

#define FOR_INSTRUCTIONS(instruction, region) \
    for (Ref instruction = (region)->first; instruction; instruction = instruction->next)

struct Function {
    struct Module *module;
    const char *name;
    Arena *arena;  // of its instructions; freed as soon as it proves to be a duplicate
    int index;     // in the module, once finished
    bool is_entry; // called from outside the module
    bool is_hot;   // worth the doubled time of LLVM's full instruction selection and scheduling
    Element result;
    Vec(Ref) parameters;
    Region *body;
    int instruction_count;
    const void *encoding; // once finished: bytes that are equal exactly for equal code
    size_t encoding_size;

    // While it is built
    Region *current;
    Table shared;
};

// Constant data: 64-bit integers, or else the addresses of functions.
typedef struct DataTable {
    const char *name;
    int count;
    const int64_t *integers;
    const Function *const *functions;
} DataTable;

typedef struct Module {
    Arena *arena;
    bool converts_f16;         // its target has instructions for that
    Vec(Function *) functions; // callees before their callers
    Vec(DataTable) tables;
    Table by_encoding, by_name;
} Module;

// Removes dead code and adds the function to its module, or else gives an equal one that is there already.
// Its own instructions are then gone.
const Function *function_finish(Function *function);
// A finished function that was given this name, or NULL. Helpers are named after all that shapes their code.
const Function *function_named(const Module *module, const char *name);

typedef struct Digest {
    uint64_t low, high;
} Digest;

// Of all that the module's code depends on, and `seed`.
Digest module_digest(const Module *module, const char *seed);

void module_verify(const Module *module);
void module_print(Text *text, const Module *module);
