#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

template <typename T>
__global__ void scale_kernel(const T* from, T* to, T factor, int64_t count) {
    const int64_t i = blockIdx.x * static_cast<int64_t>(blockDim.x) + threadIdx.x;
    if (i < count) to[i] = from[i] * factor;
}

void scale_on_device(const torch::Tensor& from, torch::Tensor& to, double factor) {
    const int64_t count = from.numel();
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(from.scalar_type(), "scale", [&] {
        scale_kernel<scalar_t><<<(count + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
            from.data_ptr<scalar_t>(), to.data_ptr<scalar_t>(), static_cast<scalar_t>(factor), count);
    });
}
