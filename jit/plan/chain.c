// Chains: when kernels can go through their rows together, and whether that pays.
//
// A row of a chain is `scale` units of each kernel's extent. Two kernels need no barrier if, in each buffer
// that they share, a row is the same run of elements to both.
#include "jit/plan/chain.h"

enum {
    MOST_BLOCK_BYTES = 128 << 10, // the most that a chain should write for one block of rows
    FEWEST_GRANULES_A_BLOCK = 8,
    LEAST_CLAIM_CYCLES = 20000,
    CALLS_A_CLAIM = 32, // a claim's work is at least this many times the chain's cost per call
    SLIGHT = 8,         // a cheap part with under 1/SLIGHT of the work does not set the granule
};

void chain_create(Arena *arena, Kernel *kernel) {
    Chain *chain =
        NEW(arena, Chain, .rows = kernel->extent, .granule = kernel->granule, .cost = kernel->cost);
    PUSH(arena, chain->kernels, kernel);
    kernel->scale = sym_int(kernel->extent->table, 1);
    kernel->chain = chain;
}

bool chain_is_whole(const Chain *chain) {
    return sym_is(chain->rows, 1);
}

// A common multiple of two sizes, or NULL if none is known.
static const Sym *common_multiple(const Sym *a, const Sym *b) {
    if (sym_is_constant(a) && sym_is_constant(b))
        return sym_scale(a, b->hint.integer / gcd(a->hint.integer, b->hint.integer));
    return sym_exact_div(a, b) ? a : sym_exact_div(b, a) ? b : NULL;
}

static MergedChain *part_of(Arena *arena, Merger *m, Chain *chain) {
    FOR_EACH (part, m->parts)
        if (part->chain == chain) return part;
    PUSH(arena, m->parts, {chain});
    return &LAST(m->parts);
}

// A row of the new kernel has `mine` elements of some buffer, and a row of the part `theirs`. This groups the
// rows of either until both cover the same elements.
static bool align_rows(Merger *m, MergedChain *part, const Sym *mine, const Sym *theirs) {
    mine = sym_mul(mine, m->parts.items[0].factor);
    if (part->factor) return sym_same(mine, sym_mul(theirs, part->factor));
    const Sym *common = common_multiple(mine, theirs);
    if (!common) return false;
    FOR_EACH (other, m->parts)
        if (other->factor) other->factor = sym_mul(other->factor, sym_exact_div(common, mine));
    part->factor = sym_exact_div(common, theirs);
    return true;
}

static bool align_kernels(Merger *m, MergedChain *part, const Kernel *kernel, const Kernel *earlier) {
    bool awaits_checks = kernel->commits || is_conditional_loop(kernel->statements.items[0]);
    if (chain_is_whole(part->chain) || (awaits_checks && earlier->can_fail)) return false;
    FOR_EACH (a, kernel->uses) {
        FOR_EACH (b, earlier->uses) {
            if (!uses_conflict(a, b)) continue;
            if (a->buffer != b->buffer || !a->pitch || !b->pitch ||
                !align_rows(m, part, a->pitch, sym_mul(b->pitch, earlier->scale)))
                return false;
        }
    }
    return part->factor;
}

// The rows of the merged chain; NULL if the parts' counts differ by more than an incomplete last row.
static const Sym *merged_rows(const Merger *m) {
    const Sym *most = NULL;
    FOR_EACH (part, m->parts) {
        const Sym *rows = sym_is_constant(part->factor)
                              ? sym_ceil_div(part->chain->rows, part->factor->hint.integer)
                              : sym_exact_div(part->chain->rows, part->factor);
        if (!rows || (most && (rows->hint.integer > most->hint.integer + 1 ||
                               most->hint.integer > rows->hint.integer + 1)))
            return NULL;
        most = most && most != rows ? sym_max(most, rows) : rows;
    }
    return most;
}

Merger merger_begin(Arena *arena, Kernel *kernel, const Kernels *earlier) {
    const Sym *one = kernel->scale;
    Merger m = {0};
    PUSH(arena, m.parts, {kernel->chain, one});
    bool by_rows = true;
    FOR_EACH (other, *earlier) {
        MergedChain *part = part_of(arena, &m, (*other)->chain);
        by_rows = by_rows && align_kernels(&m, part, kernel, *other);
    }
    const Sym *rows = by_rows ? merged_rows(&m) : NULL;
    m.merged = (Chain){.rows = rows ? rows : one, .granule = 1};
    FOR_EACH (part, m.parts) m.merged.cost = cost_add(m.merged.cost, part->chain->cost);
    FOR_EACH (part, m.parts) {
        const Chain *chain = part->chain;
        if (rows &&
            (chain->cost.work >= WORK_WORTH_A_BARRIER || SLIGHT * chain->cost.work >= m.merged.cost.work))
            m.merged.granule =
                MAX(m.merged.granule, ceil_div(chain->granule, MAX(1, part->factor->hint.integer)));
    }
    return m;
}

static int64_t shares_of(const Chain *chain) {
    if (chain->cost.work < WORK_WORTH_A_BARRIER) return 1;
    return MAX(1, ceil_div(chain->rows->hint.integer, chain->granule));
}

