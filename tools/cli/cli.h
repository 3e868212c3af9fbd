// What the subcommands of `stepjit` share. Each is one file with a Command, listed in main.c.
//
// A command fails as the library does, and main turns that into a message and exit status 1.
#pragma once

#include <stepjit/stepjit.h>

#include "lib/graph/owner.h"
#include "lib/tensor/safetensors.h"

enum { EXIT_DONE, EXIT_BAD_INPUT, EXIT_BAD_USAGE };

typedef struct Option {
    const char *name;
    const char *value; // what the help calls its value; NULL for a switch
    const char *help;
    char letter; // 0 if it has no short form
} Option;

typedef struct Cli Cli;

typedef struct Command {
    const char *name, *synopsis, *summary;
    const Option *options; // up to one without a name
    int (*run)(Cli *cli);  // gives the exit status
    bool graph_is_optional;
} Command;

extern const Command run_command, show_command, rewrite_command, compile_command, stress_command;

typedef struct Setting {
    const char *option, *value;
} Setting;

struct Cli {
    const Command *command;
    Arena *arena; // freed before the context
    sj_context *context;
    const char *graph_path; // NULL if it is optional and was left out
    Vec(Setting) settings;
    bool has_read_stdin;
};

// The option's last value, "" for a switch that is on, or NULL.
const char *cli_option(const Cli *cli, const char *name);
// These end in a usage error if they must.
const char *cli_required(const Cli *cli, const char *name);
int64_t cli_integer(const Cli *cli, const char *name, int64_t otherwise, int64_t low, int64_t high);
PRINTF_LIKE(2) _Noreturn void cli_usage_error(const Cli *cli, const char *format, ...);

// Raises the failure of a public function.
void cli_check(bool succeeded);

// inputs.c

// "-" is standard input.
File cli_open(Cli *cli, const char *path);
// With the constants beside it. The arena owns it.
sj_graph *cli_read_graph(Cli *cli, const char *path);

#define GRAPH_OPTION {"graph", "NAME|N", "which one, where the file holds several"}
// What cli_step reads.
#define INPUT_OPTIONS                                                                                      \
    GRAPH_OPTION,                                                                                          \
        {"inputs", "FILE", "safetensors file with the inputs by name; by default they are random"},        \
        {"constants", "FILE", "safetensors file with the constants; by default the one beside the graph"}, \
        {"size", "NAME=N", "a value for a symbol of the random inputs; may be repeated"},                  \
        {"seed", "N", "of the random inputs and the random operators; by default 0"}

// The command's graph, and arguments to call it with.
typedef struct Step {
    sj_graph *graph;
    const sj_data *args;
    int count;
    sj_data *placeholders; // the same arguments, flat and by input index
    const Node **given;    // the placeholders that do not get None, which are those that a trace has
} Step;

Step cli_step(Cli *cli);
// The typed graph of a step. Sizes and numbers are baked in, unless they are symbols in the text and are to
// be kept.
Graph *cli_trace(Cli *cli, const Step *step, bool keeps_symbols);
