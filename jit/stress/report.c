// A storm's measurements, and their two forms: text and JSON.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "jit/stress/storm.h"
#include "lib/base/file.h"
#include "lib/base/json.h"
#include "lib/base/strings.h"

void histogram_add(Histogram *histogram, double seconds) {
    int step = (int)lround(STEPS_PER_DOUBLING * log2(MAX(1e9 * seconds, 1)));
    histogram->steps[MIN(step, HISTOGRAM_STEPS - 1)]++;
    histogram->count++;
}

// 0 if it is empty.
static double percentile(const Histogram *histogram, int percent) {
    int64_t left = ceil_div(histogram->count * percent, 100);
    for (int step = 0; left > 0; step++)
        if ((left -= histogram->steps[step]) <= 0) return 1e-9 * exp2((double)step / STEPS_PER_DOUBLING);
    return 0;
}

Footprint measure_footprint(void) {
    SCRATCH_ARENA(scratch);
    char *after_size = NULL;
    strtoll(file_read(scratch, "/proc/self/statm").data, &after_size, 10);
    Footprint footprint = {strtoll(after_size, NULL, 10) * sysconf(_SC_PAGESIZE)};
    for (const char *at = file_read(scratch, "/proc/self/maps").data; *at; at++)
        footprint.mappings += *at == '\n';
    return footprint;
}

// Since the first reading, by which LLVM has been paged in.
static Footprint growth(const sj_storm *storm) {
    if (!storm->readings.count) return (Footprint){0};
    Footprint first = storm->readings.items[0].footprint, last = LAST(storm->readings).footprint;
    return (Footprint){last.resident_bytes - first.resident_bytes, last.mappings - first.mappings};
}

static double hit_rate(const sj_storm *storm) {
    return (double)storm->hits / (double)MAX(1, storm->calls);
}

char *sj_storm_report(const sj_storm *storm) {
    TRY(NULL);
    REQUIRE_GIVEN(storm);
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    const Histogram *compiles = &storm->compile_seconds, *calls = &storm->call_seconds;
    text_add(&text,
             "calls       %" PRId64 " on %d threads: %.1f%% hits, %" PRId64 " refused by both sides, %" PRId64
             " ill-conditioned\n",
             storm->calls, storm->options.threads, 100 * hit_rate(storm), storm->refused,
             storm->ill_conditioned);
    text_add(&text, "  a hit     median %.2f us, 99th percentile %.2f us\n", 1e6 * percentile(calls, 50),
             1e6 * percentile(calls, 99));
    text_add(&text, "compiles    %" PRId64 ", and %" PRId64 " evictions\n", compiles->count,
             storm->evictions);
    text_add(&text, "  each      median %.1f ms, 99th percentile %.1f ms\n", 1e3 * percentile(compiles, 50),
             1e3 * percentile(compiles, 99));
    FOR_EACH (culprit, storm->blame.culprits)
        text_add(&text, "  %-9" PRId64 " %s\n", culprit->compiles, as_visible(scratch, culprit->name));
    text_add(&text, "memory      %+.1f MB and %+" PRId64 " mappings since the first reading\n",
             1e-6 * (double)growth(storm).resident_bytes, growth(storm).mappings);
    FOR_EACH (reading, storm->readings)
        text_add(&text, "  %-9" PRId64 " %.1f MB, %" PRId64 " mappings\n", reading->calls,
                 1e-6 * (double)reading->footprint.resident_bytes, reading->footprint.mappings);
    text_add(&text, "mismatches  %" PRId64 "\n", storm->mismatches);
    if (storm->first_mismatch)
        text_add(&text, "  the first is %s\n", as_visible(scratch, storm->first_mismatch));
    return duplicate_string(text_string(&text));
}

static json_t *latency_json(const Histogram *histogram) {
    return json_pack("{s:f, s:f}", "median", percentile(histogram, 50), "p99", percentile(histogram, 99));
}

char *sj_storm_json(const sj_storm *storm) {
    TRY(NULL);
    REQUIRE_GIVEN(storm);
    SCRATCH_ARENA(scratch);
    const char *mismatch = storm->first_mismatch ? as_utf8(scratch, storm->first_mismatch) : NULL;
    json_t *root = json_pack(
        "{s:I, s:i, s:I, s:I, s:f, s:I, s:I, s:I, s:s?, s:o, s:o, s:I, s:I, s:{}, s:[]}", "calls",
        (json_int_t)storm->calls, "threads", storm->options.threads, "compiles",
        (json_int_t)storm->compile_seconds.count, "evictions", (json_int_t)storm->evictions, "hit_rate",
        hit_rate(storm), "refused", (json_int_t)storm->refused, "ill_conditioned",
        (json_int_t)storm->ill_conditioned, "mismatches", (json_int_t)storm->mismatches, "first_mismatch",
        mismatch, "compile_seconds", latency_json(&storm->compile_seconds), "call_seconds",
        latency_json(&storm->call_seconds), "rss_growth_bytes", (json_int_t)growth(storm).resident_bytes,
        "mapping_growth", (json_int_t)growth(storm).mappings, "compiles_by_reason", "memory");
    json_own(scratch, root);
    FOR_EACH (culprit, storm->blame.culprits)
        json_check(json_object_set_new(json_object_get(root, "compiles_by_reason"),
                                       as_utf8(scratch, culprit->name), json_integer(culprit->compiles)));
    FOR_EACH (reading, storm->readings)
        json_check(json_array_append_new(json_object_get(root, "memory"),
                                         json_pack("{s:I, s:I, s:I}", "calls", (json_int_t)reading->calls,
                                                   "rss_bytes", (json_int_t)reading->footprint.resident_bytes,
                                                   "mappings", (json_int_t)reading->footprint.mappings)));
    return duplicate_string(json_as_text(scratch, root, JSON_INDENT(2) | JSON_REAL_PRECISION(4)));
}
