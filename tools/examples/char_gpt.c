// A small GPT that learns to continue any text, a byte at a time. It trains, saves, resumes and samples.
//
// The step draws its own batch, so the checkpoint's random state is also the position in the data: two short
// runs end with the very same file as one long one.
#include <errno.h>
#include <getopt.h>
#include <glob.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "example.h"

enum { VOCABULARY = 256, CONTEXT = 64, WIDTH = 128, HEADS = 4, BLOCKS = 2 };
enum { BATCH = 16, WARM_UP = 100, SAVE_EVERY = 100 };

static const char USAGE[] = "usage: char_gpt [OPTIONS] [FILE...]\n"
                            "Trains on the files, or else on stepjit's own sources.\n"
                            "  --steps N          train for N more steps (1000)\n"
                            "  --checkpoint FILE  resume from it, and save to it (char_gpt.safetensors)\n"
                            "  --sample N         then write N bytes (400)\n"
                            "  --prompt TEXT      that follow this text (a line break)\n";

typedef struct Block {
    sj_module *attention_norm, *attention, *mlp_norm, *up, *down;
} Block;

typedef struct Gpt {
    sj_module *model, *tokens, *positions, *norm, *head;
    Block blocks[BLOCKS];
    sj_optimizer *adamw;
    sj_scheduler *schedule;
} Gpt;

// It needs no total, so a run can always be extended.
static double warm_up_then_decay(int64_t step, int group, void *user) {
    double progress = (double)(step + 1) / WARM_UP;
    return fmin(progress, 1 / sqrt(progress));
}

static Gpt build(sj_context *context) {
    sj_module *model = made(sj_model_create(context));
    Gpt gpt = {model};
    gpt.tokens = made(sj_add_embedding(model, "tokens", VOCABULARY, WIDTH, NULL));
    gpt.positions = made(sj_add_embedding(model, "positions", CONTEXT, WIDTH, NULL));
    for (int i = 0; i < BLOCKS; i++) {
        char name[32];
        snprintf(name, sizeof name, "blocks.%d", i);
        sj_module *parent = made(sj_module_add(model, name));
        Block *block = &gpt.blocks[i];
        block->attention_norm = made(sj_add_layer_norm(parent, "attention_norm", WIDTH, NULL));
        block->attention =
            made(sj_add_attention(parent, "attention", WIDTH, HEADS, SJ_SETTINGS({"is_causal", true})));
        block->mlp_norm = made(sj_add_layer_norm(parent, "mlp_norm", WIDTH, NULL));
        block->up = made(sj_add_linear(parent, "up", WIDTH, 4 * WIDTH, NULL));
        block->down = made(sj_add_linear(parent, "down", 4 * WIDTH, WIDTH, NULL));
    }
    gpt.norm = made(sj_add_layer_norm(model, "norm", WIDTH, NULL));
    gpt.head = made(sj_add_linear(model, "head", WIDTH, VOCABULARY, SJ_SETTINGS({"bias", false})));
    check(sj_module_register(gpt.head, "weight", SJ_PARAMETER, sj_module_tensor(gpt.tokens, "weight")));
    check(sj_fill_normal(context, sj_module_tensor(gpt.tokens, "weight"), 0, 0.05));
    check(sj_fill_normal(context, sj_module_tensor(gpt.positions, "weight"), 0, 0.05));

    gpt.adamw = made(sj_optimizer_create(model, "adamw", SJ_SETTINGS({"lr", 4e-3}, {"beta2", 0.99})));
    check(sj_optimizer_add_group(gpt.adamw, "*bias", SJ_SETTINGS({"weight_decay", 0})));
    gpt.schedule = made(sj_scheduler_callback(gpt.adamw, warm_up_then_decay, NULL));
    return gpt;
}

// From i64[batch, length] to scores for the byte after each: f32[batch, length, VOCABULARY].
static sj_value forward(const Gpt *gpt, sj_value bytes) {
    sj_value x = sj_embedding(gpt->tokens, bytes);
    x = sj_add(x, sj_embedding(gpt->positions, sj_op("aten.arange", sj_size(bytes, 1))));
    for (const Block *block = gpt->blocks; block < gpt->blocks + BLOCKS; block++) {
        x = sj_add(x, sj_attention(block->attention, sj_layer_norm(block->attention_norm, x)));
        x = sj_add(x,
                   sj_linear(block->down, sj_gelu(sj_linear(block->up, sj_layer_norm(block->mlp_norm, x)))));
    }
    return sj_linear(gpt->head, sj_layer_norm(gpt->norm, x));
}

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    Gpt *gpt = user;
    sj_value text = args[0];
    sj_value starts = sj_op("aten.randint", sj_sub(sj_size(text, 0), CONTEXT), sj_list(BATCH, 1));
    sj_value places = sj_add(starts, sj_op("aten.arange", CONTEXT + 1));
    sj_value windows = sj_to(sj_op("aten.index.Tensor", text, sj_list(places)), SJ_I64);

    sj_value scores = forward(gpt, sj_slice(windows, 1, 0, CONTEXT));
    sj_value next = sj_slice(windows, 1, 1, CONTEXT + 1);
    sj_value loss = sj_cross_entropy(sj_reshape(scores, -1, VOCABULARY), sj_reshape(next, -1));
    sj_backward(loss);
    sj_clip_grad_norm(gpt->model, 1.0, 2);
    sj_optimizer_step(t, gpt->adamw);
    return loss;
}

