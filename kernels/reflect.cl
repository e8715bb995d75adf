// Two launches restore the data, so they stay varied, and memory that compresses gains nothing.
kernel void reflect(global float *a) {
    size_t i = get_global_id(0);
    a[i] = 2 - a[i];
}
