// stepjit compile: writes a graph as an object file and a header.
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/text/text.h"
#include "tools/cli/cli.h"

// What the options say of one symbol of the text.
typedef struct Choice {
    sj_dimension dimension;
    bool is_static, is_size; // the latter of a tensor
} Choice;

// And of one dimension of an input.
typedef struct Declaration {
    const char *input;
    int dim;
    sj_dimension dimension;
} Declaration;

typedef struct Compile {
    Cli *cli;
    Step step;
    sj_function *function;
    Vec(sj_data) state;
    Choice *choices; // by symbol
    Vec(Declaration) declarations;
} Compile;

static const Graph *graph_of(const Compile *c) {
    return c->step.graph->graph;
}

// The values of an option that may be repeated, or list several with commas. They end with a NULL.
static const char **listed(Cli *cli, const char *option) {
    Vec(const char *) values = {0};
    FOR_EACH (setting, cli->settings) {
        char *rest = same_string(setting->option, option) ? arena_string(cli->arena, setting->value) : NULL;
        while (rest) PUSH(cli->arena, values, strsep(&rest, ","));
    }
    PUSH(cli->arena, values, NULL);
    return values.items;
}

static void make_static(Compile *c, const Sym *sym) {
    if (sym->kind == SYM_SYMBOL) c->choices[sym->symbol].is_static = true;
    for (int i = 0; i < sym->count; i++) make_static(c, sym->operands[i]);
}

static void find_state(Compile *c) {
    Table taken = {0};
    for (const char **pattern = listed(c->cli, "state"); *pattern; pattern++) {
        bool is_matched = false;
        FOR_EACH (input, graph_of(c)->inputs) {
            const Node *node = input->node;
            sj_data data = c->step.placeholders[node->input];
            if (data.kind != SJ_KIND_TENSOR || fnmatch(*pattern, node->name, 0) != 0) continue;
            is_matched = true;
            if (!map_get(&taken, node)) PUSH(c->cli->arena, c->state, sj_data_named(node->name, data));
            map_set(c->cli->arena, &taken, node, node);
            for (int d = 0; node->declared && d < node->declared->sizes.rank; d++)
                make_static(c, node->declared->sizes.at[d]);
        }
        REQUIRE(is_matched, SJ_ERROR_ARGUMENT, "--state: no tensor among the inputs matches '%s'", *pattern);
    }
}

static Choice *choice_for(const Compile *c, const char *option, const char *name) {
    Text known = {c->cli->arena};
    FOR_EACH (symbol, graph_of(c)->symbols->symbols) {
        if (same_string(symbol->name, name)) return &c->choices[symbol->sym->symbol];
        text_add(&known, "%s%s", known.length ? ", " : "", symbol->name);
    }
    fail(SJ_ERROR_ARGUMENT, "--%s: the graph has no symbol '%s'; it has %s", option, name,
         known.length ? text_string(&known) : "none");
}

// Leaves `text` after the digits, and the number as it was if there are none.
static void read_count(char **text, int64_t *count) {
    if (**text >= '0' && **text <= '9') *count = strtoll(*text, text, 10);
}

// "MIN..MAX" or "MIN..MAX/MULTIPLE", where either end may be left out.
static bool read_range(char *text, sj_dimension *dimension) {
    errno = 0;
    read_count(&text, &dimension->min);
    if (strncmp(text, "..", 2) != 0) return false;
    text += 2;
    bool has_max = *text && *text != '/';
    read_count(&text, &dimension->max);
    if (*text == '/') {
        text++;
        read_count(&text, &dimension->multiple_of);
        if (!dimension->multiple_of) return false;
    }
    return !*text && !errno && (dimension->max || !has_max);
}

static void declare(const Compile *c, const char *input, int dim, const sj_dimension *dimension) {
    cli_check(sj_function_declare(c->function, input, dim, dimension) == SJ_OK);
}

