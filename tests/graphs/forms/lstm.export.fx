class GraphModule(torch.nn.Module):
    def forward(self, p_layers_0_weight_ih_l0: "f32[8, 4]", p_layers_0_weight_hh_l0: "f32[8, 2]", p_layers_0_bias_ih_l0: "f32[8]", p_layers_0_bias_hh_l0: "f32[8]", p_layers_0_weight_ih_l0_reverse: "f32[8, 4]", p_layers_0_weight_hh_l0_reverse: "f32[8, 2]", p_layers_0_bias_ih_l0_reverse: "f32[8]", p_layers_0_bias_hh_l0_reverse: "f32[8]", args_0: "f32[2, 3, 4]"):
        # File: rnn.py:1125 in forward, code: h_zeros = torch.zeros(
        zeros: "f32[2, 3, 2]" = torch.ops.aten.zeros.default([2, 3, 2], dtype = torch.float32, device = device(type='cpu'), pin_memory = False)

        # File: rnn.py:1132 in forward, code: c_zeros = torch.zeros(
        zeros_1: "f32[2, 3, 2]" = torch.ops.aten.zeros.default([2, 3, 2], dtype = torch.float32, device = device(type='cpu'), pin_memory = False)

        # File: rnn.py:1164 in forward, code: result = _VF.lstm(
        lstm = torch.ops.aten.lstm.input(args_0, [zeros, zeros_1], [p_layers_0_weight_ih_l0, p_layers_0_weight_hh_l0, p_layers_0_bias_ih_l0, p_layers_0_bias_hh_l0, p_layers_0_weight_ih_l0_reverse, p_layers_0_weight_hh_l0_reverse, p_layers_0_bias_ih_l0_reverse, p_layers_0_bias_hh_l0_reverse], True, 1, 0.0, False, True, False);  args_0 = zeros = zeros_1 = p_layers_0_weight_ih_l0 = p_layers_0_weight_hh_l0 = p_layers_0_bias_ih_l0 = p_layers_0_bias_hh_l0 = p_layers_0_weight_ih_l0_reverse = p_layers_0_weight_hh_l0_reverse = p_layers_0_bias_ih_l0_reverse = p_layers_0_bias_hh_l0_reverse = None
        getitem: "f32[2, 3, 4]" = lstm[0]
        getitem_1: "f32[2, 3, 2]" = lstm[1];  getitem_1 = None
        getitem_2: "f32[2, 3, 2]" = lstm[2];  lstm = getitem_2 = None
        return (getitem,)
