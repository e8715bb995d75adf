#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) buffer A { float a[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    a[i] = 2 - a[i];
}
