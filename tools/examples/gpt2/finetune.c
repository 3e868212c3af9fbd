// Fine-tunes a published GPT-2, such as distilgpt2, and then lets it continue a prompt.
//
// TOKENS is a safetensors file with `batches`, i64[steps, batch, length], and `prompt`, i64[1, length].
// compare.py writes one, and holds this program to PyTorch.
#include <string.h>

#include "../example.h"

enum { HEAD_WIDTH = 64, MOST_BLOCKS = 48, NEW_TOKENS = 24, MOST_NAME = 128 };

typedef struct Block {
    sj_module *attention_norm, *attention, *mlp_norm, *up, *down;
} Block;

typedef struct Gpt2 {
    int64_t vocabulary, context, width;
    int depth;
    sj_module *model, *tokens, *positions, *norm, *head;
    Block blocks[MOST_BLOCKS];
    sj_optimizer *adamw;
} Gpt2;

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// The file stores a linear layer as [inputs, outputs], has its own names for attention's tensors, and may
// hold a causal mask and a second copy of the embedding.
static void adapt(sj_weights *weights, const char *name) {
    static const char prefix[] = "transformer.";
    static const char *const endings[][2] = {{"attn.c_attn.weight", "attn.in_proj_weight"},
                                             {"attn.c_attn.bias", "attn.in_proj_bias"},
                                             {"attn.c_proj.weight", "attn.out_proj.weight"},
                                             {"attn.c_proj.bias", "attn.out_proj.bias"}};
    if (ends_with(name, ".attn.bias") || ends_with(name, ".masked_bias") ||
        ends_with(name, "lm_head.weight")) {
        check(sj_weights_ignore(weights, name));
        return;
    }
    if (strstr(name, ".c_") && ends_with(name, ".weight")) check(sj_weights_transpose(weights, name));
    const char *own = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name, *ending = "";
    int kept = (int)strlen(own);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (ends_with(own, endings[i][0])) kept -= (int)strlen(endings[i][0]), ending = endings[i][1];
    char new_name[MOST_NAME];
    snprintf(new_name, sizeof new_name, "%.*s%s", kept, own, ending);
    check(sj_weights_rename(weights, name, new_name));
}

static const int64_t *matrix_sizes(const sj_weights *weights, const char *name) {
    int rank;
    const int64_t *sizes = sj_weights_sizes(weights, name, &rank);
    if (!sizes || rank != 2) die("the weights are not a GPT-2's, as they have no matrix '%s'", name);
    return sizes;
}

static Block add_block(sj_module *model, int index, int64_t width) {
    char name[MOST_NAME];
    snprintf(name, sizeof name, "h.%d", index);
    sj_module *parent = made(sj_module_add(model, name));
    Block block;
    block.attention_norm = made(sj_add_layer_norm(parent, "ln_1", width, NULL));
    block.attention =
        made(sj_add_attention(parent, "attn", width, width / HEAD_WIDTH, SJ_SETTINGS({"is_causal", true})));
    block.mlp_norm = made(sj_add_layer_norm(parent, "ln_2", width, NULL));
    block.up = made(sj_add_linear(parent, "mlp.c_fc", width, 4 * width, NULL));
    block.down = made(sj_add_linear(parent, "mlp.c_proj", 4 * width, width, NULL));
    return block;
}

// The model's sizes are those of the file's tensors.
static Gpt2 load(sj_context *context, const char *path) {
    sj_weights *weights = made(sj_weights_open(path));
    int depth = 0;
    const char *name;
    for (int i = 0; (name = sj_weights_name(weights, i)); i++) {
        depth += ends_with(name, ".ln_1.weight");
        adapt(weights, name);
    }
    if (depth > MOST_BLOCKS) die("%s has more than %d blocks", path, MOST_BLOCKS);
    const int64_t *embedding = matrix_sizes(weights, "wte.weight");
    Gpt2 gpt = {embedding[0], matrix_sizes(weights, "wpe.weight")[0], embedding[1], depth,
                made(sj_model_create(context))};
    gpt.tokens = made(sj_add_embedding(gpt.model, "wte", gpt.vocabulary, gpt.width, NULL));
    gpt.positions = made(sj_add_embedding(gpt.model, "wpe", gpt.context, gpt.width, NULL));
    for (int i = 0; i < depth; i++) gpt.blocks[i] = add_block(gpt.model, i, gpt.width);
    gpt.norm = made(sj_add_layer_norm(gpt.model, "ln_f", gpt.width, NULL));
    check(sj_weights_assign(gpt.model, weights, NULL));
    sj_weights_close(weights);

    gpt.head = made(sj_add_linear(gpt.model, "lm_head", gpt.width, gpt.vocabulary, SJ_SETTINGS({"bias", 0})));
    check(sj_module_register(gpt.head, "weight", SJ_PARAMETER, sj_module_tensor(gpt.tokens, "weight")));
    return gpt;
}

