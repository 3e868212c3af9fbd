def forward(self, x: "f32[2]"):
    return x + x
