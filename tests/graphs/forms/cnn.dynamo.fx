class GraphModule(torch.nn.Module):
    def forward(self, L_fn_modules_0_parameters_weight_: "f32[2, 2, 3, 3]", L_fn_modules_0_parameters_bias_: "f32[2]", L_args_0_: "f32[2, 2, 6, 6]", L_fn_modules_1_buffers_running_mean_: "f32[2]", L_fn_modules_1_buffers_running_var_: "f32[2]", L_fn_modules_1_parameters_weight_: "f32[2]", L_fn_modules_1_parameters_bias_: "f32[2]"):
        l_fn_modules_0_parameters_weight_ = L_fn_modules_0_parameters_weight_
        l_fn_modules_0_parameters_bias_ = L_fn_modules_0_parameters_bias_
        l_args_0_ = L_args_0_
        l_fn_modules_1_buffers_running_mean_ = L_fn_modules_1_buffers_running_mean_
        l_fn_modules_1_buffers_running_var_ = L_fn_modules_1_buffers_running_var_
        l_fn_modules_1_parameters_weight_ = L_fn_modules_1_parameters_weight_
        l_fn_modules_1_parameters_bias_ = L_fn_modules_1_parameters_bias_

        # No stacktrace found for following nodes
        input_1: "f32[2, 2, 4, 4]" = torch.conv2d(l_args_0_, l_fn_modules_0_parameters_weight_, l_fn_modules_0_parameters_bias_, (1, 1), (0, 0), (1, 1), 1);  l_args_0_ = l_fn_modules_0_parameters_weight_ = l_fn_modules_0_parameters_bias_ = None
        input_2: "f32[2, 2, 4, 4]" = torch.nn.functional.batch_norm(input_1, l_fn_modules_1_buffers_running_mean_, l_fn_modules_1_buffers_running_var_, l_fn_modules_1_parameters_weight_, l_fn_modules_1_parameters_bias_, False, 0.1, 1e-05);  input_1 = l_fn_modules_1_buffers_running_mean_ = l_fn_modules_1_buffers_running_var_ = l_fn_modules_1_parameters_weight_ = l_fn_modules_1_parameters_bias_ = None
        input_3: "f32[2, 2, 4, 4]" = torch.nn.functional.relu(input_2, inplace = True);  input_2 = None
        input_4: "f32[2, 2, 2, 2]" = torch.nn.functional.max_pool2d(input_3, 2, 2, 0, 1, ceil_mode = False, return_indices = False);  input_3 = None
        input_5: "f32[2, 2, 4, 4]" = torch.nn.functional.interpolate(input_4, None, 2.0, 'nearest', None, recompute_scale_factor = None);  input_4 = None
        return (input_5,)
