// What the kernels here use of OpenCL C, for NVRTC. The backend rewrites the qualifiers
// kernel, global and local itself, since CUDA's own macros expand to those words.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define ALONG(value, axis) ((size_t)((axis) == 0 ? value.x : (axis) == 1 ? value.y : value.z))
#define get_local_id(axis) ALONG(threadIdx, axis)
#define get_local_size(axis) ALONG(blockDim, axis)
#define get_group_id(axis) ALONG(blockIdx, axis)
#define get_num_groups(axis) ALONG(gridDim, axis)
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (get_num_groups(axis) * get_local_size(axis))
#define barrier(fence) __syncthreads()
#define atomic_inc(counter) atomicAdd(counter, 1)
#define atomic_add atomicAdd
#define restrict __restrict__
#define mad fmaf
#define clamp(x, low, high) fminf(fmaxf(x, low), high)
#define mix(a, b, share) ((a) + ((b) - (a)) * (share))
#define FAST(name, function)                                     \
    template <class... Floats> float native_##name(Floats... x) { return function(x...); } \
    template <class... Floats> float half_##name(Floats... x) { return function(x...); }
FAST(exp, __expf) FAST(exp2, exp2f) FAST(exp10, __exp10f) FAST(powr, __powf)
FAST(log, __logf) FAST(log2, __log2f) FAST(log10, __log10f) FAST(sqrt, sqrtf) FAST(rsqrt, rsqrtf)
FAST(recip, __frcp_rn) FAST(divide, __fdividef) FAST(sin, __sinf) FAST(cos, __cosf) FAST(tan, __tanf)
#undef FAST

// CUDA's float4 has no arithmetic.
struct alignas(16) opencl_float4 {
    float x, y, z, w;
    opencl_float4() = default;
    opencl_float4(float all) : x(all), y(all), z(all), w(all) {}
};
#define float4 opencl_float4
#define EACH_LANE(op)                                                      \
    inline float4 &operator op##=(float4 &a, float4 b) {                   \
        a.x op##= b.x, a.y op##= b.y, a.z op##= b.z, a.w op##= b.w;        \
        return a;                                                          \
    }                                                                      \
    inline float4 operator op(float4 a, float4 b) { return a op##= b; }
EACH_LANE(+) EACH_LANE(-) EACH_LANE(*) EACH_LANE(/)
#line 1