// The cycles of the thread that gets the most.
static double duration(const Chain *chain, int cores) {
    return cost_duration(chain->cost, shares_of(chain), cores);
}

// Whether its rows would grow so long that what it writes for one no longer stays in cache. A cheap kernel
// is not worth that.
static bool outgrows_cache(const MergedChain *part) {
    if (sym_is(part->factor, 1)) return false;
    int64_t longest = 0;
    FOR_EACH (kernel, part->chain->kernels)
        FOR_EACH (use, (*kernel)->uses)
            if (use->pitch && use->writes) longest = MAX(longest, row_bytes(*kernel, use)->hint.integer);
    return longest * part->factor->hint.integer > LONGEST_WAIT_BYTES;
}

bool merger_pays(const Merger *m, int cores) {
    if (shares_of(&m->merged) == 1) return m->merged.cost.work < 2 * WORK_WORTH_A_BARRIER;
    FOR_EACH (part, m->parts)
        if (SLIGHT * m->parts.items[0].chain->cost.work < part->chain->cost.work && outgrows_cache(part))
            return false;
    double apart = 0;
    FOR_EACH (part, m->parts) apart += duration(part->chain, cores);
    return duration(&m->merged, cores) <= cost_of_not_chaining(apart);
}

void chain_absorb(Arena *arena, Chain *into, Chain *chain) {
    FOR_EACH (kernel, chain->kernels) {
        PUSH(arena, into->kernels, *kernel);
        (*kernel)->chain = into;
    }
    into->cost = cost_add(into->cost, chain->cost);
    chain->kernels.count = 0;
}

// The earlier chains do not depend on one another, so any order will do. Appending to the longest moves the
// fewest kernels.
void merger_commit(Arena *arena, const Merger *m) {
    Chain *newcomer = m->parts.items[0].chain, *longest = m->parts.items[1].chain;
    FOR_EACH (part, m->parts) {
        if (part->chain->kernels.count > longest->kernels.count) longest = part->chain;
        if (chain_is_whole(&m->merged) || sym_is(part->factor, 1)) continue;
        FOR_EACH (kernel, part->chain->kernels) (*kernel)->scale = sym_mul((*kernel)->scale, part->factor);
    }
    FOR_EACH (part, m->parts)
        if (part->chain != longest && part->chain != newcomer) chain_absorb(arena, longest, part->chain);
    chain_absorb(arena, longest, newcomer);
    longest->rows = m->merged.rows;
    longest->granule = m->merged.granule;
}

const Sym *row_bytes(const Kernel *kernel, const Use *use) {
    return sym_scale(sym_mul(use->pitch, kernel->scale), (int64_t)sj_dtype_size(use->buffer->dtype));
}

static int64_t block_rows(const Chain *chain, const Core *core) {
    if (chain->kernels.count == 1 || chain_is_whole(chain)) return 0;
    int64_t bytes = 0;
    FOR_EACH (kernel, chain->kernels)
        FOR_EACH (use, (*kernel)->uses)
            if (use->pitch && use->writes) bytes += row_bytes(*kernel, use)->hint.integer;
    int64_t fewest = chain->granule > 1 ? FEWEST_GRANULES_A_BLOCK * chain->granule : 1;
    int64_t block =
        round_up(MAX(fewest, MIN(MOST_BLOCK_BYTES, core->l2_bytes / 4) / MAX(1, bytes)), chain->granule);
    return sym_is_constant(chain->rows) ? MIN(block, MAX(1, chain->rows->hint.integer)) : block;
}

static int64_t known_divisor(const Sym *sym, int64_t power_of_two) {
    while (power_of_two > 1 && !sym_exact_div(sym, sym_int(sym->table, power_of_two))) power_of_two /= 2;
    return power_of_two;
}

// The number of granules that a claim is a multiple of. A claim's work must be far more than the cost of
// claiming and of calling the kernels. A chain with blocks calls them once a block anyway, so only the first
// counts for it.
static int64_t grain_of(const Chain *chain) {
    double least =
        chain->block ? LEAST_CLAIM_CYCLES : MAX(LEAST_CLAIM_CYCLES, CALLS_A_CLAIM * chain->cost.per_call);
    double granules = (double)MAX(1, ceil_div(chain->rows->hint.integer, chain->granule));
    int64_t grain = (int64_t)MIN(least * granules / MAX(chain->cost.work, 1) + 1, 0x1p30);
    return round_up(grain, MAX(1, ceil_div(chain->block, chain->granule)));
}

void chain_finish(Chain *chain, const Core *core) {
    // A chain that is too small to share becomes a single row, unless its size is symbolic.
    if (chain->cost.work < WORK_WORTH_A_BARRIER && sym_is_constant(chain->rows))
        chain->rows = sym_int(chain->rows->table, 1);
    chain->block = block_rows(chain, core);
    chain->grain = grain_of(chain);
    FOR_EACH (entry, chain->kernels) {
        Kernel *kernel = *entry;
        if (chain_is_whole(chain)) kernel->scale = kernel->extent;
        kernel->alignment = MIN(known_divisor(sym_scale(kernel->scale, chain->granule), CACHE_LINE),
                                known_divisor(kernel->extent, CACHE_LINE));
    }
}
