__global__ void axpy_kernel(float a, const float* x, float* y, long count) {
    const long i = blockIdx.x * static_cast<long>(blockDim.x) + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}

void axpy_on_device(float a, const float* x, float* y, long count) {
    axpy_kernel<<<(count + 255) / 256, 256>>>(a, x, y, count);
}
