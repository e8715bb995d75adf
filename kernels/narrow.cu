// The rows are those of narrow.cl, by the instructions that cuda_fp16.h and cuda_bf16.h come to.
// A card that lacks one computes that row with floats or integers.
#define OUT(row) out[row * n + i]
#define WORDS(instruction, result, x, y, z) \
    asm(instruction " %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z))

__device__ float from_half(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

__device__ unsigned to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

__device__ unsigned to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    unsigned x = __float_as_uint(low), y = __float_as_uint(high);
    return (x + 0x7fff + (x >> 16 & 1)) >> 16 | (y + 0x7fff + (y >> 16 & 1)) & 0xffff0000;
#endif
}

extern "C" __global__ void narrow(const unsigned *in, unsigned *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
    unsigned pair = in[i];
    float a = from_half(pair), b = from_half(pair >> 16);
#if __CUDA_ARCH__ >= 530
    WORDS("fma.rn.f16x2", OUT(0), pair, __byte_perm(pair, 0, 0x1032), pair);
#else
    OUT(0) = to_half(a * b + a) | to_half(a * b + b) << 16;
#endif
    OUT(1) = __float_as_uint(from_half(to_half(a - 2 * b)));

    pair = in[n + i], a = __uint_as_float(pair << 16), b = __uint_as_float(pair & 0xffff0000);
#if __CUDA_ARCH__ >= 800
    WORDS("fma.rn.bf16x2", OUT(2), pair, __byte_perm(pair, 0, 0x1032), pair);
#else
    OUT(2) = to_bf16_pair(a * b + a, a * b + b);
#endif
    OUT(3) = to_bf16_pair(a * b, a - 2 * b);

    unsigned word = in[2 * n + i], turned = __byte_perm(word, 0, 0x0321);
    int s[4];
    for (int lane = 0; lane < 4; lane++) OUT((4 + lane)) = s[lane] = (signed char)(word >> 8 * lane);
    OUT(8) = (word & 255) + 3 * (word >> 8 & 255) + 5 * (word >> 16 & 255) + 7 * (word >> 24);
#if __CUDA_ARCH__ >= 610
    WORDS("dp4a.s32.s32", OUT(9), word, turned, 0);
#else
    OUT(9) = s[0] * s[1] + s[1] * s[2] + s[2] * s[3] + s[3] * s[0];
#endif
    OUT(10) = turned >> 4 & 0x0f0f0f0f;
}
