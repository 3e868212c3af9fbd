class nested(torch.nn.Module):
    def forward(
        self,
        batch,
        weights,
    ):
        batch_1: "f32[2]"
        weights_1: "f32[2]"
        weights_2: "f32[3]"
        batch_1, weights_1, weights_2, = fx_pytree.tree_flatten_spec([batch, weights], self._in_spec)
        # No stacktrace found for following nodes
        _tensor_constant0: "f32[2]" = self._tensor_constant0
        lift_fresh_copy: "f32[2]" = torch.ops.aten.lift_fresh_copy.default(_tensor_constant0);  _tensor_constant0 = None
        mul: "f32[2]" = torch.ops.aten.mul.Tensor(weights_1, lift_fresh_copy);  weights_1 = lift_fresh_copy = None
        add: "f32[2]" = torch.ops.aten.add.Tensor(batch_1, mul);  batch_1 = mul = None
        _to_copy: "f64[3]" = torch.ops.aten._to_copy.default(weights_2, dtype = torch.float64);  weights_2 = None
        return pytree.tree_unflatten([add, _to_copy], self._out_spec)
