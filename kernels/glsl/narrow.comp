#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Given { uint given[]; };
layout(binding = 1) writeonly buffer Results { uint results[]; };

// The rows are those of narrow.cl.
#define OUT(row) results[row * n + i]

uint bf16(float x) {
    uint bits = floatBitsToUint(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void main() {
    uint i = gl_GlobalInvocationID.x, n = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    vec2 halves = unpackHalf2x16(given[i]);
    OUT(0) = packHalf2x16(halves * halves.yx + halves);
    OUT(1) = floatBitsToUint(halves.x - 2 * halves.y);

    float a = uintBitsToFloat(given[n + i] << 16), b = uintBitsToFloat(given[n + i] & 0xffff0000u);
    OUT(2) = bf16(a * b + a) | bf16(a * b + b) << 16;
    OUT(3) = bf16(a * b) | bf16(a - 2 * b) << 16;

    uint word = given[2 * n + i];
    ivec4 s;
    for (int lane = 0; lane < 4; lane++) {
        s[lane] = bitfieldExtract(int(word), 8 * lane, 8);
        OUT((4 + lane)) = s[lane];
    }
    OUT(8) = (word & 255) + 3 * (word >> 8 & 255) + 5 * (word >> 16 & 255) + 7 * (word >> 24);
    OUT(9) = s.x * s.y + s.y * s.z + s.z * s.w + s.w * s.x;
    OUT(10) = (word >> 8 | word << 24) >> 4 & 0x0f0f0f0fu;
}
