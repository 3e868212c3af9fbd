class GraphModule(torch.nn.Module):
    def forward(self, L_self_modules_layers_modules_0_parameters_weight_: "f32[4, 4]", L_self_modules_layers_modules_0_parameters_bias_: "f32[4]", L_args_0_: "f32[3, 4]"):
        l_self_modules_layers_modules_0_parameters_weight_ = L_self_modules_layers_modules_0_parameters_weight_
        l_self_modules_layers_modules_0_parameters_bias_ = L_self_modules_layers_modules_0_parameters_bias_
        l_args_0_ = L_args_0_

        # File: form_models.py:67 in losses, code: y, classes = layer(x), x.argmax(1)
        y: "f32[3, 4]" = torch._C._nn.linear(l_args_0_, l_self_modules_layers_modules_0_parameters_weight_, l_self_modules_layers_modules_0_parameters_bias_);  l_self_modules_layers_modules_0_parameters_weight_ = l_self_modules_layers_modules_0_parameters_bias_ = None
        classes: "i64[3]" = l_args_0_.argmax(1)

        # File: form_models.py:69 in losses, code: F.l1_loss(y, x) + F.huber_loss(y, x) + F.binary_cross_entropy_with_logits(y, x.sigmoid()),
        l1_loss: "f32[]" = torch.nn.functional.l1_loss(y, l_args_0_)
        huber_loss: "f32[]" = torch.nn.functional.huber_loss(y, l_args_0_)
        add: "f32[]" = l1_loss + huber_loss;  l1_loss = huber_loss = None
        sigmoid: "f32[3, 4]" = l_args_0_.sigmoid()
        binary_cross_entropy_with_logits: "f32[]" = torch.nn.functional.binary_cross_entropy_with_logits(y, sigmoid);  sigmoid = None
        add_1: "f32[]" = add + binary_cross_entropy_with_logits;  add = binary_cross_entropy_with_logits = None

        # File: form_models.py:70 in losses, code: F.kl_div(y.log_softmax(1), x.softmax(1), reduction="batchmean") + F.cross_entropy(y, classes),
        log_softmax: "f32[3, 4]" = y.log_softmax(1)
        softmax: "f32[3, 4]" = l_args_0_.softmax(1)
        kl_div: "f32[]" = torch.nn.functional.kl_div(log_softmax, softmax, reduction = 'batchmean');  log_softmax = softmax = None
        cross_entropy: "f32[]" = torch.nn.functional.cross_entropy(y, classes)
        add_2: "f32[]" = kl_div + cross_entropy;  kl_div = cross_entropy = None

        # File: form_models.py:71 in losses, code: F.cosine_similarity(F.normalize(y), x).norm() + F.multi_margin_loss(y, classes),
        normalize: "f32[3, 4]" = torch.nn.functional.normalize(y)
        cosine_similarity: "f32[3]" = torch.cosine_similarity(normalize, l_args_0_);  normalize = l_args_0_ = None
        norm: "f32[]" = cosine_similarity.norm();  cosine_similarity = None
        multi_margin_loss: "f32[]" = torch.nn.functional.multi_margin_loss(y, classes);  y = classes = None
        add_3: "f32[]" = norm + multi_margin_loss;  norm = multi_margin_loss = None
        return (add_1, add_2, add_3)
