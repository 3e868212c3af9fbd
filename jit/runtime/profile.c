// Times each kernel on each thread through the frame's observer, and prints the result as a table or a trace.
#include "jit/runtime/profile.h"

#include <stdlib.h>

#include "lib/base/context.h"
#include "lib/base/fork.h"
#include "lib/base/json.h"
#include "lib/base/strings.h"

enum { MOST_EVENTS = 1 << 16 }; // for each thread in one call; later ones still count in the table

enum { LONGEST_GAP = 1024 };

typedef struct Event {
    int task;
    double begin, end;
} Event;

// Only its own thread touches it during a call.
typedef struct Track {
    double since, *seconds; // the latter by task, in the present call
    Event *events;
    int event_count;
    char apart[CACHE_LINE];
} Track;

// A task's totals over all calls.
typedef struct Account {
    const char *name, *place;
    int rank;
    int64_t least[SJ_MAX_RANK], most[SJ_MAX_RANK]; // of each size
    double seconds, flops, bytes;
} Account;

// The tasks that look alike.
typedef struct Row {
    const char *name, *place;
    int tasks;
    double seconds;      // a call
    double flops, bytes; // in all calls
} Row;

struct Profile {
    Observer observer;
    bool samples;
    atomic_uint_least64_t offered;
    Turn turn;   // held for the length of a call
    Arena arena; // of all below
    const FrameLayout *layout;
    Account *accounts; // by task
    Track *tracks;
    int task_count, threads, calls;
    double call_began, seconds;
};

static void note(Observer *observer, int64_t thread, int64_t task) {
    Track *track = &((Profile *)observer)->tracks[thread];
    double now = monotonic_seconds();
    if (task >= 0) track->seconds[task] += now - track->since;
    if (task >= 0 && track->event_count < MOST_EVENTS)
        track->events[track->event_count++] = (Event){(int)task, track->since, now};
    track->since = now;
}

static Turn *take_turn(Profile *profile) {
    REQUIRE(turn_take(&profile->turn), SJ_ERROR_ARGUMENT,
            "a profile cannot be read during the call that it follows");
    return &profile->turn;
}

Profile *profile_create(Arena *arena, bool samples) {
    Profile *profile = NEW(arena, Profile, {note}, samples);
    ARENA_OWN(arena, arena_free, &profile->arena);
    return profile;
}

static const char *place_of(Arena *arena, const Node *node) {
    Text text = {arena};
    if (node->site.file) text_add(&text, "%s:%d: ", node->site.file, node->site.line);
    text_add(&text, "%s", node->subject ? node->subject : "");
    if (node->range) text_add(&text, " in %s", node->range);
    return as_visible(arena, text_string(&text));
}

static void start_afresh(Profile *profile, const FrameLayout *layout, int threads) {
    POSTPONE_FORKS();
    Arena *arena = &profile->arena;
    arena_free(arena);
    profile->layout = NULL;
    profile->seconds = profile->calls = profile->threads = 0;
    profile->accounts = NEW_ARRAY(arena, Account, layout->tasks.count);
    for (int i = 0; i < layout->tasks.count; i++) {
        const Task *task = &layout->tasks.items[i];
        profile->accounts[i] =
            (Account){arena_string(arena, task->name), place_of(arena, task->node), task->sizes.rank};
    }
    profile->tracks = NEW_ARRAY(arena, Track, threads);
    for (int i = 0; i < threads; i++) {
        Event *events = allocate(MOST_EVENTS * sizeof *events); // of which few pages are ever touched
        ARENA_OWN(arena, free, events);
        profile->tracks[i] = (Track){0, NEW_ARRAY(arena, double, layout->tasks.count), events};
    }
    profile->layout = layout;
    profile->task_count = layout->tasks.count;
    profile->threads = threads;
}

static void add_work(Account *account, const Task *task, const Number *symbols, bool is_first) {
    for (int d = 0; d < task->sizes.rank; d++) {
        int64_t size = sym_evaluate(task->sizes.at[d], symbols).integer;
        account->least[d] = is_first ? size : MIN(account->least[d], size);
        account->most[d] = MAX(account->most[d], size);
    }
    account->flops += (double)sym_evaluate(task->flops, symbols).integer;
    account->bytes += (double)sym_evaluate(task->bytes, symbols).integer;
}

// Samples calls 2, 4, 8 and so on, and then one in LONGEST_GAP. The first call is left out, as it has cold
// caches and fresh pages.
static bool is_sampled(uint64_t call) {
    return call > 1 && ((call & (call - 1)) == 0 || call % LONGEST_GAP == 0);
}

Profile *profile_begin(Profile *profile, const FrameLayout *layout, Slot *frame, int threads) {
    if (!profile || (profile->samples && !is_sampled(++profile->offered)) ||
        !turn_take_if_free(&profile->turn))
        return NULL;
    ON_FAILURE(turn_end, &profile->turn);
    if (layout != profile->layout || layout->tasks.count != profile->task_count ||
        threads != profile->threads)
        start_afresh(profile, layout, threads);
    for (int i = 0; i < profile->task_count; i++)
        add_work(&profile->accounts[i], &layout->tasks.items[i], &frame[FIRST_SYMBOL_SLOT].number,
                 !profile->calls);
    for (int i = 0; i < threads; i++) profile->tracks[i].event_count = 0;
    frame[SLOT_OBSERVER].pointer = &profile->observer;
    profile->call_began = monotonic_seconds();
    return profile;
}

