class wrapped(torch.nn.Module):
    def forward(self, flat):
        flat_1: f32[3, 2], flat_2: f32[3, 2], flat_3: f32[3, 2], flat_4: f32[3, 2], flat_5: f32[3, 2], flat_6: f32[3, 2], flat_7: f32[3, 2], flat_8: f32[3, 2], flat_9: f32[3, 2], flat_10: f32[3, 2], flat_11: f32[3, 2], flat_12: f32[3, 2], flat_13: f32[3, 2], flat_14: f32[3, 2], flat_15: f32[3, 2], flat_16: f32[3, 2], flat_17: f32[3, 2], flat_18: f32[3, 2], flat_19: f32[3, 2], flat_20: f32[3, 2], flat_21: f32[3, 2], flat_22: f32[3, 2], flat_23: f32[3, 2], flat_24: f32[3, 2], flat_25: f32[3, 2], flat_26: f32[3, 2], flat_27: f32[3, 2], flat_28: f32[3, 2], flat_29: f32[3, 2], flat_30: f32[3, 2], flat_31: f32[3, 2], flat_32: f32[3, 2], flat_33: f32[3, 2], flat_34: f32[3, 2], flat_35: f32[3, 2], flat_36: f32[3, 2], flat_37: f32[3, 2], flat_38: f32[3, 2], flat_39: f32[3, 2], flat_40: f32[3, 2], flat_41: f32[3, 2], flat_42: f32[3, 2], flat_43: f32[3, 2], flat_44: f32[3, 2], flat_45: f32[3, 2], flat_46: f32[3, 2], flat_47: f32[3, 2], flat_48: f32[3, 2], flat_49: f32[3, 2], flat_50: f32[3, 2], flat_51: i64[], flat_52: i64[], flat_53: i64[], flat_54: i64[], flat_55: i64[], flat_56: i64[], flat_57: i64[], flat_58: i64[], flat_59: i64[], flat_60: i64[], = fx_pytree.tree_flatten_spec([flat], self._in_spec)
        # No stacktrace found for following nodes
        _fused_adam = torch.ops.aten._fused_adam.default([flat_1, flat_2, flat_3, flat_4, flat_5, flat_6, flat_7, flat_8, flat_9, flat_10], [flat_11, flat_12, flat_13, flat_14, flat_15, flat_16, flat_17, flat_18, flat_19, flat_20], [flat_21, flat_22, flat_23, flat_24, flat_25, flat_26, flat_27, flat_28, flat_29, flat_30], [flat_31, flat_32, flat_33, flat_34, flat_35, flat_36, flat_37, flat_38, flat_39, flat_40], [flat_41, flat_42, flat_43, flat_44, flat_45, flat_46, flat_47, flat_48, flat_49, flat_50], [flat_51, flat_52, flat_53, flat_54, flat_55, flat_56, flat_57, flat_58, flat_59, flat_60], lr = 0.05, beta1 = 0.8, beta2 = 0.99, weight_decay = 0.02, eps = 1e-06, amsgrad = False, maximize = False);  flat_1 = flat_2 = flat_3 = flat_4 = flat_5 = flat_6 = flat_7 = flat_8 = flat_9 = flat_10 = flat_11 = flat_12 = flat_13 = flat_14 = flat_15 = flat_16 = flat_17 = flat_18 = flat_19 = flat_20 = flat_21 = flat_22 = flat_23 = flat_24 = flat_25 = flat_26 = flat_27 = flat_28 = flat_29 = flat_30 = flat_31 = flat_32 = flat_33 = flat_34 = flat_35 = flat_36 = flat_37 = flat_38 = flat_39 = flat_40 = flat_41 = flat_42 = flat_43 = flat_44 = flat_45 = flat_46 = flat_47 = flat_48 = flat_49 = flat_50 = flat_51 = flat_52 = flat_53 = flat_54 = flat_55 = flat_56 = flat_57 = flat_58 = flat_59 = flat_60 = None
        getitem = _fused_adam[0]
        getitem_1: f32[3, 2] = getitem[0]
        getitem_2: f32[3, 2] = getitem[1]
        getitem_3: f32[3, 2] = getitem[2]
        getitem_4: f32[3, 2] = getitem[3]
        getitem_5: f32[3, 2] = getitem[4]
        getitem_6: f32[3, 2] = getitem[5]
        getitem_7: f32[3, 2] = getitem[6]
        getitem_8: f32[3, 2] = getitem[7]
        getitem_9: f32[3, 2] = getitem[8]
        getitem_10: f32[3, 2] = getitem[9];  getitem = None
        getitem_11 = _fused_adam[1]
        getitem_12: f32[3, 2] = getitem_11[0]
        getitem_13: f32[3, 2] = getitem_11[1]
        getitem_14: f32[3, 2] = getitem_11[2]
        getitem_15: f32[3, 2] = getitem_11[3]
        getitem_16: f32[3, 2] = getitem_11[4]
        getitem_17: f32[3, 2] = getitem_11[5]
        getitem_18: f32[3, 2] = getitem_11[6]
        getitem_19: f32[3, 2] = getitem_11[7]
        getitem_20: f32[3, 2] = getitem_11[8]
        getitem_21: f32[3, 2] = getitem_11[9];  getitem_11 = None
        getitem_22 = _fused_adam[2]
        getitem_23: f32[3, 2] = getitem_22[0]
        getitem_24: f32[3, 2] = getitem_22[1]
        getitem_25: f32[3, 2] = getitem_22[2]
        getitem_26: f32[3, 2] = getitem_22[3]
        getitem_27: f32[3, 2] = getitem_22[4]
        getitem_28: f32[3, 2] = getitem_22[5]
        getitem_29: f32[3, 2] = getitem_22[6]
        getitem_30: f32[3, 2] = getitem_22[7]
        getitem_31: f32[3, 2] = getitem_22[8]
        getitem_32: f32[3, 2] = getitem_22[9];  getitem_22 = None
        getitem_33 = _fused_adam[3]
        getitem_34: f32[3, 2] = getitem_33[0]
        getitem_35: f32[3, 2] = getitem_33[1]
        getitem_36: f32[3, 2] = getitem_33[2]
        getitem_37: f32[3, 2] = getitem_33[3]
        getitem_38: f32[3, 2] = getitem_33[4]
        getitem_39: f32[3, 2] = getitem_33[5]
        getitem_40: f32[3, 2] = getitem_33[6]
        getitem_41: f32[3, 2] = getitem_33[7]
        getitem_42: f32[3, 2] = getitem_33[8]
        getitem_43: f32[3, 2] = getitem_33[9];  getitem_33 = None
        getitem_44 = _fused_adam[4];  _fused_adam = None
        getitem_45: f32[3, 2] = getitem_44[0]
        getitem_46: f32[3, 2] = getitem_44[1]
        getitem_47: f32[3, 2] = getitem_44[2]
        getitem_48: f32[3, 2] = getitem_44[3]
        getitem_49: f32[3, 2] = getitem_44[4]
        getitem_50: f32[3, 2] = getitem_44[5]
        getitem_51: f32[3, 2] = getitem_44[6]
        getitem_52: f32[3, 2] = getitem_44[7]
        getitem_53: f32[3, 2] = getitem_44[8]
        getitem_54: f32[3, 2] = getitem_44[9];  getitem_44 = None
        return pytree.tree_unflatten([getitem_1, getitem_2, getitem_3, getitem_4, getitem_5, getitem_6, getitem_7, getitem_8, getitem_9, getitem_10, getitem_12, getitem_13, getitem_14, getitem_15, getitem_16, getitem_17, getitem_18, getitem_19, getitem_20, getitem_21, getitem_23, getitem_24, getitem_25, getitem_26, getitem_27, getitem_28, getitem_29, getitem_30, getitem_31, getitem_32, getitem_34, getitem_35, getitem_36, getitem_37, getitem_38, getitem_39, getitem_40, getitem_41, getitem_42, getitem_43, getitem_45, getitem_46, getitem_47, getitem_48, getitem_49, getitem_50, getitem_51, getitem_52, getitem_53, getitem_54], self._out_spec)
