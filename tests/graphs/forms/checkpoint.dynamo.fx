class GraphModule(torch.nn.Module):
    def forward(self, L_args_0_: "f32[3, 4]", L_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", L_self_modules_layers_modules_0_parameters_bias_: "f32[4]"):
        l_args_0_ = L_args_0_
        l_self_modules_layers_modules_0_parameters_weight_ = L_self_modules_layers_modules_0_parameters_weight_
        l_self_modules_layers_modules_0_parameters_bias_ = L_self_modules_layers_modules_0_parameters_bias_

        # File: form_models.py:102 in <lambda>, code: "checkpoint": (Apply(lambda x, f: checkpoint(lambda x: f(x).sin(), x, use_reentrant=False), nn.Linear(4, 4)), x),
        wrap_body_0 = self.wrap_body_0
        tag_activation_checkpoint = torch.ops.higher_order.tag_activation_checkpoint(wrap_body_0, l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_, use_reentrant = False);  wrap_body_0 = l_args_0_ = l_self_modules_layers_modules_0_parameters_weight_ = l_self_modules_layers_modules_0_parameters_bias_ = None
        getitem: "f32[3, 4]" = tag_activation_checkpoint[0];  tag_activation_checkpoint = None
        return (getitem,)

    class wrap_body_0(torch.nn.Module):
        def forward(self, l_args_0_: "f32[3, 4]", l_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", l_self_modules_layers_modules_0_parameters_bias_: "f32[4]"):
            # File: form_models.py:102 in <lambda>, code: "checkpoint": (Apply(lambda x, f: checkpoint(lambda x: f(x).sin(), x, use_reentrant=False), nn.Linear(4, 4)), x),
            linear: "f32[3, 4]" = torch._C._nn.linear(l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_);  l_args_0_ = l_self_modules_layers_modules_0_parameters_weight_ = l_self_modules_layers_modules_0_parameters_bias_ = None
            sin: "f32[3, 4]" = linear.sin();  linear = None
            return (sin,)