// A kernel's time is its share of the call's: its time on all threads, over the threads that ran anything.
static void add_times(Profile *profile) {
    int busy_threads = 0;
    for (int i = 0; i < profile->threads; i++) busy_threads += profile->tracks[i].event_count > 0;
    for (int i = 0; i < profile->threads; i++)
        for (int task = 0; task < profile->task_count; task++) {
            profile->accounts[task].seconds += profile->tracks[i].seconds[task] / MAX(1, busy_threads);
            profile->tracks[i].seconds[task] = 0;
        }
}

void profile_end(Profile *profile) {
    if (!profile) return;
    profile->seconds += monotonic_seconds() - profile->call_began;
    profile->calls++;
    add_times(profile);
    turn_end(&profile->turn);
}

static int longer_first(const void *left, const void *right) {
    const Row *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static bool is_same_row(const void *member, const void *key) {
    const Row *a = member, *b = key;
    return same_string(a->name, b->name) && same_string(a->place, b->place) &&
           a->flops * b->tasks == b->flops * a->tasks;
}

// A size that has varied is given as its range.
static const char *name_of(Arena *arena, const Account *account) {
    Text name = {arena};
    text_add(&name, "%s [", account->name);
    for (int d = 0; d < account->rank; d++) {
        text_add(&name, "%s%ld", d ? ", " : "", (long)account->least[d]);
        if (account->most[d] > account->least[d]) text_add(&name, "..%ld", (long)account->most[d]);
    }
    text_add(&name, "]");
    return text_string(&name);
}

static Row *merged_rows(Arena *arena, const Profile *profile, int *count) {
    Row *rows = NEW_ARRAY(arena, Row, profile->task_count);
    Table index = {0};
    for (int task = 0; task < profile->task_count; task++) {
        const Account *account = &profile->accounts[task];
        Row own = {name_of(arena, account),           account->place, 1,
                   account->seconds / profile->calls, account->flops, account->bytes};
        uint64_t hash = hash_word(hash_string(own.name), hash_string(own.place));
        Row *row = table_find(&index, hash, is_same_row, &own);
        if (row) {
            *row = (Row){row->name,
                         row->place,
                         row->tasks + 1,
                         row->seconds + own.seconds,
                         row->flops + own.flops,
                         row->bytes + own.bytes};
        } else {
            rows[*count] = own;
            table_add(arena, &index, hash, &rows[(*count)++]);
        }
    }
    qsort(rows, *count, sizeof *rows, longer_first);
    return rows;
}

void profile_print(Text *text, Profile *profile) {
    DEFER(turn_end, take_turn(profile));
    if (!profile->calls) {
        text_add(text, "no call has been profiled yet\n");
        return;
    }
    int count = 0;
    const Row *rows = merged_rows(text->arena, profile, &count);
    double call = profile->seconds / profile->calls, rest = call;
    text_add(text, "%.1f microseconds a call, the mean of %d\n", 1e6 * call, profile->calls);
    text_add(text, "%10s %6s %5s %8s %12s  %s\n", "us", "share", "times", "GFLOP/s", "bytes", "kernel");
    for (const Row *row = rows; row < rows + count; row++) {
        text_add(text, "%10.1f %5.1f%% %5d ", 1e6 * row->seconds, 100 * row->seconds / call, row->tasks);
        double flops = row->flops / profile->calls, bytes = row->bytes / profile->calls;
        flops > 0 && row->seconds > 0 ? text_add(text, "%8.1f", 1e-9 * flops / row->seconds)
                                      : text_add(text, "%8s", "-");
        text_add(text, " %12.0f  %s  %s\n", bytes, row->name, row->place);
        rest -= row->seconds;
    }
    text_add(text, "%10.1f %5.1f%% %28s waiting at barriers, and host calls\n", 1e6 * rest, 100 * rest / call,
             "");
}

void profile_print_trace(Text *text, Profile *profile) {
    DEFER(turn_end, take_turn(profile));
    SCRATCH_ARENA(scratch);
    json_t *events = json_own(scratch, json_array());
    for (int thread = 0; thread < profile->threads; thread++) {
        const Track *track = &profile->tracks[thread];
        for (const Event *event = track->events; event < track->events + track->event_count; event++) {
            const Account *account = &profile->accounts[event->task];
            json_check(json_array_append_new(
                events,
                json_pack("{s:s, s:s, s:i, s:i, s:f, s:f, s:{s:s}}", "name", name_of(scratch, account), "ph",
                          "X", "pid", 0, "tid", thread, "ts", 1e6 * (event->begin - profile->call_began),
                          "dur", 1e6 * (event->end - event->begin), "args", "source", account->place)));
        }
    }
    text_add(text, "{\"traceEvents\": %s}\n", json_as_text(scratch, events, JSON_REAL_PRECISION(10)));
}
