// Dropout's masks, with the very draws that Tensor.bernoulli_(p) takes from PyTorch's CPU generator, an
// MT19937.
//
// An element takes two words, the high one first, and is true if their low 53 bits, as a fraction, are below
// p. A PyTorch that hands bernoulli_ to MKL draws otherwise, so a caller compares the two once before relying
// on this. The loops are written for the compiler to vectorise.
#include "jit/python/extension/extension.h"

#include <math.h>

#ifdef __x86_64__
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

enum { WORDS = 624, MIDDLE = 397, FRACTION_BITS = 53 };

// How the bytes of Generator.get_state() begin. Cached normal deviates follow.
typedef struct SavedState {
    uint64_t seed;
    int32_t left; // one more than the words that can be taken before the next twist
    int32_t is_seeded;
    uint64_t next;
    uint64_t words[WORDS];
} SavedState;

enum { SAVED_STATE_BYTES = 5056 };

typedef struct Twister {
    uint32_t words[WORDS];
    int next, unused;
} Twister;

static inline uint32_t twisted(uint32_t word, uint32_t following, uint32_t middle) {
    uint32_t joined = (word & 0x80000000U) | (following & 0x7fffffffU);
    return middle ^ (joined >> 1) ^ (-(following & 1) & 0x9908b0dfU);
}

FOR_EACH_VECTOR_WIDTH static void twist(Twister *twister) {
    uint32_t *w = twister->words;
    for (int i = 0; i < WORDS - MIDDLE; i++) w[i] = twisted(w[i], w[i + 1], w[i + MIDDLE]);
    for (int i = WORDS - MIDDLE; i < WORDS - 1; i++) w[i] = twisted(w[i], w[i + 1], w[i + MIDDLE - WORDS]);
    w[WORDS - 1] = twisted(w[WORDS - 1], w[0], w[MIDDLE - 1]);
    twister->next = 0;
    twister->unused = WORDS;
}

static inline uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680U;
    word ^= (word << 15) & 0xefc60000U;
    return word ^ (word >> 18);
}

// The 21 bits that an element's first word gives its fraction.
static inline int32_t high_bits(uint32_t word) {
    return (int32_t)(tempered(word) & ((1U << (FRACTION_BITS - 32)) - 1));
}

static bool is_below(uint32_t high, uint32_t low, uint64_t limit) {
    return ((uint64_t)high_bits(high) << 32 | tempered(low)) < limit;
}

// The first word of a pair decides all but one element in two million, so the second is tempered only after a
// tie.
FOR_EACH_VECTOR_WIDTH static void compare_pairs(const uint32_t *restrict words, int64_t count, uint64_t limit,
                                                uint8_t *restrict mask) {
    int32_t high_limit = (int32_t)(limit >> 32), ties = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t high = high_bits(words[2 * i]);
        mask[i] = high < high_limit;
        ties += high == high_limit;
    }
    for (int64_t i = 0; ties && i < count; i++) mask[i] = is_below(words[2 * i], words[2 * i + 1], limit);
}

static uint32_t take_word(Twister *twister) {
    if (twister->unused == 0) twist(twister);
    twister->unused--;
    return twister->words[twister->next++];
}

static void fill_mask(Twister *twister, uint8_t *mask, int64_t count, uint64_t limit) {
    for (int64_t done = 0; done < count;) {
        if (twister->unused == 0) twist(twister);
        if (twister->unused == 1) { // this pair lies across a twist
            uint32_t high = take_word(twister);
            mask[done++] = is_below(high, take_word(twister), limit);
            continue;
        }
        int pairs = (int)MIN(count - done, twister->unused / 2);
        compare_pairs(twister->words + twister->next, pairs, limit, mask + done);
        twister->next += 2 * pairs;
        twister->unused -= 2 * pairs;
        done += pairs;
    }
}

static bool is_flat(const Array *array, sj_dtype dtype) {
    return array->dtype == dtype && array->rank == 1 && array_is_contiguous(array);
}

static bool read_state(const Array *state, SavedState *saved) {
    if (!is_flat(state, SJ_U8) || state->sizes[0] != SAVED_STATE_BYTES) return false;
    memcpy(saved, state->data, sizeof *saved);
    return saved->is_seeded && saved->left >= 1 && saved->next <= WORDS &&
           saved->next + saved->left - 1 <= WORDS;
}

PyObject *draw_mask(PyObject *module, PyObject *args) {
    PyObject *state_tensor, *mask_tensor;
    double p;
    Array state, mask;
    SavedState saved;
    if (!PyArg_ParseTuple(args, "OOd", &state_tensor, &mask_tensor, &p)) return NULL;
    if (!array_from_torch(state_tensor, &state) || !array_from_torch(mask_tensor, &mask)) return NULL;
    if (!read_state(&state, &saved))
        return PyErr_Format(PyExc_ValueError, "draw_mask: the state is not that of a CPU generator");
    if (!is_flat(&mask, SJ_BOOL))
        return PyErr_Format(PyExc_ValueError, "draw_mask: the mask must be a contiguous 1-d tensor of bools");
    if (!(p >= 0 && p <= 1)) return PyErr_Format(PyExc_ValueError, "draw_mask: p must be between 0 and 1");

    Twister twister = {.next = (int)saved.next, .unused = saved.left - 1};
    for (int i = 0; i < WORDS; i++) twister.words[i] = (uint32_t)saved.words[i];
    fill_mask(&twister, mask.data, mask.sizes[0], (uint64_t)ceil(ldexp(p, FRACTION_BITS)));
    for (int i = 0; i < WORDS; i++) saved.words[i] = twister.words[i];
    saved.next = twister.next;
    saved.left = twister.unused + 1;
    memcpy(state.data, &saved, sizeof saved);
    Py_RETURN_NONE;
}
