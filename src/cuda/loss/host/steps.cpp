// Chooses each pass's constants and grid.
#include "cuda/loss/host/steps.hpp"

#include "cuda/common/host/grid_stride.hpp"
#include "cuda/common/host/printing.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/loss/device/interface.cuh"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::softmax::Constants, matrix, out, is_dense)

namespace {

using loss::Pass;
namespace softmax = device::softmax;

struct Kernel {
  std::string_view function;
  std::int64_t items;
  bool is_one_block = false;
  softmax::Constants constants{};
};

bool is_dense(const loss::Params& job, const routing::Array& array) {
  return array.column_stride == 1 && (job.rows == 1 || array.row_stride == job.columns) &&
         reinterpret_cast<std::uintptr_t>(array.data) % device::unit_bytes == 0 &&
         job.rows * job.columns % softmax::dense_item_elements == 0;
}

Kernel kernel_for(Pass pass, const loss::Params& job) {
  if (pass == Pass::count) return {"count", job.rows, true};
  if (pass == Pass::add_losses) return {"add_losses", job.rows, true};
  if (pass == Pass::select) return {"select", job.rows};
  if (pass == Pass::softmax_gradient)
    return {"softmax_gradient", job.rows * softmax::block_threads, false, {job.matrix.dtype, job.out.dtype}};
  if (pass == Pass::softmax_factors) return {"softmax_factors", job.rows * softmax::block_threads};
  const bool are_dense = is_dense(job, job.matrix) && is_dense(job, job.out);
  return {"scale",
          job.rows * job.columns / (are_dense ? softmax::dense_item_elements : 1),
          false,
          {job.matrix.dtype, job.out.dtype, are_dense}};
}

}  // namespace

Step loss_step(const loss::Job& job, Driver& driver, KernelStore& store, const Hardware& gpu,
               const Settings& settings) {
  const int device = job.device.index;
  const Kernel kernel = kernel_for(job.pass, job.params);
  const std::int64_t blocks = kernel.is_one_block ? 1 : divide_up(kernel.items, softmax::block_threads);
  LaunchShape shape = grid_stride_shape(blocks, softmax::block_threads, gpu, settings);
  shape.shared_bytes = 4 * softmax::block_warps;

  Program program = program_of({.name = concat("tilemul_loss_", kernel.function),
                                .header = "loss/device/passes.cuh",
                                .constants = concat("softmax::Constants constants", print(kernel.constants)),
                                .function = concat("softmax::", kernel.function),
                                .params = "softmax::KernelParams",
                                .threads = softmax::block_threads,
                                .blocks_per_sm = 2});
  program.target = gpu.architecture().target;
  const softmax::KernelParams planned{
      .job = job.params,
      .sweep = {.items = static_cast<device::uint64>(kernel.items), .block_threads = softmax::block_threads},
      .error_word = reinterpret_cast<device::uint64*>(driver.error_word(device))};
  return [&driver, device, planned, shape,
          handle = store.get(device, program, shape.shared_bytes, settings)](const Frame& frame) {
    softmax::KernelParams params = planned;
    loss::bind(frame, params.job);
    driver.launch(device, handle, shape, &params, sizeof params, frame.stream);
  };
}

}  // namespace tilemul::cuda
