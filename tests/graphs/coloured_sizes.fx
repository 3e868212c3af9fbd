class size_arithmetic(torch.nn.Module):
    def forward(self, x_1: "[31mf32[0m[34m[s75, s96][0m[2m[34m[s96, 1][0m[2m[32mcpu[0m", y_1: "[31mf32[0m[34m[s51, s14][0m[2m[34m[1, s51][0m[2m[32mcpu[0m", n_1: "Sym(s3)"):
        [2m# No stacktrace found for following nodes[0m
        sym_size_int: "Sym(s75)" = torch.ops.aten.sym_size.int(x_1, [34m0[0m)
        mul: "Sym(2*s75)" = sym_size_int * [34m2[0m
        add: "Sym(2*s75 + 1)" = mul + [34m1[0m;  [2mmul = None[0m
        sub: "Sym(s3 - s75)" = n_1 - sym_size_int
        floordiv: "Sym(((s3 - s75)//4))" = sub // [34m4[0m;  [2msub = None[0m
        sub_1: "Sym(s3 - s75)" = n_1 - sym_size_int
        mod: "Sym(PythonMod(s3 - s75, 4))" = sub_1 % [34m4[0m;  [2msub_1 = None[0m
        pow_1: "Sym(s75**2)" = sym_size_int ** [34m2[0m
        neg: "Sym(-s75)" = -sym_size_int
        truediv: "Sym(IntTrueDiv(s75, 3))" = sym_size_int / [34m3[0m
        sym_max: "Sym(Max(7, s75))" = torch.sym_max(sym_size_int, [34m7[0m)
        sym_min: "Sym(Min(s3, s75))" = torch.sym_min(sym_size_int, n_1)
        sym_float: "Sym(ToFloat(s75))" = torch.sym_float(sym_size_int)
        mul_1: "Sym(1.5*ToFloat(s75))" = sym_float * [34m1.5[0m;  [2msym_float = None[0m
        sym_float_1: "Sym(ToFloat(s75))" = torch.sym_float(sym_size_int)
        mul_2: "Sym(-1.25*ToFloat(s75))" = sym_float_1 * [34m-1.25[0m;  [2msym_float_1 = None[0m
        trunc: "Sym(TruncToInt(-1.25*ToFloat(s75)))" = math_trunc(mul_2);  [2mmul_2 = None[0m
        truediv_1: "Sym(IntTrueDiv(s75, 4))" = sym_size_int / [34m4[0m
        ceil: "Sym(CeilToInt(IntTrueDiv(s75, 4)))" = math_ceil(truediv_1);  [2mtruediv_1 = None[0m
        truediv_2: "Sym(IntTrueDiv(s75, -4))" = sym_size_int / [34m-4[0m
        floor: "Sym(FloorToInt(IntTrueDiv(s75, -4)))" = math_floor(truediv_2);  [2mtruediv_2 = None[0m
        truediv_3: "Sym(IntTrueDiv(s75, 4))" = sym_size_int / [34m4[0m
        round_1: "Sym(RoundToInt(IntTrueDiv(s75, 4)))" = round(truediv_3, [34mNone[0m);  [2mtruediv_3 = None[0m
        sym_float_2: "Sym(ToFloat(s75))" = torch.sym_float(sym_size_int)
        _sym_sqrt: "Sym(OpaqueUnaryFn_sqrt(ToFloat(s75)))" = torch._sym_sqrt(sym_float_2);  [2msym_float_2 = None[0m
        gt_1: "Sym(s75 > 7)" = sym_size_int > [34m7[0m
        sym_ite: "Sym(Piecewise((s75, s75 > 7), (s3, True)))" = torch.sym_ite(gt_1, sym_size_int, n_1);  [2mgt_1 = None[0m
        sym_sum: "Sym(s3 + s75 + 1)" = torch.sym_sum((sym_size_int, n_1, [34m1[0m))
        gt_2: "Sym(s75 > 7)" = sym_size_int > [34m7[0m
        eq: "Sym(Eq(s3, 2))" = n_1 == [34m2[0m
        or_: "Sym(Eq(s3, 2) | (s75 > 7))" = gt_2 | eq;  [2mgt_2 = eq = None[0m
        le: "Sym(s75 <= s3)" = sym_size_int <= n_1
        sym_not: "Sym(s75 > s3)" = torch.sym_not(le);  [2mle = None[0m
        floordiv_1: "Sym((s75//2))" = sym_size_int // [34m2[0m;  [2msym_size_int = None[0m
        sym_numel_default: "Sym(s75*s96)" = torch.ops.aten.sym_numel.default(x_1)
        view: "[31mf32[0m[34m[(s75//2), s96*((s75//((s75//2))))][0m[2m[34m[s96*((s75//((s75//2)))), 1][0m[2m[32mcpu[0m" = torch.ops.aten.view.default(x_1, [floordiv_1, [34m-1[0m]);  [2mfloordiv_1 = None[0m
        slice_1: "[31mf32[0m[34m[(s75//2), s96*((s75//((s75//2))))][0m[2m[34m[s96*((s75//((s75//2)))), 1][0m[2m[32mcpu[0m" = torch.ops.aten.slice.Tensor(view, [34m0[0m, [34m0[0m, [34m9223372036854775807[0m);  [2mview = None[0m
        slice_2: "[31mf32[0m[34m[(s75//2), s3][0m[2m[34m[s96*((s75//((s75//2)))), 1][0m[2m[32mcpu[0m" = torch.ops.aten.slice.Tensor(slice_1, [34m1[0m, [34m0[0m, n_1);  [2mslice_1 = n_1 = None[0m
        sum_1: "[31mf32[0m[34m[][0m[2m[34m[][0m[2m[32mcpu[0m" = torch.ops.aten.sum.default(y_1)
        _local_scalar_dense: "Sym(zuf0)" = torch.ops.aten._local_scalar_dense.default(sum_1);  [2msum_1 = None[0m
        mul_5: "[31mf32[0m[34m[s75, s96][0m[2m[34m[s96, 1][0m[2m[32mcpu[0m" = torch.ops.aten.mul.Tensor(x_1, _local_scalar_dense);  [2m_local_scalar_dense = None[0m
        gt_3: "[31mb8[0m[34m[s75, s96][0m[2m[34m[s96, 1][0m[2m[32mcpu[0m" = torch.ops.aten.gt.Scalar(x_1, [34m0[0m);  [2mx_1 = None[0m
        masked_fill: "[31mf32[0m[34m[s75, s96][0m[2m[34m[s96, 1][0m[2m[32mcpu[0m" = torch.ops.aten.masked_fill.Scalar(mul_5, gt_3, [34m-inf[0m);  [2mmul_5 = gt_3 = None[0m
        t: "[31mf32[0m[34m[s14, s51][0m[2m[34m[s51, 1][0m[2m[32mcpu[0m" = torch.ops.aten.t.default(y_1);  [2my_1 = None[0m
        view_1: "[31mf32[0m[34m[s14*s51][0m[2m[34m[1][0m[2m[32mcpu[0m" = torch.ops.aten.view.default(t, [[34m-1[0m]);  [2mt = None[0m
        return ([add, floordiv, mod, pow_1, neg, truediv, sym_max, sym_min, mul_1, trunc, ceil, floor, round_1, _sym_sqrt, sym_ite, sym_sum, or_, sym_not, sym_numel_default], slice_2, [34mNone[0m, masked_fill, view_1)
