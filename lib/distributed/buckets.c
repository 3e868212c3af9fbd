// Collectives on a module's tensors, which travel joined in buckets.
//
// The buckets follow from the module alone, so ranks agree on them whatever variants they run. The compiler
// does the rest: it fuses the joining into what computes a gradient, and starts a bucket once that is done.
#include "lib/distributed/collectives.h"
#include "lib/train/module.h"

enum { USUAL_BUCKET_BYTES = 1 << 20 };

typedef struct Bucket {
    Vec(Value) tensors; // of one dtype
    int64_t bytes;
    Value started;
} Bucket;

typedef Vec(Bucket) Buckets;

static void add_to_buckets(Trace *t, Buckets *buckets, Value x, int64_t limit) {
    Bucket *open = NULL;
    FOR_EACH (bucket, *buckets)
        if (bucket->bytes < limit && dtype_of(bucket->tensors.items[0]) == dtype_of(x)) open = bucket;
    if (!open) {
        PUSH(t->arena, *buckets, {0});
        open = &LAST(*buckets);
    }
    PUSH(t->arena, open->tensors, x);
    open->bytes += numel_of(x)->hint.integer * (int64_t)sj_dtype_size(dtype_of(x));
}

static Value joined(Trace *t, const Bucket *bucket, int divisor) {
    Value pieces = value_nest(t->arena, VALUE_LIST, bucket->tensors.items, bucket->tensors.count);
    FOR_EACH (piece, pieces) {
        Value x = Detach(*piece);
        *piece = Reshape(divisor == 1 ? x : Div(x, divisor), List(numel_of(x)));
    }
    return Call("aten.cat", pieces, 0);
}

static void distribute(Trace *t, const Bucket *bucket) {
    Value whole = finish(t, bucket->started), start = Lift(0);
    FOR_EACH (x, bucket->tensors) {
        Assign(Detach(*x), View(Narrow(whole, 0, start, numel_of(*x)), sizes_of(*x)));
        start = Add(start, numel_of(*x));
    }
}

static Entries traced_entries(Trace *t, const sj_communicator *communicator, const sj_module *module,
                              sj_role role) {
    REQUIRE_GIVEN(communicator);
    REQUIRE_GIVEN(module);
    REQUIRE((unsigned)role <= SJ_PROGRESS, SJ_ERROR_ARGUMENT, "%d is no role", (int)role);
    guard_cell(t, module->model->revision);
    if (role == SJ_PARAMETER) return module_parameters(t->arena, module);
    Entries entries = {0};
    FOR_EACH (entry, module->model->entries)
        if (entry->role == role && module_relative(module, entry->path)) PUSH(t->arena, entries, *entry);
    return entries;
}

void sj_average_grad_at(sj_site site, sj_communicator *communicator, sj_module *module,
                        int64_t bucket_bytes) {
    RECORDING(site, "average_grad", (void)0);
    REQUIRE(bucket_bytes >= 0, SJ_ERROR_ARGUMENT, "bucket_bytes must be 0 or more");
    Entries parameters = traced_entries(t, communicator, module, SJ_PARAMETER);
    Buckets buckets = {0};
    for (int i = parameters.count - 1; i >= 0; i--) { // as the backward pass is likely to reach them
        Value grad = gradient_of(t, module->model, &parameters.items[i]);
        if (!is_none(grad))
            add_to_buckets(t, &buckets, grad, bucket_bytes ? bucket_bytes : USUAL_BUCKET_BYTES);
    }
    FOR_EACH (bucket, buckets)
        bucket->started = start_all_reduce(t, communicator, joined(t, bucket, communicator->transport.ranks),
                                           SJ_REDUCE_SUM);
    FOR_EACH (bucket, buckets) distribute(t, bucket);
}

void sj_broadcast_module_at(sj_site site, sj_communicator *communicator, sj_module *module, sj_role role,
                            int root) {
    RECORDING(site, "broadcast_module", (void)0);
    Entries entries = traced_entries(t, communicator, module, role);
    Buckets buckets = {0};
    FOR_EACH (entry, entries)
        add_to_buckets(t, &buckets, capture_as(t, entry->weight->tensor, entry->path, NULL), INT64_MAX);
    FOR_EACH (bucket, buckets) bucket->started = start_broadcast(t, communicator, joined(t, bucket, 1), root);
    FOR_EACH (bucket, buckets) distribute(t, bucket);
}
