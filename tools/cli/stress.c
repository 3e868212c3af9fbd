// stepjit stress: runs a storm on a graph, or on the built-in training steps.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/subjects.h"

enum { DEFAULT_CALLS = 1000, DEFAULT_THREADS = 4, BAR_WIDTH = 40 };

// The index of the option's value among `words`, or -1 if it is not given.
static int choice_of(const Cli *cli, const char *option, const char *const *words) {
    const char *given = cli_option(cli, option);
    Text known = {cli->arena};
    for (int i = 0; given && words[i]; i++) {
        if (same_string(given, words[i])) return i;
        text_add(&known, "%s%s", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
    }
    if (given) cli_usage_error(cli, "--%s takes %s, not '%s'", option, text_string(&known), given);
    return -1;
}

static double tolerance_of(const Cli *cli) {
    const char *text = cli_option(cli, "tolerance");
    char *end = NULL;
    double tolerance = text ? strtod(text, &end) : 0;
    if (text && (*end || !(tolerance > 0)))
        cli_usage_error(cli, "--tolerance takes a positive number, not '%s'", text);
    return tolerance;
}

static void draw_bar(int64_t calls, void *user) {
    int64_t total = *(const int64_t *)user;
    fprintf(stderr, "\r[");
    for (int i = 0; i < BAR_WIDTH; i++) fputc(i < calls * BAR_WIDTH / total ? '#' : '.', stderr);
    fprintf(stderr, "] %" PRId64 " of %" PRId64 " calls%s", calls, total, calls == total ? "\r\033[K" : "");
}

static Subjects find_subjects(Cli *cli) {
    if (cli->graph_path) {
        Step step = cli_step(cli);
        Subjects subjects = {0};
        PUSH(cli->arena, subjects, {"forward", sj_graph_run, step.graph, step.args, step.count});
        return subjects;
    }
    for (const char *const *option = (const char *[]){"inputs", "constants", "size", NULL}; *option; option++)
        if (cli_option(cli, *option)) cli_usage_error(cli, "--%s needs a graph", *option);
    cli_check(sj_seed(cli->context, cli_integer(cli, "seed", 0, 0, INT64_MAX)) == SJ_OK);
    return built_in_subjects(cli);
}

static void add_word(Text *command, const char *word) {
    bool is_plain =
        *word && !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./")];
    text_add(command, is_plain ? " " : " '");
    for (const char *at = word; *at; at++)
        *at == '\'' ? text_add(command, "'\\''") : text_add(command, "%c", *at);
    if (!is_plain) text_add(command, "'");
}

// No default depends on the machine or the clock, so the options that were given are all that it takes.
static const char *command_to_repeat(const Cli *cli) {
    Text command = {cli->arena};
    text_add(&command, "stepjit stress");
    if (cli->graph_path) add_word(&command, cli->graph_path);
    FOR_EACH (setting, cli->settings) {
        if (same_string(setting->option, "json")) continue;
        text_add(&command, " --%s", setting->option);
        add_word(&command, setting->value);
    }
    if (!cli_option(cli, "seed")) text_add(&command, " --seed 0");
    return text_string(&command);
}

static int run(Cli *cli) {
    int64_t calls = cli_integer(cli, "calls", DEFAULT_CALLS, 1, INT64_MAX / BAR_WIDTH);
    int policy = choice_of(
        cli, "policy",
        (const char *[]){[SJ_AUTO] = "auto", [SJ_STATIC] = "static", [SJ_DYNAMIC] = "dynamic", NULL});
    int variants = (int)cli_integer(cli, "max-variants", 0, 1, INT32_MAX);
    sj_storm *storm = sj_storm_create(
        SJ_STORM_OPTIONS(.threads = (int)cli_integer(cli, "threads", DEFAULT_THREADS, 1, 1024),
                         .seed = cli_integer(cli, "seed", 0, 0, INT64_MAX), .tolerance = tolerance_of(cli),
                         .progress = isatty(STDERR_FILENO) ? draw_bar : NULL, .user = &calls));
    cli_check(storm);
    DEFER(sj_storm_destroy, storm);
    // A storm would flush what is worth keeping out of the user's cache, and find nothing to compile the next
    // time.
    if (!getenv("STEPJIT_CACHE_DIR")) cli_check(sj_context_set_cache(cli->context, "", 0) == SJ_OK);

    Subjects subjects = find_subjects(cli);
    for (int i = 0; i < subjects.count; i++) {
        const Subject *subject = &subjects.items[i];
        sj_function *function =
            sj_jit(cli->context, subject->fn, subject->user,
                   SJ_JIT_OPTIONS(.name = subject->name, .policy = MAX(policy, SJ_AUTO),
                                  .max_variants = variants, .recompile_limit = SJ_NO_LIMIT));
        cli_check(function);
        DEFER(sj_function_destroy, function);
        int64_t share = calls / subjects.count + (i < calls % subjects.count);
        cli_check(sj_storm_run(storm, function, subject->examples, subject->count, share, subject->change,
                               subject->user) == SJ_OK);
    }

    char *report = cli_option(cli, "json") ? sj_storm_json(storm) : sj_storm_report(storm);
    cli_check(report);
    DEFER(free, report);
    printf("%s%s", report, cli_option(cli, "json") ? "\n" : "");
    if (sj_storm_mismatches(storm) == 0) return EXIT_DONE;
    fflush(stdout);
    fprintf(stderr, "stepjit: compiled calls differ from the reference. To see it again:\n  %s\n",
            command_to_repeat(cli));
    return EXIT_BAD_INPUT;
}

const Command stress_command = {
    "stress",
    "[GRAPH] [--calls N] [--threads N] [--seed S] [--policy auto|static|dynamic] [--json]",
    "check guards and recompiles with a storm of changing calls",
    (const Option[]){
        {"calls", "N", "how many; by default 1000"},
        {"threads", "N", "that call at once; by default 4"},
        {"policy", "NAME", "auto (the default), static or dynamic"},
        {"max-variants", "N", "that a function keeps; by default 64"},
        {"tolerance", "X", "a share of 1 + a tensor's largest element; by default 1e-4 for f32"},
        {"json", NULL, "report in JSON"},
        INPUT_OPTIONS,
        {0},
    },
    run,
    .graph_is_optional = true,
};
