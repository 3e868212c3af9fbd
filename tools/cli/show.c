// stepjit show: prints a graph, or what a stage of the compiler makes of it.
#include <stdlib.h>

#include "jit/pipeline.h"
#include "lib/text/text.h"
#include "tools/cli/cli.h"

enum { MOST_CORES = 1024 };

static bool is_compiled(const char *stage) {
    static const char *const stages[] = {"primitives", "plan", "ssa", "llvm", "asm"};
    for (int i = 0; i < COUNT_OF(stages); i++)
        if (same_string(stage, stages[i])) return true;
    return false;
}

static int show(Cli *cli) {
    const char *stage = cli_option(cli, "stage") ? cli_option(cli, "stage") : "graph";
    Text text = {cli->arena};
    if (is_compiled(stage)) {
        Step step = cli_step(cli);
        bool keeps_symbols = !cli_option(cli, "inputs") && !cli_option(cli, "size");
        Compilation compilation = {cli->context, cli->arena, target_named(cli->arena, getenv("STEPJIT_CPU")),
                                   pipeline_disabled_passes(cli->arena),
                                   .graph = cli_trace(cli, &step, keeps_symbols)};
        compilation.target.cores = (int)cli_integer(cli, "cores", compilation.target.cores, 1, MOST_CORES);
        pipeline_show(&compilation, stage, &text);
        if (cli_option(cli, "cores") && same_string(stage, "plan"))
            plan_print_prediction(&text, &compilation.plan);
    } else {
        if (!same_string(stage, "graph") && !same_string(stage, "dot"))
            cli_usage_error(cli, "there is no stage '%s'", stage);
        if (cli_option(cli, "cores"))
            cli_usage_error(cli, "--cores needs a stage that compiles, such as plan");
        Graph *graph = cli_read_graph(cli, cli->graph_path)->graph;
        graph_annotate(cli->context, graph);
        (same_string(stage, "dot") ? graph_print_dot : graph_print)(&text, graph);
    }
    fputs(text_string(&text), stdout);
    return EXIT_DONE;
}

const Command show_command = {
    "show",
    "GRAPH [--stage graph|dot|primitives|plan|ssa|llvm|asm]",
    "print a graph, or a stage of its compilation",
    (const Option[]){
        {"stage", "STAGE", "by default graph; dot is for Graphviz; the others compile, and so need inputs"},
        {"cores", "N", "plan for this many cores; the stage plan then ends with its predicted efficiency"},
        INPUT_OPTIONS,
        {0},
    },
    show,
};
