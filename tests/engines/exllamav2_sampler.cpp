// Binds the sampler in the installed ExLlamaV2 wheel, which is plain C++, without its CUDA kernels.
#include "ext_sampling.cpp"

#include "cpp/generator.cpp"
#include "cpp/profiling.cpp"
#include "cpp/sampling.cpp"
#include "cpp/sampling_avx2.cpp"

#define BIND(name) module.def(#name, &name)

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  BIND(apply_rep_penalty);
  BIND(fast_fadd_cpu);
  BIND(fast_fill_cpu_ones_bool);
  BIND(logit_filter_exclusive);
  BIND(partial_strings_match);
  BIND(sample_basic);
}
