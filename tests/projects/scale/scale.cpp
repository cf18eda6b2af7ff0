#include <torch/extension.h>

void scale_on_device(const torch::Tensor& from, torch::Tensor& to, double factor);

torch::Tensor scale(const torch::Tensor& input, double factor) {
    if (!input.is_cuda()) return input * factor;
    const auto from = input.contiguous();
    auto to = torch::empty_like(from);
    scale_on_device(from, to, factor);
    return to;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scale", &scale); }
