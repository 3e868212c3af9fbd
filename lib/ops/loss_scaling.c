// The operators of torch.amp.GradScaler.
#include "lib/ops/define.h"

#define IsFinite(x) Call("aten.isfinite", x)

// The element of a one-element tensor, as a 0-d view.
static Value element_of(Trace *t, Value x, sj_dtype dtype, const char *noun) {
    REQUIRE(is_tensor(x) && dtype_of(x) == dtype, SJ_ERROR_DTYPE, "%s must be a tensor of %s, not %s", noun,
            sj_dtype_name(dtype), Describe(x));
    REQUIRE(sym_equal(numel_of(x), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE,
            "%s must have one element, but is %s", noun, Describe(x));
    return View(x, (Dims){0});
}

// It checks the gradients before it unscales them, and never clears `found_inf`.
COMPOSITE(check_and_unscale,
          "aten::_amp_foreach_non_finite_check_and_unscale_(Tensor(a!)[] self, Tensor(b!) found_inf, Tensor "
          "inv_scale) -> ()",
          .examples =
              "[const x[n,7], const x[]], f32[]{0}, f32[]{0.3}; [const x[3]{1,inf}, const x[2]], f32[1]{0}, "
              "f32[1]{0.5}; "
              "[const x[0], const x[2,3]{1,2,nan}@10], f32[]{0}, f32[]{1}; [const x[2]], f32[]{1}, f32[]{2}; "
              "[f32[2]{3e38}], f32[]{0}, f32[]{4}; ! [const x[2]], f32[2], f32[]") {
    Value found = element_of(t, args[1], SJ_F32, "found_inf"),
          factor = element_of(t, args[2], SJ_F32, "inv_scale");
    Value all_finite = value_bool(true);
    FOR_EACH (grad, args[0]) {
        require_real(t, *grad);
        all_finite = And(all_finite, Call("aten.all", IsFinite(*grad)));
        Assign(*grad, Mul(*grad, factor));
    }
    Assign(found, Where(all_finite, found, 1));
    return NONE;
}

// The scale shrinks after an overflow. After `growth_interval` steps in a row without one it grows, if it
// can.
COMPOSITE(update_scale,
          "aten::_amp_update_scale_(Tensor(a!) self, Tensor(b!) growth_tracker, Tensor found_inf, float "
          "scale_growth_factor, "
          "float scale_backoff_factor, int growth_interval) -> Tensor(a!)",
          .examples =
              "f32[]{1024}, i32[]{1}, f32[]{0}, 2., 0.5, 3; f32[1]{1024}, i32[1]{2}, f32[1]{0}, 1.7, 0.5, 3; "
              "f32[]{1024}, i32[]{2}, f32[]{2}, 2., 0.3, 3; f32[]{3e38}, i32[]{2}, f32[]{0}, 2., 0.5, 3; "
              "! f32[], i64[], f32[], 2., 0.5, 3") {
    Value scale = element_of(t, args[0], SJ_F32, "the scale"),
          tracker = element_of(t, args[1], SJ_I32, "growth_tracker");
    Value overflowed = Ne(element_of(t, args[2], SJ_F32, "found_inf"), 0);
    Value grown = Cast(Mul(Cast(scale, SJ_F64), args[3]), SJ_F32),
          shrunk = Cast(Mul(Cast(scale, SJ_F64), args[4]), SJ_F32);
    Value successes = Add(tracker, 1), is_due = Eq(successes, args[5]);
    Assign(scale, Where(overflowed, shrunk, Where(And(is_due, IsFinite(grown)), grown, scale)));
    Assign(tracker, Where(Or(overflowed, is_due), 0, successes));
    return args[0];
}
