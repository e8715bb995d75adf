#version 450
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(binding = 0) readonly buffer Given { float given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };

void main() {
    uint x = gl_GlobalInvocationID.x, y = gl_GlobalInvocationID.y;
    uint width = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    uint pitch = width + 2, at = (y + 1) * pitch + x + 1;
    float around = given[at - 1] + given[at + 1] + given[at - pitch] + given[at + pitch];
    results[y * width + x] = 0.5 * given[at] + 0.125 * around;
}
