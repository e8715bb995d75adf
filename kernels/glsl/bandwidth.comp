#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { vec4 given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };

void main() {
    uint i = gl_GlobalInvocationID.x, stride = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    vec4 sum = vec4(0);
    for (uint k = 0; k < READS; k++)
        sum += given[i + k * stride];
    results[i] = dot(sum, vec4(1));
}
