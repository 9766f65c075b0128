// The parts of the extension module that have files of their own.
#pragma once

#include "framework.hpp"

namespace tilemul::python {

void define_config(nb::module_& module);        // For _config.py.
void define_conversions(nb::module_& module);   // For _convert.py and _operands.py.
void define_cost_model(nb::module_& module);    // For scripts/refit.py.
void define_epilogues(nb::module_& module);     // For _epilogue.py, ops.py and PyTorch's gradients.
void define_loss(nb::module_& module);          // For _layers.py.
void define_mlp(nb::module_& module);           // For _layers.py.
void define_modules(nb::module_& module);       // For the modules of tilemul.torch.
void define_moe(nb::module_& module);           // route() and moe().
void define_preparation(nb::module_& module);   // For _prepare.py.
void define_rules(nb::module_& module);         // For PyTorch's fake kernels, and the benchmark.
void define_sycl(nb::module_& module);          // For _sycl.py.
void define_tuning(nb::module_& module);        // For the commands tune, precompile, explain and cache.
void define_verification(nb::module_& module);  // For the command verify.
void define_xla(nb::module_& module);           // For tilemul.jax.

// Each of `pairs` is (a, b), or (a, b, keywords) with a dict that adds to and overrides the shared keywords.
[[nodiscard]] nb::list matmul_many(nb::handle pairs, const nb::kwargs& shared);

// Whether a call on PyTorch's tensors has a gradient to record, an autocast or a dispatch mode to obey, a
// subclass, or a tensor with no memory.
[[nodiscard]] bool needs_dispatcher(nb::handle arguments, nb::handle keywords);

// Whether PyTorch's switch for either 16-bit dtype does.
[[nodiscard]] bool forbids_split_k();

}  // namespace tilemul::python
