#version 450
layout(local_size_x = GROUP) in;
layout(binding = 0) readonly buffer Given { uint given[]; };
layout(binding = 1) writeonly buffer Results { uint results[]; };
shared uint partial[GROUP];

void main() {
    uint lane = gl_LocalInvocationID.x;
    partial[lane] = given[gl_GlobalInvocationID.x];
    for (uint width = GROUP / 2; width > 0; width /= 2) {
        barrier();
        if (lane < width)
            partial[lane] += partial[lane + width];
    }
    if (lane == 0)
        results[gl_WorkGroupID.x] = partial[0];
}
