# stepjit graph, format 1
# arguments: ({'x': arg0_x, 'scale': arg0_scale}, arg1, arg2)
# range: 0 <= s0
# offset: arg0_x, offset0
# range: 0 <= s4
# range: 0 <= s5
# guard: 2 < s0  # ../tests/release/formats_test.c:22
# guard: s0 >= 1  # ../tests/release/formats_test.c:24
# guard: s0 - 1 >= 0  # ../tests/release/formats_test.c:24
# same: arg1, arg0_x
# random state: arg2
class GraphModule(torch.nn.Module):
    def forward(self, arg0_x: "f32[s0, 3]", arg0_scale: "Sym(zf3)", arg1: "f32[s4, s5]", arg2: "i64[2]"):
        # File: ../tests/release/formats_test.c:21
        mul: "f32[s0, 3]" = torch.ops.aten.mul.Tensor(arg0_x, arg0_scale);  arg0_scale = None
        _tensor_constant4: "f32[3, 2][1, 3]cpu" = self._tensor_constant4
        mm: "f32[s0, 2]" = torch.ops.aten.mm.default(mul, _tensor_constant4);  mul = _tensor_constant4 = None

        # File: ../tests/release/formats_test.c:22
        _tensor_constant5: "f32[2]" = self._tensor_constant5
        lift_fresh_copy: "f32[2]" = torch.ops.aten.lift_fresh_copy.default(_tensor_constant5);  _tensor_constant5 = None
        add: "f32[s0, 2]" = torch.ops.aten.add.Tensor(mm, lift_fresh_copy);  mm = lift_fresh_copy = None

        # File: ../tests/release/formats_test.c:23
        sym_storage_offset: "Sym(offset0)" = torch.ops.aten.sym_storage_offset.default(arg0_x)
        add_1: "f32[s0, 2]" = torch.ops.aten.add.Tensor(add, sym_storage_offset);  add = sym_storage_offset = None
        gelu: "f32[s0, 2]" = torch.ops.aten.gelu.default(add_1, approximate = 'tanh');  add_1 = None

        # File: ../tests/release/formats_test.c:24
        slice_1: "f32[s0 - 1, 3]" = torch.ops.aten.slice.Tensor(arg0_x, 0, 1)
        mul_: "f32[s0 - 1, 3]" = torch.ops.aten.mul_.Tensor(slice_1, 2);  slice_1 = mul_ = None

        # File: ../tests/release/formats_test.c:25
        _to_copy: "f64[s0, 2]" = torch.ops.aten._to_copy.default(gelu, dtype = torch.float64);  gelu = None

        # File: ../tests/release/formats_test.c:26
        rand_like: "f32[s0, 3]" = torch.ops.aten.rand_like.default(arg0_x)
        sym_size_int: "Sym(s0)" = torch.ops.aten.sym_size.int(arg0_x, 0);  arg0_x = None
        mul_1: "Sym(3*s0)" = 3 * sym_size_int;  sym_size_int = None
        return {'y': _to_copy, 'more': [rand_like, mul_1, None]}
