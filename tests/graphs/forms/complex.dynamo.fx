class GraphModule(torch.nn.Module):
    def forward(self, L_z_: "c64[3, 4]", L_self_parameters_weight_: "c64[3, 3]"):
        l_z_ = L_z_
        l_self_parameters_weight_ = L_self_parameters_weight_

        # File: form_models.py:98 in forward, code: waves = torch.fft.rfft(z.real * 2) @ self.weight.mH
        getattr_1: "f32[3, 4]" = l_z_.real
        mul: "f32[3, 4]" = getattr_1 * 2;  getattr_1 = None
        fft_rfft: "c64[3, 3]" = torch._C._fft.fft_rfft(mul);  mul = None
        m_h: "c64[3, 3]" = torch.ops.aten.mH(l_self_parameters_weight_);  l_self_parameters_weight_ = None
        waves: "c64[3, 3]" = fft_rfft @ m_h;  fft_rfft = m_h = None

        # File: form_models.py:99 in forward, code: waves[0].imag.mul_(0.5)
        getitem: "c64[3]" = waves[0]
        getattr_2: "f32[3]" = getitem.imag;  getitem = None
        mul_: "f32[3]" = getattr_2.mul_(0.5);  getattr_2 = mul_ = None

        # File: form_models.py:100 in forward, code: turned = (waves * (1 - 2j) + 0.5j).conj() / torch.polar(waves.abs() + 1, waves.angle())
        mul_1: "c64[3, 3]" = waves * (1-2j)
        add: "c64[3, 3]" = mul_1 + complex(0.0, 0.5);  mul_1 = None
        conj: "c64[3, 3]" = add.conj();  add = None
        abs_1: "f32[3, 3]" = waves.abs()
        add_1: "f32[3, 3]" = abs_1 + 1;  abs_1 = None
        angle: "f32[3, 3]" = waves.angle();  waves = None
        polar: "c64[3, 3]" = torch.polar(add_1, angle);  add_1 = angle = None
        turned: "c64[3, 3]" = conj / polar;  conj = polar = None

        # File: form_models.py:101 in forward, code: window = torch.hann_window(4)
        window: "f32[4]" = torch.hann_window(4)

        # File: form_models.py:102 in forward, code: bins = torch.stft(z.imag.flatten(), 4, 2, window=window, return_complex=True)
        getattr_3: "f32[3, 4]" = l_z_.imag;  l_z_ = None
        flatten: "f32[12]" = getattr_3.flatten();  getattr_3 = None
        bins: "c64[3, 7]" = torch.functional.stft(flatten, 4, 2, window = window, return_complex = True);  flatten = window = None

        # File: form_models.py:103 in forward, code: return torch.fft.irfft(turned.exp()) + turned.conj().imag.sum(), torch.fft.fftshift(bins * -1j), turned.conj()
        exp: "c64[3, 3]" = turned.exp()
        fft_irfft: "f32[3, 4]" = torch._C._fft.fft_irfft(exp);  exp = None
        conj_1: "c64[3, 3]" = turned.conj()
        getattr_4: "f32[3, 3]" = conj_1.imag;  conj_1 = None
        sum_1: "f32[]" = getattr_4.sum();  getattr_4 = None
        add_2: "f32[3, 4]" = fft_irfft + sum_1;  fft_irfft = sum_1 = None
        mul_2: "c64[3, 7]" = bins * complex(-0.0, -1.0);  bins = None
        fft_fftshift: "c64[3, 7]" = torch._C._fft.fft_fftshift(mul_2);  mul_2 = None
        conj_2: "c64[3, 3]" = turned.conj();  turned = None
        return (add_2, fft_fftshift, conj_2)
