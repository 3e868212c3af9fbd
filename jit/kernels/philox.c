// Philox4x32-10 in vectors. Each 32-bit word has a 64-bit lane, whose low halves every target can multiply.
#include "jit/kernels/math.h"
#include "lib/ops/nn/generator.h"

static Ref low_word(Ref x) {
    return ssa_and(x, (int64_t)UINT32_MAX);
}

// The high half of each lane is unspecified, and is masked off before a word is multiplied or returned.
Ref math_philox(Ref seed, Ref draw, Ref position) {
    Ref key[] = {seed, ssa_lshr(seed, 32)},
        block[] = {position, ssa_lshr(position, 32), draw, ssa_lshr(draw, 32)};
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        Ref first = ssa_mul(low_word(block[0]), (int64_t)PHILOX_MULTIPLIERS[0]);
        Ref second = ssa_mul(low_word(block[2]), (int64_t)PHILOX_MULTIPLIERS[1]);
        block[0] = ssa_xor(ssa_lshr(second, 32), ssa_xor(block[1], key[0]));
        block[1] = second;
        block[2] = ssa_xor(ssa_lshr(first, 32), ssa_xor(block[3], key[1]));
        block[3] = first;
        for (int i = 0; i < COUNT_OF(key); i++) key[i] = ssa_add(key[i], (int64_t)PHILOX_KEY_STEPS[i]);
    }
    return ssa_or(ssa_shl(block[1], 32), low_word(block[0]));
}
