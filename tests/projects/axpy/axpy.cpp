#include <ATen/core/Tensor.h>
#include <torch/csrc/utils/pybind.h>

void axpy_on_device(float a, const float* x, float* y, long count);

void axpy(float a, const at::Tensor& x, at::Tensor& y) {
    const float* from = x.data_ptr<float>();
    float* to = y.data_ptr<float>();
    const long count = x.numel();
#ifdef WITH_CUDA
    if (x.is_cuda()) return axpy_on_device(a, from, to, count);
#endif
    for (long i = 0; i < count; ++i) to[i] += a * from[i];
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("axpy", &axpy); }
