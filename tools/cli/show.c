// stepjit show: prints a graph, or what a stage of the compiler makes of it.
#include "lib/graph/text/text.h"
#include "tools/cli/cli.h"

static int show(Cli *cli) {
    const char *stage = cli_option(cli, "stage") ? cli_option(cli, "stage") : "graph";
    if (!same_string(stage, "graph") && !same_string(stage, "dot"))
        cli_usage_error(cli, "there is no stage '%s'", stage);
    Text text = {cli->arena};
    Graph *graph = cli_read_graph(cli, cli->graph_path)->graph;
    graph_annotate(cli->context, graph);
    (same_string(stage, "dot") ? graph_print_dot : graph_print)(&text, graph);
    fputs(text_string(&text), stdout);
    return EXIT_DONE;
}

const Command show_command = {
    "show",
    "GRAPH [--stage graph|dot]",
    "print a graph, or a stage of its compilation",
    (const Option[]){
        {"stage", "STAGE", "graph (the default), or dot for Graphviz"},
        {0},
    },
    show,
};
