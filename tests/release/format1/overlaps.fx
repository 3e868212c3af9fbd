# stepjit graph, format 1
# overlaps: [(arg0, 1, 0), (arg1, 1, 4)]
class GraphModule(torch.nn.Module):
    def forward(self, arg0: "f32[2]", arg1: "f32[2]"):
        # File: ../tests/release/formats_test.c:181
        mul: "f32[2]" = torch.ops.aten.mul.Tensor(arg1, 10)
        add: "f32[2]" = torch.ops.aten.add.Tensor(arg0, mul);  mul = None
        full: "f32[3]" = torch.ops.stepjit.full.default(0, [3], torch.float32)
        window: "f32[2]" = torch.ops.stepjit.window.default(arg0, [2], [1], 0)
        overwrite: "f32[3]" = torch.ops.stepjit.overwrite.default(full, window, [1], 0);  full = window = None
        window_1: "f32[2]" = torch.ops.stepjit.window.default(arg1, [2], [1], 0);  arg1 = None
        overwrite_1: "f32[3]" = torch.ops.stepjit.overwrite.default(overwrite, window_1, [1], 1);  overwrite = window_1 = None
        overwrite_2: "f32[3]" = torch.ops.stepjit.overwrite.default(overwrite_1, add, [1], 0);  overwrite_1 = add = None

        # File: ../tests/release/formats_test.c:182
        window_2: "f32[2]" = torch.ops.stepjit.window.default(overwrite_2, [2], [1], 1)
        sum_1: "f32[]" = torch.ops.aten.sum.default(window_2);  window_2 = None

        # File: ../tests/release/formats_test.c:181
        window_3: "f32[2]" = torch.ops.stepjit.window.default(overwrite_2, [2], [1], 0);  overwrite_2 = None
        copy_: "f32[2]" = torch.ops.aten.copy_.default(arg0, window_3);  arg0 = window_3 = copy_ = None
        return sum_1
