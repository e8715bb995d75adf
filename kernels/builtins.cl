// Calls the common built-in functions. Each PUT fills one row of the output.
#define PUT(call) out[row++ * get_global_size(0) + i] = call;
kernel void builtins(global const float *in, global float *out) {
    size_t i = get_global_id(0), row = 0;
    float x = in[i], y = x + 1, h = x / 2;
    PUT(exp(x)) PUT(exp2(x)) PUT(exp10(x)) PUT(expm1(x)) PUT(log(y)) PUT(log2(y)) PUT(log10(y))
    PUT(log1p(x)) PUT(pow(x, y)) PUT(sqrt(x)) PUT(rsqrt(x)) PUT(cbrt(x)) PUT(hypot(x, y))
    PUT(sin(h)) PUT(cos(h)) PUT(tan(h)) PUT(asin(h)) PUT(acos(h)) PUT(atan(x)) PUT(atan2(x, y))
    PUT(sinh(x)) PUT(cosh(x)) PUT(tanh(x)) PUT(fabs(-x)) PUT(floor(y)) PUT(ceil(x)) PUT(fmin(x, h))
    PUT(fmax(x, h)) PUT(fma(x, y, h)) PUT(mad(x, y, h)) PUT(clamp(x, 0.75f, 1.25f))
    PUT(mix(x, y, h))
    PUT(native_exp(x)) PUT(native_exp2(x)) PUT(native_exp10(x)) PUT(native_log(y))
    PUT(native_log2(y)) PUT(native_log10(y)) PUT(native_powr(x, y)) PUT(native_sqrt(x))
    PUT(native_rsqrt(x)) PUT(native_recip(x)) PUT(native_divide(x, y)) PUT(native_sin(h))
    PUT(native_cos(h)) PUT(native_tan(h))
    PUT(half_exp(x)) PUT(half_exp2(x)) PUT(half_exp10(x)) PUT(half_log(y)) PUT(half_log2(y))
    PUT(half_log10(y)) PUT(half_powr(x, y)) PUT(half_sqrt(x)) PUT(half_rsqrt(x)) PUT(half_recip(x))
    PUT(half_divide(x, y)) PUT(half_sin(h)) PUT(half_cos(h)) PUT(half_tan(h))
}
