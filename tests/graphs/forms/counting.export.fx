class GraphModule(torch.nn.Module):
    def forward(self, c_lifted_tensor_0: "i64[]", args_0: "f32[3, 4]"):
        # File: form_models.py:20 in forward, code: return self.function(*args, *self.layers)
        lift_fresh_copy: "i64[]" = torch.ops.aten.lift_fresh_copy.default(c_lifted_tensor_0);  c_lifted_tensor_0 = None
        detach_: "i64[]" = torch.ops.aten.detach_.default(lift_fresh_copy);  lift_fresh_copy = None

        # File: <eval_with_key>.229:9 in forward, code: while_loop = torch.ops.higher_order.while_loop(cond_fn_0, body_fn_0, (l_args_2_0_, l_args_2_1_), ());  cond_fn_0 = body_fn_0 = l_args_2_0_ = l_args_2_1_ = None
        while_loop_cond_graph_0 = self.while_loop_cond_graph_0
        while_loop_body_graph_0 = self.while_loop_body_graph_0
        while_loop = torch.ops.higher_order.while_loop(while_loop_cond_graph_0, while_loop_body_graph_0, (detach_, args_0), ());  while_loop_cond_graph_0 = while_loop_body_graph_0 = detach_ = args_0 = None
        getitem: "i64[]" = while_loop[0]
        getitem_1: "f32[3, 4]" = while_loop[1];  while_loop = None
        return (getitem, getitem_1)

    class while_loop_cond_graph_0(torch.nn.Module):
        def forward(self, arg0_1: "i64[]", arg1_1: "f32[3, 4]"):
            # File: <eval_with_key>.230:5 in forward, code: abs_1 = child_1.abs();  child_1 = None
            abs_1: "f32[3, 4]" = torch.ops.aten.abs.default(arg1_1);  arg1_1 = None

            # File: <eval_with_key>.230:6 in forward, code: sum_1 = abs_1.sum();  abs_1 = None
            sum_1: "f32[]" = torch.ops.aten.sum.default(abs_1);  abs_1 = None

            # File: <eval_with_key>.230:7 in forward, code: lt = sum_1 < 50;  sum_1 = None
            lt: "b8[]" = torch.ops.aten.lt.Scalar(sum_1, 50);  sum_1 = None
            return lt

    class while_loop_body_graph_0(torch.nn.Module):
        def forward(self, arg0_1: "i64[]", arg1_1: "f32[3, 4]"):
            # File: <eval_with_key>.231:5 in forward, code: child = child_2 + 1;  child_2 = None
            add: "i64[]" = torch.ops.aten.add.Tensor(arg0_1, 1);  arg0_1 = None

            # File: <eval_with_key>.231:6 in forward, code: child_4 = child_3 * 2;  child_3 = None
            mul: "f32[3, 4]" = torch.ops.aten.mul.Tensor(arg1_1, 2);  arg1_1 = None
            return (add, mul)
