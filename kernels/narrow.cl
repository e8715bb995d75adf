// Computes in half precision, in bf16 and on packed bytes. `in` has a row of words for each.
#define OUT(row) out[row * n + i]
#define BF16(x) ((as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16)

kernel void narrow(global const uint *in, global uint *out) {
    size_t i = get_global_id(0), n = get_global_size(0);
    global const half *halves = (global const half *)in;
    float a = vload_half(2 * i, halves), b = vload_half(2 * i + 1, halves);
    vstore_half(a * b + a, 2 * i, (global half *)out);
    vstore_half(a * b + b, 2 * i + 1, (global half *)out);
    OUT(1) = as_uint(a - 2 * b);

    a = as_float(in[n + i] << 16), b = as_float(in[n + i] & 0xffff0000);
    OUT(2) = BF16(a * b + a) | BF16(a * b + b) << 16;
    OUT(3) = BF16(a * b) | BF16(a - 2 * b) << 16;

    uint word = in[2 * n + i];
    char4 s = as_char4(word);
    OUT(4) = s.x, OUT(5) = s.y, OUT(6) = s.z, OUT(7) = s.w;
    OUT(8) = (word & 255) + 3 * (word >> 8 & 255) + 5 * (word >> 16 & 255) + 7 * (word >> 24);
    OUT(9) = s.x * s.y + s.y * s.z + s.z * s.w + s.w * s.x;
    OUT(10) = (word >> 8 | word << 24) >> 4 & 0x0f0f0f0f;
}
