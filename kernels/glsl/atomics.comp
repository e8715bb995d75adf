#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { uint given[]; };
layout(binding = 1) buffer Bins { uint bins[]; };

void main() {
    atomicAdd(bins[given[gl_GlobalInvocationID.x] % BINS], 1);
}
