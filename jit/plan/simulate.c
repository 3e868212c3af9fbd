// Predicts how well a plan uses its cores, by playing through the claims that its threads would make.
//
// It counts idle cores, work that the division repeats, and the cache lines that pass between cores at each
// claim and each end of a phase. It assumes that the cores are alike, and that memory keeps up with all of
// them.
#include "jit/plan/plan.h"

enum {
    HANDOVER_CYCLES = 300, // for a cache line to pass from one core to another
    CLAIM_CYCLES = 60,     // for a thread to claim rows of its own share
    FORK_CYCLES = 4000,    // to start an OpenMP region and to end it, besides a handover for each thread
};

typedef struct Thread {
    double clock;
    int visited; // how many owners' shares it has found empty
    bool has_worked;
} Thread;

// What is left of an owner's shares.
typedef struct Cursor {
    int chain;
    int64_t claimed;
} Cursor;

static int64_t granules_of(const Chain *chain) {
    return ceil_div(chain->rows->hint.integer, chain->granule);
}

static double claim_cycles(const Chain *chain, sjx_range_ claim) {
    int64_t all = chain->rows->hint.integer,
            rows = MIN(claim.end * chain->granule, all) - claim.first * chain->granule;
    double calls = chain->block ? (double)ceil_div(rows, chain->block) : 1;
    return (chain->cost.work + chain->cost.redundant) * (double)rows / (double)all +
           calls * chain->cost.per_call;
}

// Makes the next claim on an owner's shares, and returns its cycles; 0 if nothing is left.
static double next_claim(const Phase *phase, Cursor *cursor, int owner, int owners) {
    for (; cursor->chain < phase->chains.count; *cursor = (Cursor){cursor->chain + 1}) {
        const Chain *chain = phase->chains.items[cursor->chain];
        sjx_chain_ rules = {.grain = chain->grain, .shift = chain->shift};
        sjx_range_ claim = sjx_share_(&rules, granules_of(chain), owner, owners);
        claim.first += cursor->claimed;
        int64_t size =
            owners > 1 ? sjx_claim_size_(&rules, claim.end - claim.first) : claim.end - claim.first;
        if (!size) continue;
        cursor->claimed += size;
        return CLAIM_CYCLES + claim_cycles(chain, (sjx_range_){claim.first, claim.first + size});
    }
    return 0;
}

static Thread *earliest_at_work(Thread *threads, int count) {
    Thread *earliest = NULL;
    for (Thread *thread = threads; thread < threads + count; thread++)
        if (thread->visited < count && (!earliest || thread->clock < earliest->clock)) earliest = thread;
    return earliest;
}

static double simulate_phase(const Phase *phase, int cores) {
    SCRATCH_ARENA(scratch);
    Thread *threads = NEW_ARRAY(scratch, Thread, cores);
    Cursor *cursors = NEW_ARRAY(scratch, Cursor, cores);
    double *counted = NEW_ARRAY(scratch, double, ceil_div(cores, SJX_GROUP_)); // when each count last changed
    double handover = cores > 1 ? HANDOVER_CYCLES : 0, end = 0;
    for (Thread *thread; (thread = earliest_at_work(threads, cores));) {
        int owner = (int)(thread - threads + thread->visited) % cores;
        double cycles = next_claim(phase, &cursors[owner], owner, cores);
        if (cycles) {
            thread->clock += cycles + (thread->visited ? handover : 0);
            thread->has_worked = true;
            continue;
        }
        double *count = &counted[owner / SJX_GROUP_];
        if (thread->has_worked) thread->clock = *count = MAX(thread->clock, *count) + handover;
        end = MAX(end, *count);
        thread->has_worked = false;
        do thread->visited++, thread->clock += handover;
        while (thread->visited < cores &&
               cursors[(thread - threads + thread->visited) % cores].chain == phase->chains.count);
    }
    return end + handover;
}

static Prediction predict_phase(const Phase *phase, int cores) {
    Prediction prediction = {simulate_phase(phase, 1), simulate_phase(phase, cores)};
    FOR_EACH (chain, phase->chains) prediction.alone -= (*chain)->cost.redundant;
    return prediction;
}

// A segment that is too small for threads runs on one. Host calls are left out, as their cost is unknown.
Prediction plan_predict(const Plan *plan, int cores, Prediction *phases) {
    Prediction total = {0};
    for (int first = 0, end = 0; first < plan->phases.count; first = end + 1) {
        double work = 0;
        for (end = first; end < plan->phases.count && !plan->phases.items[end].host_call; end++)
            FOR_EACH (chain, plan->phases.items[end].chains) work += (*chain)->cost.work;
        int threads = work >= WORK_WORTH_THREADS ? cores : 1;
        if (threads > 1) total.together += FORK_CYCLES + (double)threads * HANDOVER_CYCLES;
        for (int i = first; i < end; i++) {
            Prediction own = predict_phase(&plan->phases.items[i], threads);
            if (phases) phases[i] = own;
            total = (Prediction){total.alone + own.alone, total.together + own.together};
        }
    }
    return total;
}

static double loss_of(Prediction prediction, int cores) {
    return prediction.together - prediction.alone / cores;
}

void plan_print_prediction(Text *text, const Plan *plan) {
    enum { MOST_LISTED = 8 };
    SCRATCH_ARENA(scratch);
    int cores = plan->target->cores;
    Prediction *phases = NEW_ARRAY(scratch, Prediction, plan->phases.count),
               total = plan_predict(plan, cores, phases);
    text_add(text, "predicted efficiency on %d core%s: %.0f%%, in %.0f cycles against %.0f on one\n", cores,
             cores == 1 ? "" : "s", 100 * prediction_efficiency(total, cores), total.together, total.alone);
    for (int listed = 0; listed < MOST_LISTED && cores > 1; listed++) {
        Prediction *worst = NULL;
        for (Prediction *phase = phases; phase < phases + plan->phases.count; phase++)
            if (!worst || loss_of(*phase, cores) > loss_of(*worst, cores)) worst = phase;
        if (!worst || loss_of(*worst, cores) <= 0) break;
        text_add(text, "  phase %d: %.0f%%, which wastes %.1f%% of the time\n", (int)(worst - phases),
                 100 * prediction_efficiency(*worst, cores), 100 * loss_of(*worst, cores) / total.together);
        *worst = (Prediction){0};
    }
}
