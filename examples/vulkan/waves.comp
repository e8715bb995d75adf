#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Values { float values[]; };

void main() {
    float x = values[gl_GlobalInvocationID.x];
    for (int k = 0; k < 8; k++)
        x = sin(x) + 1;
    values[gl_GlobalInvocationID.x] = x;
}
