#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { uint given[]; };
layout(binding = 1) writeonly buffer Results { uint results[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    uint table[ENTRIES], state = given[i];
    for (uint k = 0; k < ENTRIES; k++)
        table[k] = state = state * 1664525u + 1013904223u;
    for (uint k = 0; k < ENTRIES; k++)
        state += table[(state >> 16) % ENTRIES];
    results[i] = state;
}
