// What an operator is. Names, overloads, schemas and semantics are ATen's; ours are in `stepjit::`.
//
// A primitive has a shape rule and a reference evaluation in lib/ops/, and a lowering in jit/. Any other
// operator is a composition of others, and inherits all of that. Both may have a gradient rule; a composite
// without one is differentiated through its composition.
#pragma once

#include "lib/graph/graph.h"

typedef struct sj_trace Trace;

typedef enum Trait {
    // From the schema
    OP_MUTATES = 1 << 0, // writes to an argument
    OP_ALIASES = 1 << 1, // its result shows an argument's memory
    // Declared
    OP_INLINE = 1 << 2,              // never a node of its own: its composition is recorded in its place
    OP_INLINE_FOR_GRADIENT = 1 << 3, // the same, where a gradient flows through it
    OP_DETACHED = 1 << 4,            // no gradient flows through it
    OP_FALLIBLE = 1 << 5,            // may fail on its data, so it is never dead
    OP_EFFECT = 1 << 6,        // has an effect that its schema does not show: never dead, merged or reordered
    OP_RANDOM = 1 << 7,        // draws random numbers, so it is never folded, merged or repeated
    OP_HAS_IN_PLACE = 1 << 8,  // the table also holds a form `name_` that writes to the first argument
    OP_HOST = 1 << 9,          // compiled code calls `evaluate`, on the calling thread
    OP_COPY = 1 << 10,         // gives its first argument's values, in a layout of its own
    OP_REFUSES_BOOL = 1 << 11, // takes no tensor of bools, as in PyTorch
    OP_INTERNAL = 1 << 12,     // only the compiler makes it, so neither the manual nor a saved graph has it
    OP_ESTIMATES_GRADIENT = 1 << 13, // its gradient is a stand-in for the derivative, as in PyTorch
    OP_HAS_SCALAR = 1 << 15,     // the table also holds a form `name.Scalar` whose second operand is a number
    OP_ADDRESSES = 1 << 16,      // takes strides into its operand's memory, so that operand's layout matters
    OP_LEAF = 1 << 17,           // a user's function, which is in no table
    OP_UNKNOWN = 1 << 18,        // a leaf of which only the name is known
    OP_COLLECTIVE = 1 << 21,     // a host call that compiled code runs in place on its first argument
    OP_STARTS = 1 << 22,         // a collective that goes on until a later one waits for it
    OP_PRODUCES_SIZE = 1 << 23,  // gives a new symbol, which the node keeps through all passes
    OP_HAS_BYPRODUCTS = 1 << 24, // its gradient rule holds only if nothing flows back to its later results
    OP_SCALES = 1 << 25,         // in half precision, a second operand of one element is not rounded first
    OP_SCATTERS = 1 << 26,       // gives its first argument, with an element changed for each of its fourth
    OP_COMPLEX = 1 << 27,        // takes and gives complex numbers as it is defined
} Trait;

typedef enum ParameterKind {
    PARAMETER_ANY,
    PARAMETER_TENSOR, // a number is accepted too, for the operator to judge
    PARAMETER_SCALAR, // any number
    PARAMETER_SYM_INT,
    PARAMETER_INT, // a symbolic one is specialised, as is a symbolic bool
    PARAMETER_BOOL,
    PARAMETER_STRING,
    PARAMETER_DTYPE,
} ParameterKind;

typedef struct Parameter {
    const char *name, *type; // as the schema spells them
    ParameterKind kind;
    bool is_list, is_optional, has_optional_items, is_mutated, is_keyword_only, has_default;
    bool is_variadic; // "Tensor[] *tensors": the positional arguments from here on, unless they are one list
    int list_length;  // if positive, a single number stands for a list of this many
    Value default_value;
} Parameter;

// What a gradient rule sees. `grad` has the structure of `result`, with zeros where nothing flowed back.
typedef struct Backward {
    const Op *op;
    const Value *args;
    Value result, grad;
} Backward;

typedef Value Compose(Trace *t, const Op *op, const Value *args);
typedef const Type *Infer(Trace *t, const Op *op, const Value *args);
// Reads arguments and writes the result through array_of. It may use only the hints of symbolic values.
typedef void Evaluate(const Op *op, const Value *args, const Type *result);
// The gradient for args[arg], in its structure, or None. Autograd sums it over broadcast dimensions and casts
// it.
typedef Value Gradient(Trace *t, const Backward *b, int arg);

#define EVALUATE(name) static void name(const Op *op, const Value *args, const Type *result)
#define GRADIENT(name) static Value name(Trace *t, const Backward *b, int arg)

typedef enum Promotion {
    PROMOTE_ARITHMETIC, // the operands' common dtype
    PROMOTE_TO_REAL,    // the same, but integers become f32
    PROMOTE_COMPARISON, // compares in the common dtype, and gives a bool
    PROMOTE_BITWISE,    // refuses reals
    PROMOTE_SELECTION,  // the first operand is a condition, and the others are only moved
} Promotion;

// A primitive that computes each element from the same element of its broadcast operands.
// Parameters that its schema calls Scalar are scale factors, which have no say in the dtype.
typedef struct Pointwise {
    Promotion promotion;
    double (*real)(double x, double y, double z);
    int64_t (*integer)(int64_t x, int64_t y, int64_t z);
    // Applies the primitive to static numbers without making a node, if it can.
    bool (*fold)(Trace *t, const Op *op, const Value *args, Value *result);
} Pointwise;

enum { MAX_POINTWISE_OPERANDS = 3 };

struct Op {
    const char *schema; // "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
    unsigned traits;
    Compose *compose;
    Infer *infer;
    Evaluate *evaluate; // NULL for a view
    Gradient *gradient;
    const Pointwise *pointwise;
    // Of a pointwise primitive on symbolic numbers. It is optional, and may decline with NULL.
    const Sym *(*symbolic)(const Sym *const *operands);
    bool (*is_inlined)(const Value *args); // makes it OP_INLINE for some calls; may be NULL
    const char *out;                       // the overload name of its out= form, if the table also holds one
    const char *base;     // of a form or a synonym: the name of the operator that does the work
    const char *examples; // in the notation of lib/ops/define.h

    // From the schema
    const char *name;       // "aten.add.Tensor", "aten.relu.default"
    const char *short_name; // "add"
    const Parameter *parameters;
    int parameter_count;

    const Op *complex_form; // what takes its place in a call with complex numbers; may be NULL
    const Op *real_form;    // of such a form: the operator whose place it takes
};

// Says that operators which are defined for reals also take complex numbers, and how.
typedef struct ComplexRule {
    // Separated by spaces: "add" for ATen's overloads of that name, but for those that follow from another
    // operator; or else a name in full, or a namespace such as "operator.".
    const char *names;
    Compose *compose;   // NULL if their own definitions serve, but for a composite's gradient rule
    Gradient *gradient; // NULL to differentiate the composition
} ComplexRule;

// Fills in what follows from op->schema.
void op_parse_schema(Arena *arena, Op *op);

// Matches positional and keyed arguments to the parameters, fills in defaults and checks kinds. Untyped nodes
// pass for anything. Gives a tuple.
Value op_bind(Arena *arena, const Op *op, const Value *args, int count);
