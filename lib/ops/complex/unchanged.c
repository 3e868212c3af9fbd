// The operators whose definitions for reals are right for complex numbers too.
//
// An operator that has no rule refuses complex numbers, since a formula for reals may silently be wrong for
// them. Naming one here gives its examples complex variants, which the tests hold to PyTorch.
#include "lib/ops/define.h"

// These only move elements. lib/passes/split_complex.c has a case for each.
COMPLEX_RULE(primitives, "alias detach permute expand view stepjit.narrow stepjit.window stepjit.overwrite "
                         "stepjit.copy stepjit.convert stepjit.full stepjit.concatenate copy_");

COMPLEX_RULE(
    views,
    "reshape reshape_as view_as _unsafe_view expand_as slice select narrow transpose t mT numpy_T movedim "
    "unsqueeze squeeze flatten unflatten ravel diagonal unfold as_strided split split_with_sizes "
    "unsafe_split unsafe_split_with_sizes tensor_split chunk unbind broadcast_tensors meshgrid atleast_1d "
    "atleast_2d atleast_3d lift_fresh transpose_ t_ squeeze_ unsqueeze_");

COMPLEX_RULE(
    copies, "clone contiguous _to_copy to type_as copy lift_fresh_copy cat stack hstack vstack dstack "
            "column_stack repeat tile aten.repeat_interleave.self_int flip fliplr flipud roll tril triu diag "
            "diag_embed slice_scatter select_scatter diagonal_scatter as_strided_scatter slice_backward "
            "select_backward diagonal_backward unfold_backward pixel_shuffle pixel_unshuffle");

COMPLEX_RULE(padding,
             "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
             "replication_pad2d replication_pad3d reflection_pad1d_backward reflection_pad2d_backward "
             "reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward "
             "replication_pad3d_backward");

COMPLEX_RULE(creation,
             "full full_like new_full scalar_tensor zeros zeros_like new_zeros ones ones_like new_ones "
             "empty empty_like new_empty empty_strided new_empty_strided empty_permuted eye fill zero");

COMPLEX_RULE(
    indexing,
    "index _unsafe_index index_select gather take take_along_dim index_put _index_put_impl_ index_add "
    "index_copy index_fill put scatter scatter_add masked_fill masked_scatter masked_scatter_backward "
    "masked_select _unsafe_masked_index _unsafe_masked_index_put_accumulate nonzero nonzero_static");

COMPLEX_RULE(pointwise,
             "rsub square reciprocal rsqrt exp2 aten.pow.Tensor_Scalar aten.pow.Scalar addcmul addcdiv "
             "lerp isnan logical_not logical_and logical_or logical_xor");

COMPLEX_RULE(reductions, "sum sum_to_size mean trace cumsum cumprod prod diff any all count_nonzero norm "
                         "linalg_norm _foreach_norm");

COMPLEX_RULE(products,
             "mm bmm mv dot vdot outer inner matmul linear addmm addmv addbmm baddbmm einsum tensordot "
             "linalg_vecdot");

// These follow from the forms in lib/ops/linalg/complex.c.
COMPLEX_RULE(
    linalg,
    "linalg_cholesky cholesky_solve linalg_solve_triangular triangular_solve "
    "linalg_lu_factor_ex linalg_lu_factor lu_unpack linalg_lu linalg_lu_solve lu_solve linalg_solve_ex "
    "linalg_solve linalg_inv _linalg_det linalg_det _linalg_slogdet linalg_slogdet logdet geqrf "
    "linalg_householder_product ormqr");

// These ask about sizes, or only call other operators.
COMPLEX_RULE(
    python,
    "dim sym_size sym_stride sym_numel sym_storage_offset sym_is_contiguous "
    "_assert_tensor_metadata stepjit.size builtins.getattr builtins.len operator. Tensor. torch.tensor "
    "torch.as_tensor torch.norm torch.einsum torch.broadcast_tensors torch.meshgrid "
    "prims.convert_element_type prims.broadcast_in_dim higher_order.wrap "
    "higher_order.wrap_with_set_grad_enabled higher_order.invoke_subgraph");
