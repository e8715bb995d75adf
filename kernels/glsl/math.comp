#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { float given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    float x = given[i];
    results[i] = sin(x) * exp(-x) + log(x + 1) + sqrt(x);
}
