


def forward(self, L_y_ : torch.Tensor, L_x_ : torch.Tensor):
    l_y_ = L_y_
    l_x_ = L_x_
    transpose = l_y_.transpose(0, 1)
    matmul = l_x_ @ transpose;  transpose = None
    sigmoid = torch.sigmoid(matmul);  matmul = None
    sum_1 = sigmoid.sum(dim = 1, keepdim = True);  sigmoid = None
    getitem = sum_1[slice(1, None, None)];  sum_1 = None
    view = getitem.view(-1);  getitem = None
    scores = view / 3;  view = None
    l_y_[(0, slice(1, None, None))] = 7;  setitem = l_y_;  setitem = None
    sub = 1 - l_x_
    pow_1 = sub ** 2;  sub = None
    mod = pow_1 % 0.75;  pow_1 = None
    truediv_1 = 2 / l_x_
    floordiv = truediv_1 // 0.5;  truediv_1 = None
    add = mod + floordiv;  mod = floordiv = None
    pos = +l_x_
    abs_1 = pos.abs();  pos = None
    max_1 = abs_1.max();  abs_1 = None
    mixed = add - max_1;  add = max_1 = None
    gt = l_x_ > 0
    invert = ~gt;  gt = None
    ge = l_x_ >= -1
    and_ = invert & ge;  invert = ge = None
    eq = l_x_ == 2
    ne = l_x_ != 3
    xor = eq ^ ne;  eq = ne = None
    mask = and_ | xor;  and_ = xor = None
    float_1 = mask.float()
    neg = -l_x_
    where = l_x_.where(mask, neg);  mask = neg = None
    numpy_t = torch.ops.aten.numpy_T(where);  where = None
    relu = torch.nn.functional.relu(l_x_)
    softmax = torch.nn.functional.softmax(relu, dim = -1);  relu = None
    getitem_1 = softmax[(None, Ellipsis, slice(None, None, 2))];  softmax = None
    cat = torch.cat([l_x_, l_y_], dim = 0)
    reshape = cat.reshape((4, -1));  cat = None
    permute = reshape.permute(1, 0);  reshape = None
    argmax = l_x_.argmax(1)
    getitem_2 = l_y_[(argmax, -1)];  l_y_ = argmax = None
    std = l_x_.std(1);  l_x_ = None
    mul = std * 4;  std = None
    return (scores, mixed, float_1, numpy_t, getitem_1, permute, getitem_2, mul)
    