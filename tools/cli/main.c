// The `stepjit` program: its table of commands, their options, and the exit status.
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"
#include "tools/cli/cli.h"

static const Command *const commands[] = {&run_command, &show_command, &rewrite_command, &compile_command,
                                          &stress_command};

// Unwinds like a failure, and is none of the library's.
static const sj_status BAD_USAGE = (sj_status)-1;

static void print_overview(FILE *out) {
    fprintf(out, "stepjit compiles training steps for CPUs.\n\nusage: stepjit COMMAND [GRAPH] [OPTIONS]\n\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(out, "\nGRAPH is a .pt2 file, or a text or a log with a graph that PyTorch has printed.\nAny "
                 "file may be - for "
                 "standard input.\n"
                 "The exit status is 0 when done, 1 for bad input or a failed check, and 2 for bad usage.\n"
                 "See also: stepjit COMMAND --help, stepjit --version\n");
}

static void print_help(const Cli *cli) {
    const Command *command = cli->command;
    printf("stepjit %s: %s\n\nusage: stepjit %s %s\n\n", command->name, command->summary, command->name,
           command->synopsis);
    for (const Option *option = command->options; option->name; option++) {
        const char *letter = option->letter ? format(cli->arena, "-%c, ", option->letter) : "";
        printf("  %-20s %s\n",
               format(cli->arena, "%s--%s %s", letter, option->name, option->value ? option->value : ""),
               option->help);
    }
}

void cli_usage_error(const Cli *cli, const char *pattern, ...) {
    char cause[ERROR_MESSAGE_CAPACITY / 2];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(cause, sizeof cause, pattern, arguments);
    va_end(arguments);
    const Command *command = cli->command;
    fail_verbatim(
        BAD_USAGE,
        format(cli->arena, "%s\nusage: stepjit %s %s", cause, command ? command->name : "COMMAND",
               command ? command->synopsis : "[GRAPH] [OPTIONS]; stepjit --help lists the commands"));
}

void cli_check(bool succeeded) {
    if (!succeeded) fail_verbatim(sj_last_status(), sj_last_error());
}

const char *cli_option(const Cli *cli, const char *name) {
    for (int i = cli->settings.count - 1; i >= 0; i--)
        if (same_string(cli->settings.items[i].option, name)) return cli->settings.items[i].value;
    return NULL;
}

const char *cli_required(const Cli *cli, const char *name) {
    if (!cli_option(cli, name)) cli_usage_error(cli, "--%s is missing", name);
    return cli_option(cli, name);
}

int64_t cli_integer(const Cli *cli, const char *name, int64_t otherwise, int64_t low, int64_t high) {
    const char *text = cli_option(cli, name);
    if (!text) return otherwise;
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < low || value > high)
        cli_usage_error(cli, "--%s takes an integer from %" PRId64 " to %" PRId64 ", not '%s'", name, low,
                        high, text);
    return value;
}

// getopt_long takes any abbreviation, which an option of a later version could make ambiguous.
static void require_whole_name(const Cli *cli, const char *argument, const char *name) {
    if (!after_prefix(argument + strlen("--"), name))
        cli_usage_error(cli, "%s has no option '%.*s'; did you mean --%s?", cli->command->name,
                        (int)strcspn(argument, "="), argument, name);
}

// `argv` starts at the command's name. Gives false if help is asked for.
static bool parse_options(Cli *cli, int argc, char **argv) {
    enum { FIRST_CODE = 256 };
    const Option *options = cli->command->options;
    Vec(struct option) table = {0};
    Text letters = {cli->arena};
    text_add(&letters, "-:h"); // operands come in their place, and a missing value has a code of its own
    for (const Option *option = options; option->name; option++) {
        PUSH(cli->arena, table,
             {option->name, option->value != NULL, NULL,
              option->letter ? option->letter : FIRST_CODE + table.count});
        if (option->letter) text_add(&letters, "%c%s", option->letter, option->value ? ":" : "");
    }
    PUSH(cli->arena, table, {"help", no_argument, NULL, 'h'});
    PUSH(cli->arena, table, {0});

    Vec(const char *) operands = {0};
    for (;;) {
        const char *argument = argv[optind];
        int index = -1, code = getopt_long(argc, argv, text_string(&letters), table.items, &index);
        if (code == -1) break;
        if (index >= 0) require_whole_name(cli, argument, table.items[index].name);
        if (code == 'h') return false;
        if (code == '?') {
            bool is_letter = optopt && optopt < FIRST_CODE && !strchr(text_string(&letters), optopt);
            cli_usage_error(cli, "%s has no option '%s'", cli->command->name,
                            is_letter ? format(cli->arena, "-%c", optopt) : argv[optind - 1]);
        }
        if (code == ':') cli_usage_error(cli, "%s needs a value", argv[optind - 1]);
        if (code == 1) PUSH(cli->arena, operands, optarg);
        FOR_EACH (entry, table)
            if (entry->val == code)
                PUSH(cli->arena, cli->settings, {entry->name, entry->has_arg ? optarg : ""});
    }
    while (optind < argc) PUSH(cli->arena, operands, argv[optind++]);
    if (operands.count > 1)
        cli_usage_error(cli, "expected one graph, but '%s' is a second", operands.items[1]);
    if (!operands.count && !cli->command->graph_is_optional) cli_usage_error(cli, "the graph is missing");
    cli->graph_path = operands.count ? operands.items[0] : NULL;
    return true;
}

static int dispatch(Cli *cli, int argc, char **argv) {
    if (argc < 2 || same_string(argv[1], "--help") || same_string(argv[1], "-h") ||
        same_string(argv[1], "help")) {
        print_overview(argc < 2 ? stderr : stdout);
        return argc < 2 ? EXIT_BAD_USAGE : EXIT_DONE;
    }
    if (same_string(argv[1], "--version")) {
        printf("stepjit %s\n", sj_version());
        return EXIT_DONE;
    }
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (same_string(argv[1], commands[i]->name)) cli->command = commands[i];
    if (!cli->command) cli_usage_error(cli, "there is no command '%s'", argv[1]);
    if (parse_options(cli, argc - 1, argv + 1)) return cli->command->run(cli);
    print_help(cli);
    return EXIT_DONE;
}

static int report_failure(void) {
    fprintf(stderr, "stepjit: %s\n", sj_last_error());
    return sj_last_status() == BAD_USAGE ? EXIT_BAD_USAGE : EXIT_BAD_INPUT;
}

int main(int argc, char **argv) {
    TRY(report_failure());
    sj_context *context = sj_context_create();
    cli_check(context);
    DEFER(sj_context_destroy, context);
    SCRATCH_ARENA(arena);
    int status = dispatch(&(Cli){.arena = arena, .context = context}, argc, argv);
    REQUIRE(fflush(stdout) == 0 && !ferror(stdout), SJ_ERROR_IO, "cannot write to standard output: %s",
            strerror(errno));
    return status;
}