// The features of each token. With `caches`, one a block, the tokens follow `start` earlier ones.
static sj_value features(const Gpt2 *gpt, sj_value tokens, const sj_value *caches, sj_value start) {
    sj_value places = sj_op("aten.arange", sj_size(tokens, 1));
    sj_value x = sj_add(sj_embedding(gpt->tokens, tokens),
                        sj_embedding(gpt->positions, caches ? sj_add(places, start) : places));
    for (int i = 0; i < gpt->depth; i++) {
        const Block *block = &gpt->blocks[i];
        sj_value y = sj_layer_norm(block->attention_norm, x);
        x = sj_add(x, caches ? sj_attention_with(block->attention, y, sj_named("cache", caches[i]),
                                                 sj_named("position", start))
                             : sj_attention(block->attention, y));
        y = sj_linear(block->up, sj_layer_norm(block->mlp_norm, x));
        x = sj_add(x, sj_linear(block->down, sj_op("aten.gelu", y, sj_named("approximate", "tanh"))));
    }
    return sj_layer_norm(gpt->norm, x);
}

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    const Gpt2 *gpt = user;
    sj_value tokens = sj_op("aten.select.int", args[0], 0, 0), length = sj_size(tokens, 1);
    sj_value scores = sj_linear(gpt->head, features(gpt, sj_slice(tokens, 1, 0, -1), NULL, sj_none()));
    sj_value next = sj_slice(tokens, 1, 1, length);
    sj_value loss = sj_cross_entropy(sj_reshape(scores, -1, gpt->vocabulary), sj_reshape(next, -1));
    sj_backward(loss);
    sj_clip_grad_norm(gpt->model, 1, 2);
    sj_optimizer_step(t, gpt->adamw);
    return loss;
}

// Its arguments are the new tokens, the number of earlier ones, and the caches.
static sj_value likeliest_next(sj_trace *t, const sj_value *args, void *user) {
    const Gpt2 *gpt = user;
    sj_value last = sj_op("aten.select.int", features(gpt, args[0], args + 2, args[1]), 1, -1);
    return sj_reshape(sj_argmax(sj_linear(gpt->head, last), 1), 1, 1);
}

static void train(sj_context *context, Gpt2 *gpt, sj_tensor *batches) {
    gpt->adamw = made(sj_optimizer_create(gpt->model, "adamw", SJ_SETTINGS({"lr", 5e-5})));
    sj_function *step = made(sj_jit(context, train_step, gpt, SJ_JIT_OPTIONS(.name = "train_step")));
    if (sj_tensor_rank(batches) != 3) die("the batches must be [steps, batch, length]");
    for (int i = 0; i < sj_tensor_sizes(batches)[0]; i++) {
        sj_data batch = sj_data_tensor(made(sj_tensor_narrow(batches, 0, i, 1)));
        double start = seconds(), loss = call_for_number(step, &batch, 1);
        printf("step %d: loss %.6f in %.2f s\n", i + 1, loss, seconds() - start);
        sj_data_release(&batch);
    }
    sj_function_destroy(step);
}

static void generate(sj_context *context, Gpt2 *gpt, sj_tensor *prompt) {
    int64_t length = sj_tensor_numel(prompt);
    const int64_t cache_sizes[] = {2, 1, gpt->width / HEAD_WIDTH, length + NEW_TOKENS, HEAD_WIDTH};
    sj_data args[2 + MOST_BLOCKS] = {sj_data_tensor(prompt), sj_data_int(0)}, token;
    for (int i = 0; i < gpt->depth; i++)
        args[2 + i] = sj_data_tensor(made(sj_tensor_create(SJ_F32, 5, cache_sizes)));
    sj_function *next = made(sj_jit(context, likeliest_next, gpt, SJ_JIT_OPTIONS(.name = "likeliest_next")));
    char line[NEW_TOKENS * 24] = "", *end = line;
    for (int i = 0; i < NEW_TOKENS; i++) {
        check(sj_call(next, args, 2 + gpt->depth, &token));
        end += sprintf(end, " %.0f", sj_tensor_get(token.tensor, 0));
        sj_data_release(&args[0]);
        args[0] = token, args[1] = sj_data_int(length + i);
    }
    printf("tokens:%s\n", line);
    for (int i = 0; i < 2 + gpt->depth; i++) sj_data_release(&args[i]);
    sj_function_destroy(next);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) die("usage: gpt2_finetune WEIGHTS TOKENS [CHECKPOINT]");
    sj_weights *tokens = made(sj_weights_open(argv[2]));
    sj_tensor *batches = made(sj_weights_read(tokens, "batches")),
              *prompt = made(sj_weights_read(tokens, "prompt"));
    sj_weights_close(tokens);

    sj_context *context = start_logging_compiles();
    Gpt2 gpt = load(context, argv[1]);
    train(context, &gpt, batches);
    if (argc == 4) check(sj_checkpoint_save(gpt.model, argv[3]));
    generate(context, &gpt, prompt); // which releases it

    sj_tensor_release(batches);
    sj_model_destroy(gpt.model);
    sj_context_destroy(context);
    return 0;
}
