// Divides a product into the units that threads share.
//
// A thread that has some rows reads all of b, and one that has some columns all of a. The cost model weighs
// those repeats against idle cores.
#include "jit/kernels/products/product.h"

enum { ENOUGH_MATRICES = 8, ENOUGH_PANELS = 8, ENOUGH_SAMPLES = 16 };
// More bands must save this share of the time, since the model leaves out what they cost in the caches.
static const double WORTH_MORE_BANDS = 0.03;

bool suits_division_by_rows(const Product *p, const Target *target, int cores) {
    int64_t first = p->result->sizes.at[0]->hint.integer;
    if (p->listed == LISTED_ROWS) return false;
    if (p->is_gathered && p->batch.sizes.rank) return sym_is(p->pieces, 1) && first >= ENOUGH_SAMPLES;
    if (p->is_gathered)
        return p->rows.dims.rank && p->rows.dims.at[0] == 0 && first >= ENOUGH_SAMPLES &&
               span_inner_count(p, &p->rows)->hint.integer >= ROWS_TOGETHER;
    if (p->batch.sizes.rank) return first >= ENOUGH_MATRICES;

    Schedule s = schedule_plainly(p, target, false);
    int64_t columns = s.right.size->hint.integer, elements = p->depth->hint.integer * columns;
    if (s.right.source != IN_PANELS && !schedule_streams(&s) && elements <= block_room(s.tile) &&
        expected(s.left.size) >= (int64_t)cores * MOST_TILE_ROWS)
        return true;
    return elements * (int64_t)sj_dtype_size(p->dtype) <= small_operand_bytes(&target->core) &&
           (first >= columns || ceil_div(columns, tile_width(s.tile)) < ENOUGH_PANELS);
}

const Sym *division_extent(const Schedule *s) {
    const Product *p = &s->product;
    if (s->division.by_rows) return p->result->sizes.at[0];
    return sym_mul(
        sym_mul(span_count(p, &p->batch), sym_ceil_div(span_count(p, &p->rows), s->division.band)),
        sym_mul(span_count(p, &p->groups), sym_ceil_div(p->result->sizes.at[p->column], s->division.stripe)));
}

int64_t division_granule(const Schedule *s) {
    if (!s->division.by_rows || s->product.batch.sizes.rank || s->product.is_gathered) return 1;
    return s->is_swapped ? s->right.unit : MOST_TILE_ROWS;
}

static double duration_with(Schedule *s, Division division, int cores) {
    s->division = division;
    return cost_duration(division_cost(s), ceil_div(division_extent(s)->hint.integer, division_granule(s)),
                         cores);
}

Division divide_product(const Schedule *schedule, const Target *target) {
    Schedule s = *schedule;
    const Side *a = s.is_swapped ? &s.right : &s.left;
    int64_t rows = expected(a->size), unit = band_unit(&s), fewest = ceil_div(rows, s.left.block);
    Division best = {0}, banded = {.stripe = s.is_swapped ? COLUMNS_TOGETHER : s.right.unit};
    double least = 0;
    for (int64_t bands = fewest; bands <= fewest + target->cores && banded.band != unit; bands++) {
        int64_t band = round_up(ceil_div(rows, bands), unit);
        if (band == banded.band) continue;
        banded.band = band;
        double duration = duration_with(&s, banded, target->cores);
        if (!best.band || duration < (1 - WORTH_MORE_BANDS) * least) best = banded, least = duration;
    }
    Division by_rows = {true};
    bool takes_rows = suits_division_by_rows(&s.product, target, target->cores) &&
                      duration_with(&s, by_rows, target->cores) <= cost_of_not_chaining(least);
    return takes_rows ? by_rows : best;
}

int64_t band_unit(const Schedule *s) {
    return s->is_swapped ? s->right.unit : s->product.is_gathered ? s->tile.rows : SHORT_TILE_ROWS;
}
