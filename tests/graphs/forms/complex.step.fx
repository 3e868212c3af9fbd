class <lambda>(torch.nn.Module):
    def forward(self, args_1: "c64[3, 4]"):
        # No stacktrace found for following nodes
        view_as_real: "f32[3, 4, 2]" = torch.ops.aten.view_as_real.default(args_1)
        select: "f32[3, 4]" = torch.ops.aten.select.int(view_as_real, 2, 0);  view_as_real = None
        mul: "f32[3, 4]" = torch.ops.aten.mul.Tensor(select, 2);  select = None
        _fft_r2c: "c64[3, 3]" = torch.ops.aten._fft_r2c.default(mul, [1], 0, True);  mul = None
        _param_constant0: "c64[3, 3]" = self._param_constant0
        transpose: "c64[3, 3]" = torch.ops.aten.transpose.int(_param_constant0, -2, -1);  _param_constant0 = None
        _conj: "c64[3, 3]" = torch.ops.aten._conj.default(transpose);  transpose = None
        mm: "c64[3, 3]" = torch.ops.aten.mm.default(_fft_r2c, _conj);  _conj = None
        select_1: "c64[3]" = torch.ops.aten.select.int(mm, 0, 0)
        view_as_real_1: "f32[3, 2]" = torch.ops.aten.view_as_real.default(select_1);  select_1 = None
        select_2: "f32[3]" = torch.ops.aten.select.int(view_as_real_1, 1, 1);  view_as_real_1 = None
        mul_: "f32[3]" = torch.ops.aten.mul_.Tensor(select_2, 0.5);  select_2 = mul_ = None
        as_strided: "c64[3]" = torch.ops.aten.as_strided.default(mm, [3], [1], 0)
        view_as_real_2: "f32[3, 2]" = torch.ops.aten.view_as_real.default(as_strided);  as_strided = None
        as_strided_1: "f32[3]" = torch.ops.aten.as_strided.default(view_as_real_2, [3], [2], 1);  view_as_real_2 = as_strided_1 = None
        mul_1: "c64[3, 3]" = torch.ops.aten.mul.Tensor(mm, (1-2j))
        add: "c64[3, 3]" = torch.ops.aten.add.Tensor(mul_1, complex(0.0, 0.5));  mul_1 = None
        _conj_1: "c64[3, 3]" = torch.ops.aten._conj.default(add);  add = None
        abs_1: "f32[3, 3]" = torch.ops.aten.abs.default(mm)
        add_1: "f32[3, 3]" = torch.ops.aten.add.Tensor(abs_1, 1);  abs_1 = None
        angle: "f32[3, 3]" = torch.ops.aten.angle.default(mm)
        polar: "c64[3, 3]" = torch.ops.aten.polar.default(add_1, angle);  add_1 = angle = None
        alias: "c64[3, 3]" = torch.ops.aten.alias.default(polar)
        clone: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_1)
        div: "c64[3, 3]" = torch.ops.aten.div.Tensor(clone, polar);  clone = None
        hann_window: "f32[4]" = torch.ops.aten.hann_window.default(4, device = device(type='cpu'), pin_memory = False)
        view_as_real_3: "f32[3, 4, 2]" = torch.ops.aten.view_as_real.default(args_1);  args_1 = None
        select_3: "f32[3, 4]" = torch.ops.aten.select.int(view_as_real_3, 2, 1);  view_as_real_3 = None
        view: "f32[12]" = torch.ops.aten.view.default(select_3, [12]);  select_3 = None
        view_1: "f32[1, 1, 12]" = torch.ops.aten.view.default(view, [1, 1, 12]);  view = None
        reflection_pad1d: "f32[1, 1, 16]" = torch.ops.aten.reflection_pad1d.default(view_1, [2, 2]);  view_1 = None
        view_2: "f32[16]" = torch.ops.aten.view.default(reflection_pad1d, [16]);  reflection_pad1d = None
        unsqueeze: "f32[1, 16]" = torch.ops.aten.unsqueeze.default(view_2, 0);  view_2 = None
        as_strided_2: "f32[1, 7, 4]" = torch.ops.aten.as_strided.default(unsqueeze, [1, 7, 4], [16, 2, 1]);  unsqueeze = None
        mul_2: "f32[1, 7, 4]" = torch.ops.aten.mul.Tensor(as_strided_2, hann_window);  as_strided_2 = hann_window = None
        _fft_r2c_1: "c64[1, 7, 3]" = torch.ops.aten._fft_r2c.default(mul_2, [2], 0, True);  mul_2 = None
        transpose_: "c64[1, 3, 7]" = torch.ops.aten.transpose_.default(_fft_r2c_1, 1, 2);  _fft_r2c_1 = None
        squeeze_: "c64[3, 7]" = torch.ops.aten.squeeze_.dim(transpose_, 0);  transpose_ = None
        exp: "c64[3, 3]" = torch.ops.aten.exp.default(div)
        alias_1: "c64[3, 3]" = torch.ops.aten.alias.default(exp)
        _fft_c2r: "f32[3, 4]" = torch.ops.aten._fft_c2r.default(exp, [1], 2, 4);  exp = None
        _conj_2: "c64[3, 3]" = torch.ops.aten._conj.default(div)
        _conj_3: "c64[3, 3]" = torch.ops.aten._conj.default(_conj_2);  _conj_2 = None
        view_as_real_4: "f32[3, 3, 2]" = torch.ops.aten.view_as_real.default(_conj_3);  _conj_3 = None
        _neg_view: "f32[3, 3, 2]" = torch.ops.aten._neg_view.default(view_as_real_4);  view_as_real_4 = None
        select_4: "f32[3, 3]" = torch.ops.aten.select.int(_neg_view, 2, 1);  _neg_view = None
        clone_1: "f32[3, 3]" = torch.ops.aten.clone.default(select_4);  select_4 = None
        sum_1: "f32[]" = torch.ops.aten.sum.default(clone_1);  clone_1 = None
        add_2: "f32[3, 4]" = torch.ops.aten.add.Tensor(_fft_c2r, sum_1);  _fft_c2r = sum_1 = None
        mul_3: "c64[3, 7]" = torch.ops.aten.mul.Tensor(squeeze_, complex(-0.0, -1.0));  squeeze_ = None
        roll: "c64[3, 7]" = torch.ops.aten.roll.default(mul_3, [1, 3], [0, 1]);  mul_3 = roll = None
        _conj_4: "c64[3, 3]" = torch.ops.aten._conj.default(div);  div = _conj_4 = None
        sin: "f32[3, 4]" = torch.ops.aten.sin.default(add_2)
        sum_2: "f32[]" = torch.ops.aten.sum.default(sin);  sin = None
        ones_like: "f32[]" = torch.ops.aten.ones_like.default(sum_2, pin_memory = False, memory_format = torch.preserve_format);  sum_2 = None
        expand: "f32[3, 4]" = torch.ops.aten.expand.default(ones_like, [3, 4]);  ones_like = None
        cos: "f32[3, 4]" = torch.ops.aten.cos.default(add_2);  add_2 = None
        mul_4: "f32[3, 4]" = torch.ops.aten.mul.Tensor(expand, cos);  expand = cos = None
        sum_3: "f32[]" = torch.ops.aten.sum.default(mul_4)
        expand_1: "f32[3, 3]" = torch.ops.aten.expand.default(sum_3, [3, 3]);  sum_3 = None
        select_backward: "f32[3, 3, 2]" = torch.ops.aten.select_backward.default(expand_1, [3, 3, 2], 2, 1);  expand_1 = None
        neg: "f32[3, 3, 2]" = torch.ops.aten.neg.default(select_backward);  select_backward = None
        view_as_complex: "c64[3, 3]" = torch.ops.aten.view_as_complex.default(neg);  neg = None
        _conj_5: "c64[3, 3]" = torch.ops.aten._conj.default(view_as_complex);  view_as_complex = None
        _conj_6: "c64[3, 3]" = torch.ops.aten._conj.default(_conj_5);  _conj_5 = None
        _fft_r2c_2: "c64[3, 3]" = torch.ops.aten._fft_r2c.default(mul_4, [1], 2, True);  mul_4 = None
        slice_1: "c64[3, 1]" = torch.ops.aten.slice.Tensor(_fft_r2c_2, 1, 1, 2)
        mul__1: "c64[3, 1]" = torch.ops.aten.mul_.Scalar(slice_1, 2);  slice_1 = mul__1 = None
        alias_2: "c64[3, 3]" = torch.ops.aten.alias.default(alias_1);  alias_1 = None
        _conj_7: "c64[3, 3]" = torch.ops.aten._conj.default(alias_2);  alias_2 = None
        clone_2: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_7);  _conj_7 = None
        mul_5: "c64[3, 3]" = torch.ops.aten.mul.Tensor(_fft_r2c_2, clone_2);  _fft_r2c_2 = clone_2 = None
        add_3: "c64[3, 3]" = torch.ops.aten.add.Tensor(_conj_6, mul_5);  _conj_6 = mul_5 = None
        clone_3: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_1);  _conj_1 = None
        div_1: "c64[3, 3]" = torch.ops.aten.div.Tensor(clone_3, polar);  clone_3 = None
        div_2: "c64[3, 3]" = torch.ops.aten.div.Tensor(div_1, polar);  div_1 = None
        _conj_8: "c64[3, 3]" = torch.ops.aten._conj.default(div_2);  div_2 = None
        neg_1: "c64[3, 3]" = torch.ops.aten.neg.default(add_3)
        clone_4: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_8);  _conj_8 = None
        mul_6: "c64[3, 3]" = torch.ops.aten.mul.Tensor(neg_1, clone_4);  neg_1 = clone_4 = None
        _conj_9: "c64[3, 3]" = torch.ops.aten._conj.default(polar);  polar = None
        clone_5: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_9);  _conj_9 = None
        div_3: "c64[3, 3]" = torch.ops.aten.div.Tensor(add_3, clone_5);  add_3 = clone_5 = None
        alias_3: "c64[3, 3]" = torch.ops.aten.alias.default(alias);  alias = None
        _conj_10: "c64[3, 3]" = torch.ops.aten._conj.default(mul_6);  mul_6 = None
        sgn: "c64[3, 3]" = torch.ops.aten.sgn.default(alias_3)
        clone_6: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_10)
        mul_7: "c64[3, 3]" = torch.ops.aten.mul.Tensor(clone_6, sgn);  clone_6 = sgn = None
        view_as_real_5: "f32[3, 3, 2]" = torch.ops.aten.view_as_real.default(mul_7);  mul_7 = None
        select_5: "f32[3, 3]" = torch.ops.aten.select.int(view_as_real_5, 2, 0);  view_as_real_5 = None
        mul_8: "c64[3, 3]" = torch.ops.aten.mul.Scalar(alias_3, complex(0.0, 1.0));  alias_3 = None
        clone_7: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_10);  _conj_10 = None
        mul_9: "c64[3, 3]" = torch.ops.aten.mul.Tensor(clone_7, mul_8);  clone_7 = mul_8 = None
        view_as_real_6: "f32[3, 3, 2]" = torch.ops.aten.view_as_real.default(mul_9);  mul_9 = None
        select_6: "f32[3, 3]" = torch.ops.aten.select.int(view_as_real_6, 2, 0);  view_as_real_6 = None
        abs_2: "f32[3, 3]" = torch.ops.aten.abs.default(mm)
        pow_1: "f32[3, 3]" = torch.ops.aten.pow.Tensor_Scalar(abs_2, 2);  abs_2 = None
        mul_10: "c64[3, 3]" = torch.ops.aten.mul.Tensor(select_6, mm);  select_6 = None
        div_4: "c64[3, 3]" = torch.ops.aten.div.Tensor(mul_10, pow_1);  mul_10 = pow_1 = None
        mul_11: "c64[3, 3]" = torch.ops.aten.mul.Scalar(div_4, complex(0.0, 1.0));  div_4 = None
        zeros: "c64[]" = torch.ops.aten.zeros.default([], dtype = torch.complex64, layout = torch.strided, device = device(type='cpu'))
        eq: "b8[3, 3]" = torch.ops.aten.eq.Scalar(mm, 0.0)
        where: "c64[3, 3]" = torch.ops.aten.where.self(eq, zeros, mul_11);  eq = zeros = mul_11 = None
        sgn_1: "c64[3, 3]" = torch.ops.aten.sgn.default(mm);  mm = None
        mul_12: "c64[3, 3]" = torch.ops.aten.mul.Tensor(select_5, sgn_1);  select_5 = sgn_1 = None
        add_4: "c64[3, 3]" = torch.ops.aten.add.Tensor(where, mul_12);  where = mul_12 = None
        _conj_11: "c64[3, 3]" = torch.ops.aten._conj.default(div_3);  div_3 = None
        _conj_12: "c128[]" = torch.ops.aten._conj.default((1-2j))
        clone_8: "c64[3, 3]" = torch.ops.aten.clone.default(_conj_11);  _conj_11 = None
        clone_9: "c128[]" = torch.ops.aten.clone.default(_conj_12);  _conj_12 = None
        mul_13: "c64[3, 3]" = torch.ops.aten.mul.Tensor(clone_8, clone_9);  clone_8 = clone_9 = None
        add_5: "c64[3, 3]" = torch.ops.aten.add.Tensor(add_4, mul_13);  add_4 = mul_13 = None
        new_empty_strided: "c64[3, 3]" = torch.ops.aten.new_empty_strided.default(add_5, [3, 3], [3, 1])
        copy_: "c64[3, 3]" = torch.ops.aten.copy_.default(new_empty_strided, add_5);  new_empty_strided = add_5 = None
        as_strided_3: "c64[3]" = torch.ops.aten.as_strided.default(copy_, [3], [1], 0)
        view_as_real_7: "f32[3, 2]" = torch.ops.aten.view_as_real.default(as_strided_3);  as_strided_3 = None
        as_strided_4: "f32[3]" = torch.ops.aten.as_strided.default(view_as_real_7, [3], [2], 1);  view_as_real_7 = None
        clone_10: "f32[3]" = torch.ops.aten.clone.default(as_strided_4, memory_format = torch.contiguous_format)
        mul_14: "f32[3]" = torch.ops.aten.mul.Tensor(clone_10, 0.5);  clone_10 = None
        copy__1: "f32[3]" = torch.ops.aten.copy_.default(as_strided_4, mul_14);  as_strided_4 = mul_14 = copy__1 = None
        t: "c64[3, 3]" = torch.ops.aten.t.default(copy_);  copy_ = None
        _conj_13: "c64[3, 3]" = torch.ops.aten._conj.default(_fft_r2c);  _fft_r2c = None
        mm_1: "c64[3, 3]" = torch.ops.aten.mm.default(t, _conj_13);  t = _conj_13 = None
        t_1: "c64[3, 3]" = torch.ops.aten.t.default(mm_1);  mm_1 = None
        _conj_14: "c64[3, 3]" = torch.ops.aten._conj.default(t_1);  t_1 = None
        transpose_1: "c64[3, 3]" = torch.ops.aten.transpose.int(_conj_14, -2, -1);  _conj_14 = None
        return [transpose_1]
