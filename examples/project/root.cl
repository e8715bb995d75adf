// Newton's method. More steps give the same answer, later.
#define STEPS 12

kernel void root(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    float value = x[i], guess = value;
    for (int step = 0; step < STEPS; step++)
        guess = 0.5f * (guess + value / guess);
    out[i] = guess;
}
