// stepjit rewrite: replaces a pattern throughout a graph.
#include "lib/text/text.h"
#include "tools/cli/cli.h"

static int rewrite(Cli *cli) {
    const char *pattern_path = cli_required(cli, "pattern"),
               *replacement_path = cli_required(cli, "replacement");
    sj_graph *graph = cli_read_graph(cli, cli->graph_path), *pattern = cli_read_graph(cli, pattern_path);
    sj_graph *replacement = cli_read_graph(cli, replacement_path);
    const sj_rewrite *rule = SJ_REWRITE(.pattern_graph = pattern, .replacement_graph = replacement);
    const sj_match *matches;
    cli_check(sj_replace_pattern_at((sj_site){0}, graph, rule, &matches) == SJ_OK);
    graph_annotate(cli->context, graph->graph);

    const char *path = cli_option(cli, "output");
    if (path && !same_string(path, "-")) {
        cli_check(sj_graph_save(graph, path) == SJ_OK);
    } else {
        Text text = {cli->arena};
        graph_print(&text, graph->graph);
        fputs(text_string(&text), stdout);
    }
    int count = 0;
    for (const sj_match *match = matches; match; match = match->next) count++;
    fprintf(stderr, "stepjit: replaced %d match%s\n", count, count == 1 ? "" : "es");
    return EXIT_DONE;
}

const Command rewrite_command = {
    "rewrite",
    "GRAPH --pattern P --replacement R",
    "replace a pattern in a graph, and print the result",
    (const Option[]){
        {"pattern", "P", "the graph to look for; its inputs stand for anything"},
        {"replacement", "R", "the graph to put in its place, with the same inputs and as many results"},
        GRAPH_OPTION,
        {"output", "FILE", "write the result there, with its constants beside it", 'o'},
        {0},
    },
    rewrite,
};
