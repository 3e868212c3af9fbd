// The casts of torch.autocast on a CPU, for graphs that were recorded above it.
#include "lib/base/strings.h"
#include "lib/trace/call.h"

static const char IN_LOWER_PRECISION[] =
    "addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d einsum linalg_vecdot linear matmul mm prelu "
    "scaled_dot_product_attention";

static const char IN_F32[] =
    "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy "
    "binary_cross_entropy_with_logits "
    "cdist cosine_embedding_loss cross_entropy_loss ctc_loss fake_quantize_per_tensor_affine grid_sampler "
    "grid_sampler_2d grid_sampler_3d hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss "
    "max_pool3d max_unpool2d max_unpool3d mse_loss multi_margin_loss multilabel_margin_loss "
    "multilabel_margin_loss_forward nll_loss nll_loss_nd poisson_nll_loss prod reflection_pad1d "
    "reflection_pad2d replication_pad1d replication_pad2d replication_pad3d smooth_l1_loss soft_margin_loss "
    "trace triplet_margin_loss";

bool autocast_applies(const Op *op) {
    return after_prefix(op->name, "aten.") && !(op->traits & OP_MUTATES) &&
           (is_among(IN_LOWER_PRECISION, op->short_name) || is_among(IN_F32, op->short_name));
}

typedef struct Casting {
    Trace *t;
    sj_dtype dtype;
} Casting;

static Value cast_operand(Value x, void *context) {
    const Casting *casting = context;
    bool is_cast = is_tensor(x) && dtype_is_real(dtype_of(x)) && dtype_of(x) != SJ_F64;
    return is_cast ? cast(casting->t, x, casting->dtype) : x;
}

Value autocast_arguments(Trace *t, const Op *op, Value args) {
    if (!autocast_applies(op)) return args;
    sj_dtype dtype = is_among(IN_F32, op->short_name) ? SJ_F32 : t->autocast.dtype;
    return value_map(t->arena, args, cast_operand, &(Casting){t, dtype});
}
