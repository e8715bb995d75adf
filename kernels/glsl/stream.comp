#version 450
#define size_t uint
layout(local_size_x_id = 0) in;
layout(binding = 0) buffer A { float a[]; };

void main() {
    INDEX i = INDEX(gl_GlobalInvocationID.x);
    a[i] = a[i] * 0.5 + 1;
}