// "[NAME=]PLACE[,PLACE...][:RANGE]", where a place is a symbol or INPUT.DIM.
static void read_dimension(Compile *c, const char *text) {
    char *range = arena_string(c->cli->arena, text), *places = strsep(&range, ":");
    const char *name = strchr(places, '=') ? strsep(&places, "=") : NULL;
    sj_dimension dimension = {sizeof dimension, name};
    if (!*places || (range && !read_range(range, &dimension)))
        cli_usage_error(c->cli, "--dim takes [NAME=]PLACES[:MIN..MAX[/MULTIPLE]], not '%s'", text);
    for (char *place; (place = strsep(&places, ","));) {
        char *dot = strrchr(place, '.'), *end = NULL;
        if (!dot) {
            Choice *choice = choice_for(c, "dim", place);
            REQUIRE(!choice->is_static, SJ_ERROR_ARGUMENT, "--dim: %s is static, or a size of the state",
                    place);
            if (!dimension.name) dimension.name = place;
            choice->dimension = dimension;
            continue;
        }
        *dot = '\0';
        int dim = (int)strtol(dot + 1, &end, 10);
        if (*end || end == dot + 1)
            cli_usage_error(c->cli, "--dim: '%s' is no dimension of %s", dot + 1, place);
        PUSH(c->cli->arena, c->declarations, {place, dim, dimension});
    }
}

// A symbol of the text stays one, under its own name unless it was given another.
static void declare_size(const Compile *c, const Node *input, int dim, const Sym *size) {
    if (size->kind == SYM_CONSTANT || size->type != NUMBER_INT) return;
    const Choice *choice = size->kind == SYM_SYMBOL ? &c->choices[size->symbol] : NULL;
    bool is_any_integer = dim == SJ_WHOLE_INPUT && choice && !choice->is_size && !choice->dimension.size;
    if (!choice || choice->is_static || is_any_integer) {
        sj_policy policy = choice && choice->is_static ? SJ_STATIC : SJ_DYNAMIC;
        cli_check(sj_function_set_policy(c->function, input->name, dim, policy) == SJ_OK);
        return;
    }
    const char *name = graph_of(c)->symbols->symbols.items[size->symbol].name;
    declare(c, input->name, dim, choice->dimension.size ? &choice->dimension : SJ_DIMENSION(.name = name));
}

static void choose_sizes(Compile *c) {
    for (const char **name = listed(c->cli, "static"); *name; name++)
        choice_for(c, "static", *name)->is_static = true;
    FOR_EACH (setting, c->cli->settings)
        if (same_string(setting->option, "dim")) read_dimension(c, setting->value);
    Table is_state = {0};
    FOR_EACH (entry, c->state) map_set(c->cli->arena, &is_state, entry->tensor, entry);
    for (int is_number = 0; is_number < 2; is_number++) {
        FOR_EACH (input, graph_of(c)->inputs) {
            const Type *type = input->node->declared;
            const sj_data *data = &c->step.placeholders[input->node->input];
            if (!type || data->kind == SJ_KIND_NONE || map_get(&is_state, data->tensor)) continue;
            if (is_number && type->sym) declare_size(c, input->node, SJ_WHOLE_INPUT, type->sym);
            for (int d = 0; !is_number && d < type->sizes.rank; d++) {
                const Sym *size = type->sizes.at[d];
                if (size->kind == SYM_SYMBOL) c->choices[size->symbol].is_size = true;
                declare_size(c, input->node, d, size);
            }
        }
    }
    FOR_EACH (given, c->declarations) declare(c, given->input, given->dim, &given->dimension);
}

static sj_status run_elsewhere(const sj_data *args, sj_data *results, void *user) {
    return sj_fail(SJ_ERROR_UNSUPPORTED, "only the program that links the object defines it");
}

