class GraphModule(torch.nn.Module):
    def forward(self, L_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", L_self_modules_layers_modules_0_parameters_bias_: "f32[4]", L_args_0_: "f32[3, 4]"):
        l_self_modules_layers_modules_0_parameters_weight_ = L_self_modules_layers_modules_0_parameters_weight_
        l_self_modules_layers_modules_0_parameters_bias_ = L_self_modules_layers_modules_0_parameters_bias_
        l_args_0_ = L_args_0_

        # No stacktrace found for following nodes
        _set_grad_enabled = torch._C._set_grad_enabled(False);  _set_grad_enabled = None

        # File: form_models.py:40 in modes, code: y = layer(x).tanh()
        linear: "f32[3, 4]" = torch._C._nn.linear(l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_)
        y: "f32[3, 4]" = linear.tanh();  linear = None

        # No stacktrace found for following nodes
        _set_grad_enabled_1 = torch._C._set_grad_enabled(True);  _set_grad_enabled_1 = None
        _enter_autocast = torch.amp.autocast_mode._enter_autocast('cpu', None, True, None)

        # File: form_models.py:42 in modes, code: z = F.relu(layer(x))
        linear_1: "bf16[3, 4]" = torch._C._nn.linear(l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_);  l_args_0_ = l_self_modules_layers_modules_0_parameters_weight_ = l_self_modules_layers_modules_0_parameters_bias_ = None
        z: "bf16[3, 4]" = torch.nn.functional.relu(linear_1);  linear_1 = None

        # No stacktrace found for following nodes
        _enter_autocast_1 = torch.amp.autocast_mode._enter_autocast('cpu', None, False, None)

        # File: form_models.py:44 in modes, code: w = z.float() @ y.T
        float_1: "f32[3, 4]" = z.float()
        numpy_t: "f32[4, 3]" = torch.ops.aten.numpy_T(y);  y = None
        w: "f32[3, 3]" = float_1 @ numpy_t;  float_1 = numpy_t = None

        # No stacktrace found for following nodes
        _exit_autocast = torch.amp.autocast_mode._exit_autocast(_enter_autocast_1);  _enter_autocast_1 = _exit_autocast = None

        # File: form_models.py:45 in modes, code: return F.mse_loss(z, z * 2) + w
        mul: "bf16[3, 4]" = z * 2
        mse_loss: "f32[]" = torch.nn.functional.mse_loss(z, mul);  z = mul = None
        add: "f32[3, 3]" = mse_loss + w;  mse_loss = w = None

        # No stacktrace found for following nodes
        _exit_autocast_1 = torch.amp.autocast_mode._exit_autocast(_enter_autocast);  _enter_autocast = _exit_autocast_1 = None
        return (add,)