static sj_value draw_byte(sj_trace *t, const sj_value *args, void *gpt) {
    const double temperature = 0.7;
    sj_value scores = sj_op("aten.select.int", forward(gpt, sj_to(args[0], SJ_I64)), 1, -1);
    return sj_op("aten.multinomial", sj_softmax(sj_div(scores, temperature), 1), 1);
}

static sj_tensor *read_text(char *const *paths, size_t count) {
    char *bytes, chunk[1 << 16];
    size_t size;
    FILE *text = open_memstream(&bytes, &size);
    if (!text) die("out of memory");
    for (size_t i = 0; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        for (size_t length; file && (length = fread(chunk, 1, sizeof chunk, file));)
            if (fwrite(chunk, 1, length, text) != length) die("out of memory");
        if (!file || ferror(file)) die("%s: %s", paths[i], strerror(errno));
        fclose(file);
    }
    if (fclose(text)) die("out of memory");
    if (size <= CONTEXT) die("the text has %zu bytes, and training needs more than %d", size, CONTEXT);
    sj_tensor *tensor = made(sj_tensor_create(SJ_U8, 1, (int64_t[]){(int64_t)size}));
    memcpy(sj_tensor_data(tensor), bytes, size);
    free(bytes);
    return tensor;
}

static sj_tensor *read_own_sources(void) {
    glob_t found;
    if (glob(SOURCE_DIRECTORY "/{lib,jit}/*/*.[ch]", GLOB_BRACE, NULL, &found))
        die("the sources are no longer in " SOURCE_DIRECTORY "; name a text file");
    sj_tensor *text = read_text(found.gl_pathv, found.gl_pathc);
    globfree(&found);
    return text;
}

static void train(sj_context *context, Gpt *gpt, sj_tensor *text, int steps, const char *checkpoint) {
    sj_function *step = made(sj_jit(context, train_step, gpt, SJ_JIT_OPTIONS(.name = "train_step")));
    const sj_data argument = sj_data_named("text", sj_data_tensor(text));
    for (int done = 0; done < steps; done += SAVE_EVERY) {
        int count = steps - done < SAVE_EVERY ? steps - done : SAVE_EVERY;
        double start = seconds(), loss = 0;
        for (int i = 0; i < count; i++) {
            loss += call_for_number(step, &argument, 1);
            check(sj_scheduler_step(gpt->schedule));
        }
        printf("step %ld: loss %.3f, %.1f ms a step\n", (long)sj_scheduler_steps(gpt->schedule), loss / count,
               (seconds() - start) / count * 1e3);
        check(sj_checkpoint_save(gpt->model, checkpoint));
    }
    sj_function_destroy(step);
}

// The window grows until it fills the context, so its length becomes symbolic.
static void sample(sj_context *context, Gpt *gpt, const char *prompt, int count) {
    sj_function *draw = made(sj_jit(context, draw_byte, gpt, SJ_JIT_OPTIONS(.name = "draw_byte")));
    size_t length = strlen(prompt), end = length + count;
    char *text = malloc(end + 1);
    if (!text) die("out of memory");
    for (memcpy(text, prompt, length + 1); length < end; length++) {
        int64_t seen = length < CONTEXT ? (int64_t)length : CONTEXT;
        sj_data window =
            sj_data_tensor(made(sj_tensor_wrap(text + length - seen, SJ_U8, 2, (int64_t[]){1, seen}, NULL)));
        text[length] = (char)(int)call_for_number(draw, &window, 1);
        sj_tensor_release(window.tensor);
    }
    text[end] = '\n';
    fwrite(text, 1, end + 1, stdout);
    free(text);
    sj_function_destroy(draw);
}

static _Noreturn void usage(int status) {
    fputs(USAGE, status ? stderr : stdout);
    exit(status);
}

static int count_in(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (end == text || *end || count < 0 || count > 1000000000) usage(2);
    return (int)count;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"steps", required_argument, NULL, 'n'},  {"checkpoint", required_argument, NULL, 'c'},
        {"sample", required_argument, NULL, 's'}, {"prompt", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},         {NULL},
    };
    int steps = 1000, sampled = 400;
    const char *checkpoint = "char_gpt.safetensors", *prompt = "\n";
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'n': steps = count_in(optarg); break;
        case 's': sampled = count_in(optarg); break;
        case 'c': checkpoint = optarg; break;
        case 'p': prompt = *optarg ? optarg : prompt; break;
        default: usage(option == 'h' ? 0 : 2);
        }
    }

    sj_context *context = start_logging_compiles();
    Gpt gpt = build(context);
    if (!steps || access(checkpoint, F_OK) == 0) {
        check(sj_checkpoint_load(gpt.model, checkpoint));
        printf("resumed %s at step %ld\n", checkpoint, (long)sj_scheduler_steps(gpt.schedule));
    }
    if (steps) {
        sj_tensor *text = optind < argc ? read_text(argv + optind, argc - optind) : read_own_sources();
        train(context, &gpt, text, steps, checkpoint);
        sj_tensor_release(text);
    }
    if (sampled) sample(context, &gpt, prompt, sampled);

    sj_model_destroy(gpt.model);
    sj_context_destroy(context);
    return 0;
}
