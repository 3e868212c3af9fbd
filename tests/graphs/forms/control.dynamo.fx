class GraphModule(torch.nn.Module):
    def forward(self, L_args_0_: "f32[3, 4]", L_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", L_self_modules_layers_modules_0_parameters_bias_: "f32[4]"):
        l_args_0_ = L_args_0_
        l_self_modules_layers_modules_0_parameters_weight_ = L_self_modules_layers_modules_0_parameters_weight_
        l_self_modules_layers_modules_0_parameters_bias_ = L_self_modules_layers_modules_0_parameters_bias_

        # File: form_models.py:49 in control, code: x = torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x.cos(), (x,))
        sum_1: "f32[]" = l_args_0_.sum()
        gt: "b8[]" = sum_1 > 0;  sum_1 = None
        cond_true_0 = self.cond_true_0
        cond_false_0 = self.cond_false_0
        cond = torch.ops.higher_order.cond(gt, cond_true_0, cond_false_0, (l_args_0_, l_self_modules_layers_modules_0_parameters_bias_, l_self_modules_layers_modules_0_parameters_weight_));  gt = cond_true_0 = cond_false_0 = l_args_0_ = l_self_modules_layers_modules_0_parameters_bias_ = l_self_modules_layers_modules_0_parameters_weight_ = None
        x: "f32[3, 4]" = cond[0];  cond = None

        # File: form_models.py:50 in control, code: return scan(lambda carry, row: (carry + row, carry * row), torch.ones(4), x)[1]
        x_1: "f32[4]" = torch.ones(4)
        scan_combine_fn_0 = self.scan_combine_fn_0
        scan = torch.ops.higher_order.scan(scan_combine_fn_0, [x_1], [x], []);  scan_combine_fn_0 = x_1 = x = None
        out: "f32[3, 4]" = scan[1];  scan = None
        return (out,)

    class cond_true_0(torch.nn.Module):
        def forward(self, l_args_0_: "f32[3, 4]", l_self_modules_layers_modules_0_parameters_bias__true_branch: "f32[4]", l_self_modules_layers_modules_0_parameters_weight__true_branch: "f32[4, 4]"):
            l_args_0__1 = l_args_0_

            # File: form_models.py:49 in <lambda>, code: x = torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x.cos(), (x,))
            linear: "f32[3, 4]" = torch._C._nn.linear(l_args_0__1, l_self_modules_layers_modules_0_parameters_weight__true_branch, l_self_modules_layers_modules_0_parameters_bias__true_branch);  l_args_0__1 = l_self_modules_layers_modules_0_parameters_weight__true_branch = l_self_modules_layers_modules_0_parameters_bias__true_branch = None
            sin: "f32[3, 4]" = linear.sin();  linear = None
            return (sin,)

    class cond_false_0(torch.nn.Module):
        def forward(self, l_args_0_: "f32[3, 4]", l_self_modules_layers_modules_0_parameters_bias__true_branch: "f32[4]", l_self_modules_layers_modules_0_parameters_weight__true_branch: "f32[4, 4]"):
            l_args_0__1 = l_args_0_

            # File: form_models.py:49 in <lambda>, code: x = torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x.cos(), (x,))
            cos: "f32[3, 4]" = l_args_0__1.cos();  l_args_0__1 = None
            return (cos,)

    class scan_combine_fn_0(torch.nn.Module):
        def forward(self, child: "f32[4]", child_1: "f32[4]"):
            # File: form_models.py:50 in <lambda>, code: return scan(lambda carry, row: (carry + row, carry * row), torch.ones(4), x)[1]
            child_2: "f32[4]" = child + child_1
            child_3: "f32[4]" = child * child_1;  child = child_1 = None
            return [child_2, child_3]