static bool same_file(const char *a, const char *b) {
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

// step.fx keeps its constants in step.safetensors, which is also where step.o would put its state.
static void protect_sources(const Cli *cli, const char *output) {
    const char *state = constants_path(cli->arena, output);
    const char *sources[] = {cli_option(cli, "inputs"), cli_option(cli, "constants"),
                             constants_path(cli->arena, cli->graph_path)};
    for (int i = 0; i < COUNT_OF(sources); i++)
        REQUIRE(!same_file(state, sources[i]), SJ_ERROR_ARGUMENT,
                "the state would replace %s, which is an input; choose another name or folder", sources[i]);
}

// A number of bytes, which may end in K, M or G. 0 if the option is not given.
static int64_t max_workspace(Cli *cli) {
    static const char suffixes[] = "KMG";
    const char *given = cli_option(cli, "max-workspace");
    if (!given) return 0;
    char *text = arena_string(cli->arena, given);
    int64_t bytes = 0;
    read_count(&text, &bytes);
    const char *suffix = *text ? strchr(suffixes, *text) : NULL;
    int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;
    if (!bytes || text[suffix != NULL] || bytes >= INT64_MAX >> shift)
        cli_usage_error(cli, "--max-workspace takes bytes above 0, as in 98304 or 96K, not '%s'", given);
    return bytes << shift;
}

// 0 if the option is not given.
static int64_t max_turns(Cli *cli) {
    const char *given = cli_option(cli, "max-turns");
    if (!given) return 0;
    char *text = arena_string(cli->arena, given);
    int64_t turns = 0;
    read_count(&text, &turns);
    if (!turns || *text) cli_usage_error(cli, "--max-turns takes a number above 0, not '%s'", given);
    return turns;
}

static int compile(Cli *cli) {
    const char *output = cli_required(cli, "output");
    protect_sources(cli, output);
    FOR_EACH (setting, cli->settings)
        if (same_string(setting->option, "leaf"))
            cli_check(sj_leaf_register(cli->context, SJ_LEAF(.schema = setting->value, .run = run_elsewhere,
                                                             .has_effects = true)) == SJ_OK);
    Compile c = {cli, cli_step(cli)};
    c.function = sj_jit(cli->context, sj_graph_run, c.step.graph, NULL);
    cli_check(c.function);
    DEFER(sj_function_destroy, c.function);
    c.choices = NEW_ARRAY(cli->arena, Choice, graph_of(&c)->symbols->symbols.count);
    find_state(&c);
    choose_sizes(&c);
    const sj_export_options *options =
        SJ_EXPORT_OPTIONS(.name = cli_option(cli, "name"), .target = cli_option(cli, "target"),
                          .cpu = cli_option(cli, "cpu"), .state = c.state.items, .state_count = c.state.count,
                          .embed_state = cli_option(cli, "embed-state"), .results = listed(cli, "results"),
                          .max_workspace = max_workspace(cli), .max_turns = max_turns(cli));
    cli_check(sj_export_at((sj_site){0}, c.function, output, c.step.args, c.step.count, options) == SJ_OK);
    return EXIT_DONE;
}

const Command compile_command = {
    "compile",
    "GRAPH -o NAME.o [--target TRIPLE] [--cpu CPU]",
    "write a graph as an object file and a header, which need no library",
    (const Option[]){
        {"output", "FILE", "NAME.o, NAME.so, NAME.ll or NAME.s; NAME.h and any state go beside it", 'o'},
        {"name", "NAME", "that the header's names start with; by default the file's"},
        {"target", "TRIPLE", "such as aarch64-linux-gnu, thumbv7em-none-eabihf or wasm32-wasi"},
        {"cpu", "CPUS", "by default this machine's; with several, as in x86-64,x86-64-v3, a call chooses"},
        {"state", "PATTERNS", "the inputs that are state, such as 'w*,b*'"},
        {"embed-state", NULL, "put the state's values into the object too"},
        {"dim", "SPEC", "name and bound a size: batch=s0:1..256, or batch=x.0,y.0:8../8; may be repeated"},
        {"static", "SYMBOLS", "bake in these sizes, as the inputs or --size have them"},
        {"max-workspace", "BYTES", "compute values again so that a call needs no more, as in 98304 or 96K"},
        {"max-turns", "COUNT", "fail a call in which a while_loop needs more; its gradient needs this"},
        {"results", "NAMES", "for the first results, in place of output0, output1, ..."},
        {"leaf", "SCHEMA", "a function that the program defines, with a result like its first argument"},
        INPUT_OPTIONS,
        {0},
    },
    compile,
};
