#version 450
#define float4 vec4
#define float16 mat4
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { VECTOR given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };

float total(vec4 v) { return dot(v, vec4(1)); }
float total(mat4 m) { return total(m[0] + m[1] + m[2] + m[3]); }

void main() {
    uint i = gl_WorkGroupID.x * gl_WorkGroupSize.x * READS + gl_LocalInvocationID.x;
    VECTOR sum = VECTOR(0);
    for (uint k = 0; k < READS; k++)
        sum += given[i + k * gl_WorkGroupSize.x];
    results[gl_GlobalInvocationID.x] = total(sum);
}
