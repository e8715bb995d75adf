#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { float given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };

// The rows are those of builtins.cl. What GLSL lacks is made of what it has.
#define PUT(call) results[row++ * gl_NumWorkGroups.x * gl_WorkGroupSize.x + i] = call;

void main() {
    uint i = gl_GlobalInvocationID.x, row = 0;
    float x = given[i], y = x + 1, h = x / 2;
    PUT(exp(x)) PUT(exp2(x)) PUT(pow(10, x)) PUT(exp(x) - 1) PUT(log(y)) PUT(log2(y))
    PUT(log(y) / log(10)) PUT(log(1 + x)) PUT(pow(x, y)) PUT(sqrt(x)) PUT(inversesqrt(x))
    PUT(pow(x, 1.0 / 3)) PUT(length(vec2(x, y)))
    PUT(sin(h)) PUT(cos(h)) PUT(tan(h)) PUT(asin(h)) PUT(acos(h)) PUT(atan(x)) PUT(atan(x, y))
    PUT(sinh(x)) PUT(cosh(x)) PUT(tanh(x)) PUT(abs(-x)) PUT(floor(y)) PUT(ceil(x)) PUT(min(x, h))
    PUT(max(x, h)) PUT(fma(x, y, h)) PUT(x * y + h) PUT(clamp(x, 0.75, 1.25)) PUT(mix(x, y, h))
    for (int native_then_half = 0; native_then_half < 2; native_then_half++) {
        PUT(exp(x)) PUT(exp2(x)) PUT(pow(10, x)) PUT(log(y)) PUT(log2(y)) PUT(log(y) / log(10))
        PUT(pow(x, y)) PUT(sqrt(x)) PUT(inversesqrt(x)) PUT(1 / x) PUT(x / y)
        PUT(sin(h)) PUT(cos(h)) PUT(tan(h))
    }
}
