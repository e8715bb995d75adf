// REAL is half or double. The line that enables its extension is put in front.
kernel void precision(global const REAL *in, global REAL *out) {
    size_t i = get_global_id(0);
    REAL x = in[i];
    out[i] = fma(x, x, x) / x + fabs(x);
}
