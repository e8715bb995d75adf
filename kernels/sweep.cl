// Reads far more than any cache holds, in READS strided streams, and writes little.
kernel void sweep(global const VECTOR *in, global VECTOR *out) {
    size_t i = get_global_id(0), stride = get_global_size(0);
    VECTOR sum = 0;
#pragma unroll
    for (int k = 0; k < READS; k++)
        sum += in[i + k * stride];
    out[i] = sum;
}
