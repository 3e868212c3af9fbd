class <lambda>(torch.nn.Module):
    def forward(self, args_1: "f32[2, 3, 4]"):
        # No stacktrace found for following nodes
        zeros: "f32[2, 3, 2]" = torch.ops.aten.zeros.default([2, 3, 2], dtype = torch.float32, device = device(type='cpu'), pin_memory = False)
        zeros_1: "f32[2, 3, 2]" = torch.ops.aten.zeros.default([2, 3, 2], dtype = torch.float32, device = device(type='cpu'), pin_memory = False)
        select: "f32[3, 2]" = torch.ops.aten.select.int(zeros, 0, 0)
        select_1: "f32[3, 2]" = torch.ops.aten.select.int(zeros_1, 0, 0)
        _param_constant0: "f32[8, 4]" = self._param_constant0
        _param_constant1: "f32[8, 2]" = self._param_constant1
        _param_constant2: "f32[8]" = self._param_constant2
        _param_constant3: "f32[8]" = self._param_constant3
        mkldnn_rnn_layer = torch.ops.aten.mkldnn_rnn_layer.default(args_1, _param_constant0, _param_constant1, _param_constant2, _param_constant3, select, select_1, False, [], 2, 2, 1, True, True, False, False);  _param_constant0 = _param_constant1 = _param_constant2 = _param_constant3 = None
        getitem: "f32[2, 3, 2]" = mkldnn_rnn_layer[0]
        getitem_1: "f32[3, 2]" = mkldnn_rnn_layer[1]
        getitem_2: "f32[3, 2]" = mkldnn_rnn_layer[2]
        getitem_3: "u8[28672]" = mkldnn_rnn_layer[3];  mkldnn_rnn_layer = None
        alias: "f32[2, 3, 2]" = torch.ops.aten.alias.default(getitem)
        alias_1: "f32[3, 2]" = torch.ops.aten.alias.default(getitem_1)
        alias_2: "f32[3, 2]" = torch.ops.aten.alias.default(getitem_2)
        select_2: "f32[3, 2]" = torch.ops.aten.select.int(zeros, 0, 1);  zeros = None
        select_3: "f32[3, 2]" = torch.ops.aten.select.int(zeros_1, 0, 1);  zeros_1 = None
        _param_constant4: "f32[8, 4]" = self._param_constant4
        _param_constant5: "f32[8, 2]" = self._param_constant5
        _param_constant6: "f32[8]" = self._param_constant6
        _param_constant7: "f32[8]" = self._param_constant7
        mkldnn_rnn_layer_1 = torch.ops.aten.mkldnn_rnn_layer.default(args_1, _param_constant4, _param_constant5, _param_constant6, _param_constant7, select_2, select_3, True, [], 2, 2, 1, True, True, False, False);  _param_constant4 = _param_constant5 = _param_constant6 = _param_constant7 = None
        getitem_4: "f32[2, 3, 2]" = mkldnn_rnn_layer_1[0]
        getitem_5: "f32[3, 2]" = mkldnn_rnn_layer_1[1]
        getitem_6: "f32[3, 2]" = mkldnn_rnn_layer_1[2]
        getitem_7: "u8[28672]" = mkldnn_rnn_layer_1[3];  mkldnn_rnn_layer_1 = None
        alias_3: "f32[2, 3, 2]" = torch.ops.aten.alias.default(getitem_4)
        alias_4: "f32[3, 2]" = torch.ops.aten.alias.default(getitem_5)
        alias_5: "f32[3, 2]" = torch.ops.aten.alias.default(getitem_6)
        cat: "f32[2, 3, 4]" = torch.ops.aten.cat.default([getitem, getitem_4], -1);  getitem = getitem_4 = None
        stack: "f32[2, 3, 2]" = torch.ops.aten.stack.default([getitem_1, getitem_5]);  getitem_1 = getitem_5 = stack = None
        stack_1: "f32[2, 3, 2]" = torch.ops.aten.stack.default([getitem_2, getitem_6]);  getitem_2 = getitem_6 = stack_1 = None
        sin: "f32[2, 3, 4]" = torch.ops.aten.sin.default(cat)
        sum_1: "f32[]" = torch.ops.aten.sum.default(sin);  sin = None
        ones_like: "f32[]" = torch.ops.aten.ones_like.default(sum_1, pin_memory = False, memory_format = torch.preserve_format);  sum_1 = None
        expand: "f32[2, 3, 4]" = torch.ops.aten.expand.default(ones_like, [2, 3, 4]);  ones_like = None
        cos: "f32[2, 3, 4]" = torch.ops.aten.cos.default(cat);  cat = None
        mul: "f32[2, 3, 4]" = torch.ops.aten.mul.Tensor(expand, cos);  expand = cos = None
        slice_1: "f32[2, 3, 2]" = torch.ops.aten.slice.Tensor(mul, 2, 0, 2)
        slice_2: "f32[2, 3, 2]" = torch.ops.aten.slice.Tensor(mul, 2, 2, 4);  mul = None
        alias_6: "f32[2, 3, 2]" = torch.ops.aten.alias.default(alias_3);  alias_3 = None
        alias_7: "f32[3, 2]" = torch.ops.aten.alias.default(alias_4);  alias_4 = None
        alias_8: "f32[3, 2]" = torch.ops.aten.alias.default(alias_5);  alias_5 = None
        _param_constant4_1: "f32[8, 4]" = self._param_constant4
        _param_constant5_1: "f32[8, 2]" = self._param_constant5
        _param_constant6_1: "f32[8]" = self._param_constant6
        _param_constant7_1: "f32[8]" = self._param_constant7
        mkldnn_rnn_layer_backward = torch.ops.aten.mkldnn_rnn_layer_backward.default(args_1, _param_constant4_1, _param_constant5_1, _param_constant6_1, _param_constant7_1, select_2, select_3, alias_6, alias_7, alias_8, slice_2, None, None, True, 2, 2, 1, True, False, True, [], False, getitem_7);  _param_constant4_1 = _param_constant5_1 = _param_constant6_1 = _param_constant7_1 = select_2 = select_3 = alias_6 = alias_7 = alias_8 = slice_2 = getitem_7 = None
        getitem_8: "f32[2, 3, 4]" = mkldnn_rnn_layer_backward[0];  getitem_8 = None
        getitem_9: "f32[8, 4]" = mkldnn_rnn_layer_backward[1]
        getitem_10: "f32[8, 2]" = mkldnn_rnn_layer_backward[2]
        getitem_11: "f32[8]" = mkldnn_rnn_layer_backward[3]
        getitem_12: "f32[8]" = mkldnn_rnn_layer_backward[4]
        getitem_13: "f32[3, 2]" = mkldnn_rnn_layer_backward[5];  getitem_13 = None
        getitem_14: "f32[3, 2]" = mkldnn_rnn_layer_backward[6];  mkldnn_rnn_layer_backward = getitem_14 = None
        alias_9: "f32[2, 3, 2]" = torch.ops.aten.alias.default(alias);  alias = None
        alias_10: "f32[3, 2]" = torch.ops.aten.alias.default(alias_1);  alias_1 = None
        alias_11: "f32[3, 2]" = torch.ops.aten.alias.default(alias_2);  alias_2 = None
        _param_constant0_1: "f32[8, 4]" = self._param_constant0
        _param_constant1_1: "f32[8, 2]" = self._param_constant1
        _param_constant2_1: "f32[8]" = self._param_constant2
        _param_constant3_1: "f32[8]" = self._param_constant3
        mkldnn_rnn_layer_backward_1 = torch.ops.aten.mkldnn_rnn_layer_backward.default(args_1, _param_constant0_1, _param_constant1_1, _param_constant2_1, _param_constant3_1, select, select_1, alias_9, alias_10, alias_11, slice_1, None, None, False, 2, 2, 1, True, False, True, [], False, getitem_3);  args_1 = _param_constant0_1 = _param_constant1_1 = _param_constant2_1 = _param_constant3_1 = select = select_1 = alias_9 = alias_10 = alias_11 = slice_1 = getitem_3 = None
        getitem_15: "f32[2, 3, 4]" = mkldnn_rnn_layer_backward_1[0];  getitem_15 = None
        getitem_16: "f32[8, 4]" = mkldnn_rnn_layer_backward_1[1]
        getitem_17: "f32[8, 2]" = mkldnn_rnn_layer_backward_1[2]
        getitem_18: "f32[8]" = mkldnn_rnn_layer_backward_1[3]
        getitem_19: "f32[8]" = mkldnn_rnn_layer_backward_1[4]
        getitem_20: "f32[3, 2]" = mkldnn_rnn_layer_backward_1[5];  getitem_20 = None
        getitem_21: "f32[3, 2]" = mkldnn_rnn_layer_backward_1[6];  mkldnn_rnn_layer_backward_1 = getitem_21 = None
        return [getitem_16, getitem_17, getitem_18, getitem_19, getitem_9, getitem_10, getitem_11, getitem_12]
