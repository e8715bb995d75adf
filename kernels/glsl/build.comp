#version 450
layout(local_size_x = 64) in;
layout(binding = 0) writeonly buffer Results { uint results[]; };

// Each build gets a new number in place of this one, so that no cache can know it.
const uint SALT = 0x5A17C0DEu;

void main() {
    uint i = gl_GlobalInvocationID.x;
    results[i] = i * 2654435761u + SALT;
}
