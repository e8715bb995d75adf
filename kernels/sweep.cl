// Reads far more than any cache holds, and writes little. Each group has a stretch of its own.
#if WIDTH == 16 // Without this hint, Intel's CPU runtime reads at half the speed on Zen 4.
__attribute__((vec_type_hint(VECTOR)))
#endif
kernel void sweep(global const VECTOR *in, global float *out) {
    size_t i = get_group_id(0) * get_local_size(0) * READS + get_local_id(0);
    VECTOR v = 0;
#pragma unroll
    for (int k = 0; k < READS; k++) {
        v += in[i];
        i += get_local_size(0);
    }
#if WIDTH == 16 // Intel's CPU runtime is a third slower if the lanes are added by halves.
    out[get_global_id(0)] = v.s0 + v.s1 + v.s2 + v.s3 + v.s4 + v.s5 + v.s6 + v.s7
                          + v.s8 + v.s9 + v.sa + v.sb + v.sc + v.sd + v.se + v.sf;
#else
    out[get_global_id(0)] = v.x + v.y + v.z + v.w;
#endif
}
