#version 450
#define float4 vec4
#define float16 mat4 // A scalar is multiplied with, or added to, each of its elements.
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { VECTOR given[]; };
layout(binding = 1) writeonly buffer Results { VECTOR results[]; };
layout(push_constant) uniform Scalars { float a, b; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    VECTOR x0 = given[i], x1 = x0 + 1, x2 = x0 + 2, x3 = x0 + 3;
    VECTOR x4 = x0 + 4, x5 = x0 + 5, x6 = x0 + 6, x7 = x0 + 7;
    for (int k = 0; k < STEPS; k++) {
        x0 = x0 * a + b; x1 = x1 * a + b; x2 = x2 * a + b; x3 = x3 * a + b;
        x4 = x4 * a + b; x5 = x5 * a + b; x6 = x6 * a + b; x7 = x7 * a + b;
    }
    results[i] = x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7;
}
