class GraphModule(torch.nn.Module):
    def forward(self, L_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", L_self_modules_layers_modules_0_parameters_bias_: "f32[4]", L_args_0_: "f32[3, 4]"):
        l_self_modules_layers_modules_0_parameters_weight_ = L_self_modules_layers_modules_0_parameters_weight_
        l_self_modules_layers_modules_0_parameters_bias_ = L_self_modules_layers_modules_0_parameters_bias_
        l_args_0_ = L_args_0_

        # File: form_models.py:103 in <lambda>, code: "function": (Apply(lambda x, layer: Square.apply(layer(x)), nn.Linear(4, 4)), x),
        arg: "f32[3, 4]" = torch._C._nn.linear(l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_);  l_args_0_ = l_self_modules_layers_modules_0_parameters_weight_ = l_self_modules_layers_modules_0_parameters_bias_ = None
        fwd_body_0 = self.fwd_body_0
        bwd_body_0 = self.bwd_body_0
        autograd_function_apply = torch.ops.higher_order.autograd_function_apply(fwd_body_0, bwd_body_0, arg, non_differentiable_idx = [], saved_for_backward_idx = [0]);  fwd_body_0 = bwd_body_0 = arg = None
        getitem: "f32[3, 4]" = autograd_function_apply[0];  autograd_function_apply = None
        return (getitem,)

    class fwd_body_0(torch.nn.Module):
        def forward(self, linear: "f32[3, 4]"):
            # No stacktrace found for following nodes
            _set_grad_enabled = torch._C._set_grad_enabled(False);  _set_grad_enabled = None

            # File: form_models.py:27 in forward, code: return x * x
            outs: "f32[3, 4]" = linear * linear

            # No stacktrace found for following nodes
            _set_grad_enabled_1 = torch._C._set_grad_enabled(True);  _set_grad_enabled_1 = None
            return ((outs,), (linear,))

    class bwd_body_0(torch.nn.Module):
        def forward(self, grad: "f32[3, 4]", arg: "f32[3, 4]"):
            # No stacktrace found for following nodes
            _set_grad_enabled = torch._C._set_grad_enabled(False);  _set_grad_enabled = None

            # File: form_models.py:31 in backward, code: return 2 * grad * ctx.saved_tensors[0]
            mul: "f32[3, 4]" = 2 * grad;  grad = None
            mul_1: "f32[3, 4]" = mul * arg;  mul = arg = None

            # No stacktrace found for following nodes
            _set_grad_enabled_1 = torch._C._set_grad_enabled(True);  _set_grad_enabled_1 = None
            return (mul_1,)
