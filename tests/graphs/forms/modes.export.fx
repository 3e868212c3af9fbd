class GraphModule(torch.nn.Module):
    def forward(self, p_layers_0_weight: "f32[4, 4]", p_layers_0_bias: "f32[4]", args_0: "f32[3, 4]"):
        # No stacktrace found for following nodes
        submod_2 = self.submod_2
        tanh = torch.ops.higher_order.wrap_with_set_grad_enabled(False, submod_2, args_0, p_layers_0_weight, p_layers_0_bias);  submod_2 = None

        # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
        getitem: "f32[3, 4]" = tanh[0];  tanh = None

        # No stacktrace found for following nodes
        submod_3 = self.submod_1
        add = torch.ops.higher_order.wrap_with_autocast('cpu', torch.bfloat16, True, False, submod_3, args_0, p_layers_0_weight, p_layers_0_bias, getitem);  submod_3 = args_0 = p_layers_0_weight = p_layers_0_bias = getitem = None

        # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
        getitem_1: "f32[3, 3]" = add[0];  add = None
        return (getitem_1,)

    class submod_2(torch.nn.Module):
        def forward(self, args_0: "f32[3, 4]", p_layers_0_weight: "f32[4, 4]", p_layers_0_bias: "f32[4]"):
            # File: linear.py:134 in forward, code: return F.linear(input, self.weight, self.bias)
            linear: "f32[3, 4]" = torch.ops.aten.linear.default(args_0, p_layers_0_weight, p_layers_0_bias);  args_0 = p_layers_0_weight = p_layers_0_bias = None

            # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
            tanh: "f32[3, 4]" = torch.ops.aten.tanh.default(linear);  linear = None
            return (tanh,)

    class submod_1(torch.nn.Module):
        def forward(self, arg2_1: "f32[3, 4]", arg0_1: "f32[4, 4]", arg1_1: "f32[4]", getitem: "f32[3, 4]"):
            # File: linear.py:134 in forward, code: return F.linear(input, self.weight, self.bias)
            linear_1: "bf16[3, 4]" = torch.ops.aten.linear.default(arg2_1, arg0_1, arg1_1);  arg2_1 = arg0_1 = arg1_1 = None

            # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
            relu: "bf16[3, 4]" = torch.ops.aten.relu.default(linear_1);  linear_1 = None

            # No stacktrace found for following nodes
            submod_3 = self.submod_1
            matmul = torch.ops.higher_order.wrap_with_autocast('cpu', torch.bfloat16, False, False, submod_3, relu, getitem);  submod_3 = getitem = None

            # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
            getitem_1: "f32[3, 3]" = matmul[0];  matmul = None
            mul: "bf16[3, 4]" = torch.ops.aten.mul.Tensor(relu, 2)
            broadcast_tensors = torch.ops.aten.broadcast_tensors.default([relu, mul]);  relu = mul = None
            getitem_2: "bf16[3, 4]" = broadcast_tensors[0]
            getitem_3: "bf16[3, 4]" = broadcast_tensors[1];  broadcast_tensors = None
            mse_loss: "f32[]" = torch.ops.aten.mse_loss.default(getitem_2, getitem_3);  getitem_2 = getitem_3 = None
            add: "f32[3, 3]" = torch.ops.aten.add.Tensor(mse_loss, getitem_1);  mse_loss = getitem_1 = None
            return (add,)

        class submod_1(torch.nn.Module):
            def forward(self, relu: "bf16[3, 4]", getitem: "f32[3, 4]"):
                # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
                _assert_tensor_metadata_default = torch.ops.aten._assert_tensor_metadata.default(relu, dtype = torch.bfloat16, device = device(type='cpu'), layout = torch.strided);  _assert_tensor_metadata_default = None
                to: "f32[3, 4]" = torch.ops.aten.to.dtype(relu, torch.float32);  relu = None
                numpy_t: "f32[4, 3]" = torch.ops.aten.numpy_T.default(getitem);  getitem = None
                matmul: "f32[3, 3]" = torch.ops.aten.matmul.default(to, numpy_t);  to = numpy_t = None
                return (matmul,)
