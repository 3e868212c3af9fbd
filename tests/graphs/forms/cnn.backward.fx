class GraphModule(torch.nn.Module):
    def forward(self, primals_1: "f32[2, 2, 3, 3]", primals_3: "f32[2, 2, 6, 6]", primals_4: "f32[2]", primals_5: "f32[2]", primals_6: "f32[2]", primals_7: "f32[2]", convolution: "f32[2, 2, 4, 4]", getitem_1: "i8[2, 2, 2, 2]", convert_element_type_3: "i64[4]", tangents_1: "f32[2, 2, 4, 4]"):
        # No stacktrace found for following nodes
        unsqueeze_8: "i64[4, 1]" = torch.ops.aten.unsqueeze.default(convert_element_type_3, -1)
        full_2: "f32[2, 2, 2, 2]" = torch.ops.aten.full.default([2, 2, 2, 2], 0, dtype = torch.float32, layout = torch.strided, device = device(type='cpu'), pin_memory = False)
        index_put: "f32[2, 2, 2, 2]" = torch.ops.aten.index_put.default(full_2, [None, None, unsqueeze_8, convert_element_type_3], tangents_1, True);  full_2 = unsqueeze_8 = convert_element_type_3 = tangents_1 = None
        full_3: "f32[4, 16]" = torch.ops.aten.full.default([4, 16], 0, dtype = torch.float32, layout = torch.strided, device = device(type='cpu'), pin_memory = False)
        view: "f32[4, 4]" = torch.ops.aten.view.default(index_put, [4, 4]);  index_put = None
        _low_memory_max_pool_offsets_to_indices: "i64[2, 2, 2, 2]" = torch.ops.prims._low_memory_max_pool_offsets_to_indices.default(getitem_1, [2, 2], [4, 4], [2, 2], [0, 0], [1, 1]);  getitem_1 = None
        view_1: "i64[4, 4]" = torch.ops.aten.view.default(_low_memory_max_pool_offsets_to_indices, [4, 4]);  _low_memory_max_pool_offsets_to_indices = None
        scatter_add: "f32[4, 16]" = torch.ops.aten.scatter_add.default(full_3, 1, view_1, view);  full_3 = view_1 = view = None
        view_2: "f32[2, 2, 4, 4]" = torch.ops.aten.view.default(scatter_add, [2, 2, 4, 4]);  scatter_add = None
        convert_element_type: "f32[2]" = torch.ops.prims.convert_element_type.default(primals_4, torch.float32)
        convert_element_type_1: "f32[2]" = torch.ops.prims.convert_element_type.default(primals_5, torch.float32)
        add: "f32[2]" = torch.ops.aten.add.Tensor(convert_element_type_1, 1e-05);  convert_element_type_1 = None
        rsqrt: "f32[2]" = torch.ops.aten.rsqrt.default(add);  add = None
        unsqueeze: "f32[2, 1]" = torch.ops.aten.unsqueeze.default(convert_element_type, -1);  convert_element_type = None
        unsqueeze_1: "f32[2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze, -1);  unsqueeze = None
        unsqueeze_2: "f32[2, 1]" = torch.ops.aten.unsqueeze.default(rsqrt, -1);  rsqrt = None
        unsqueeze_3: "f32[2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_2, -1);  unsqueeze_2 = None
        sub: "f32[2, 2, 4, 4]" = torch.ops.aten.sub.Tensor(convolution, unsqueeze_1);  unsqueeze_1 = None
        mul: "f32[2, 2, 4, 4]" = torch.ops.aten.mul.Tensor(sub, unsqueeze_3);  sub = unsqueeze_3 = None
        unsqueeze_4: "f32[2, 1]" = torch.ops.aten.unsqueeze.default(primals_6, -1)
        unsqueeze_5: "f32[2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_4, -1);  unsqueeze_4 = None
        mul_1: "f32[2, 2, 4, 4]" = torch.ops.aten.mul.Tensor(mul, unsqueeze_5);  mul = unsqueeze_5 = None
        unsqueeze_6: "f32[2, 1]" = torch.ops.aten.unsqueeze.default(primals_7, -1);  primals_7 = None
        unsqueeze_7: "f32[2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_6, -1);  unsqueeze_6 = None
        add_1: "f32[2, 2, 4, 4]" = torch.ops.aten.add.Tensor(mul_1, unsqueeze_7);  mul_1 = unsqueeze_7 = None
        relu: "f32[2, 2, 4, 4]" = torch.ops.aten.relu.default(add_1);  add_1 = None
        alias_3: "f32[2, 2, 4, 4]" = torch.ops.aten.alias.default(relu);  relu = None
        alias_4: "f32[2, 2, 4, 4]" = torch.ops.aten.alias.default(alias_3);  alias_3 = None
        le: "b8[2, 2, 4, 4]" = torch.ops.aten.le.Scalar(alias_4, 0);  alias_4 = None
        scalar_tensor: "f32[]" = torch.ops.aten.scalar_tensor.default(0, dtype = torch.float32, layout = torch.strided, device = device(type='cpu'))
        where: "f32[2, 2, 4, 4]" = torch.ops.aten.where.self(le, scalar_tensor, view_2);  le = scalar_tensor = view_2 = None
        add_6: "f32[2]" = torch.ops.aten.add.Tensor(primals_5, 1e-05);  primals_5 = None
        rsqrt_1: "f32[2]" = torch.ops.aten.rsqrt.default(add_6);  add_6 = None
        unsqueeze_9: "f32[1, 2]" = torch.ops.aten.unsqueeze.default(primals_4, 0);  primals_4 = None
        unsqueeze_10: "f32[1, 2, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_9, 2);  unsqueeze_9 = None
        unsqueeze_11: "f32[1, 2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_10, 3);  unsqueeze_10 = None
        sum_1: "f32[2]" = torch.ops.aten.sum.dim_IntList(where, [0, 2, 3])
        sub_1: "f32[2, 2, 4, 4]" = torch.ops.aten.sub.Tensor(convolution, unsqueeze_11);  convolution = unsqueeze_11 = None
        mul_6: "f32[2, 2, 4, 4]" = torch.ops.aten.mul.Tensor(where, sub_1);  sub_1 = None
        sum_2: "f32[2]" = torch.ops.aten.sum.dim_IntList(mul_6, [0, 2, 3]);  mul_6 = None
        mul_11: "f32[2]" = torch.ops.aten.mul.Tensor(rsqrt_1, primals_6);  primals_6 = None
        unsqueeze_18: "f32[1, 2]" = torch.ops.aten.unsqueeze.default(mul_11, 0);  mul_11 = None
        unsqueeze_19: "f32[1, 2, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_18, 2);  unsqueeze_18 = None
        unsqueeze_20: "f32[1, 2, 1, 1]" = torch.ops.aten.unsqueeze.default(unsqueeze_19, 3);  unsqueeze_19 = None
        mul_12: "f32[2, 2, 4, 4]" = torch.ops.aten.mul.Tensor(where, unsqueeze_20);  where = unsqueeze_20 = None
        mul_13: "f32[2]" = torch.ops.aten.mul.Tensor(sum_2, rsqrt_1);  sum_2 = rsqrt_1 = None
        convolution_backward = torch.ops.aten.convolution_backward.default(mul_12, primals_3, primals_1, [2], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, True]);  mul_12 = primals_3 = primals_1 = None
        getitem_3: "f32[2, 2, 3, 3]" = convolution_backward[1]
        getitem_4: "f32[2]" = convolution_backward[2];  convolution_backward = None
        return (getitem_3, getitem_4, None, None, None, mul_13, sum_1)
