#include "onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPERANDS = 3 };

typedef struct Primitive {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t matmul;
    dnnl_exec_arg_t args[OPERANDS];
} Primitive;

static void must(dnnl_status_t status) {
    if (status == dnnl_success) return;
    fprintf(stderr, "oneDNN: %s\n", dnnl_status2str(status));
    exit(1);
}

static const char *version(void) {
    static char text[40];
    const dnnl_version_t *v = dnnl_version();
    snprintf(text, sizeof text, "%d.%d.%d", v->major, v->minor, v->patch);
    return text;
}

static void sgemm(void *matrices) {
    const Matrices *x = matrices;
    must(dnnl_sgemm(x->a_transposed ? 'T' : 'N', x->b_transposed ? 'T' : 'N', x->m, x->n, x->k, 1, x->a,
                    x->a_transposed ? x->m : x->k, x->b, x->b_transposed ? x->k : x->n, 0, x->c, x->n));
}

static dnnl_memory_desc_t describe(int64_t rows, int64_t columns, bool transposed) {
    dnnl_memory_desc_t description;
    must(dnnl_memory_desc_create_with_tag(&description, 2, (dnnl_dims_t){rows, columns}, dnnl_f32,
                                          transposed ? dnnl_ba : dnnl_ab));
    return description;
}

static void *primitive_create(const Matrices *x) {
    Primitive *p = calloc(1, sizeof *p);
    must(p ? dnnl_engine_create(&p->engine, dnnl_cpu, 0) : dnnl_out_of_memory);
    must(dnnl_stream_create(&p->stream, p->engine, dnnl_stream_default_flags));
    dnnl_memory_desc_t layouts[] = {describe(x->m, x->k, x->a_transposed),
                                    describe(x->k, x->n, x->b_transposed), describe(x->m, x->n, false)};
    dnnl_primitive_desc_t description;
    must(dnnl_matmul_primitive_desc_create(&description, p->engine, layouts[0], layouts[1], NULL, layouts[2],
                                           NULL));
    must(dnnl_primitive_create(&p->matmul, description));
    must(dnnl_primitive_desc_destroy(description));
    const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    const float *const elements[] = {x->a, x->b, x->c};
    for (int i = 0; i < OPERANDS; i++) {
        p->args[i].arg = roles[i];
        must(dnnl_memory_create(&p->args[i].memory, layouts[i], p->engine, (void *)elements[i]));
        must(dnnl_memory_desc_destroy(layouts[i]));
    }
    return p;
}

static void primitive_run(void *primitive) {
    const Primitive *p = primitive;
    must(dnnl_primitive_execute(p->matmul, p->stream, OPERANDS, p->args));
    must(dnnl_stream_wait(p->stream));
}

static void primitive_destroy(void *primitive) {
    Primitive *p = primitive;
    for (int i = 0; i < OPERANDS; i++) must(dnnl_memory_destroy(p->args[i].memory));
    must(dnnl_primitive_destroy(p->matmul));
    must(dnnl_stream_destroy(p->stream));
    must(dnnl_engine_destroy(p->engine));
    free(p);
}

const OneDnn onednn = {version, sgemm, primitive_create, primitive_run, primitive_destroy};
