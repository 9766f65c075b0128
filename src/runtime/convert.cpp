// The conversions: each checks its arguments into a job, lists that job's steps, and runs the list.
#include "tilemul/convert.hpp"

#include <algorithm>

#include "core/describe_operand.hpp"
#include "core/shapes.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"
#include "formats/jobs.hpp"
#include "runtime/backends.hpp"
#include "runtime/conversion_steps.hpp"
#include "runtime/indices.hpp"
#include "runtime/scratch.hpp"

namespace tilemul {
namespace {

using formats::Job;
using formats::Pass;

// The steps of one conversion. Its job holds the caller's addresses, so they serve only this call.
class Conversion {
 public:
  // A step may report an error too, and that must not stop the conversion half way. So an earlier call's is
  // raised here.
  Conversion(const Job& checked, Stream stream)
      : job(checked), backend(runtime::backend_for_conversions(job.device.kind)), stream_(stream) {
    runtime::check_stream(job.device, stream);
    runtime::raise_reported_error(backend, job.device);
    if (job.constants.offsets != no_dtype || job.constants.matrix.has_order)
      job.params.error_word = reinterpret_cast<formats::uint64*>(backend.error_word(job.device));
  }

  void add(Pass pass) { add(job.doing(pass)); }

  void add(const Job& part) { runtime::add_job(backend, steps, part); }

  // Waits for a find pass, and calls refuse(index, extra bit) with what it reports first in an array of this
  // shape, if anything.
  template <class Refuse>
  void add_check(const char* verb, Pass pass, const Axes& shape, Refuse refuse) {
    Job find = job.doing(pass);
    if (formats::items_of(find).count() == 0) return;
    if (backend.is_capturing(job.device, stream_)) {
      fail(ErrorCode::invalid_argument, verb,
           " must read its input to check it, but the stream is being captured; call it before the capture");
    }
    find.scratch = steps.add_buffer(sizeof(std::uint64_t));
    add(formats::clear_job(job.device, *find.scratch, 2));
    add(find);
    steps.add([this, finding = *find.scratch, shape, refuse](const Frame& frame) {
      backend.wait(job.device, frame.stream);
      std::uint64_t complement = 0;
      backend.copy(job.device, &complement, frame[finding], sizeof complement);
      if (complement == 0) return;
      Axes index = shape;
      auto place = static_cast<std::int64_t>(~complement / 2);
      for (int axis = shape.size() - 1; axis >= 0; place /= shape[axis--]) index[axis] = place % shape[axis];
      refuse(axes_text(index), ~complement % 2 != 0);
    });
  }

  // Ends the list with this pass.
  void run(Pass last) {
    add(last);
    run();
  }

  void run() const { runtime::run_with_scratch(backend, job.device, steps, {}, stream_); }

  Job job;
  Backend& backend;
  Steps steps;

 private:
  Stream stream_;
};

const char* group_limit(DType dtype) {
  return dtype == DType::float32 ? "one of the two" : "two of the four";
}

bool checks_indices(Device device) {
  return runtime::checks_indices(device, *current_settings(device.kind)) && !runtime::is_dry_run();
}

// By the rules, and in the words, of the multiply that the result is for.
void check_offsets(const View& x, const Quantization& quantization, const View& scale, Stream stream) {
  const View& offsets = *quantization.offsets;
  const int axis = 2 + quantization.ragged_axis;
  Problem problem;
  problem.device = x.device;
  problem.k = x.shape[axis];
  problem.batch_shape[0] = offsets.shape[0];
  Grouping& grouping = problem.grouping.emplace();
  grouping.form = Grouping::Form::ragged_k;
  grouping.offsets = {offsets.dtype, offsets.strides[0]};
  grouping.scale_blocks.fill(quantization.compact_scales ? problem.k : scale.shape[1 + axis]);
  Encoding& encoding = axis == 1 ? problem.a_encoding : problem.b_encoding;
  encoding.block = quantization.block;
  encoding.scale.emplace();
  runtime::check_groups(runtime::backend_for_conversions(x.device.kind), problem,
                        {values_of({.offsets = offsets.data}).data()}, stream);
}

}  // namespace

void to_dense(const Operand& operand, const MutableView& out, Stream stream) {
  Conversion conversion(formats::to_dense_job(operand, out), stream);
  if (const auto* packed = std::get_if<Packed>(&operand); packed != nullptr && checks_indices(out.device))
    check_order(*packed, stream);
  conversion.run(Pass::expand);
}

void check_order(const Packed& weights, Stream stream) {
  check_operand("weights", weights);
  if (!weights.order) return;
  const Device device = weights.order->device;
  runtime::check_stream(device, stream);
  runtime::check_order(runtime::backend_for_conversions(device.kind), "order", *weights.order, stream);
}

Scaled quantize(const View& x, const Quantization& quantization, const MutableView& data,
                const MutableView& scale, Stream stream) {
  Conversion conversion(formats::quantize_job(x, quantization, data, scale), stream);
  const Job& job = conversion.job;
  if (quantization.offsets && checks_indices(x.device)) check_offsets(x, quantization, scale, stream);

  const bool has_elements = std::ranges::count(x.shape, 0) == 0;
  if (quantization.offsets || !has_elements)
    conversion.add(formats::fill_job(scale, formats::one_bits(job.constants.matrix.scale)));
  if (has_elements) runtime::add_quantization(conversion.backend, conversion.steps, job);
  conversion.run();
  return {data, scale, quantization.block};
}

Packed pack(const View& w, const Packing& packing, const PackedArrays<MutableView>& out, Stream stream) {
  Conversion conversion(formats::pack_job(w, packing, out), stream);
  if (out.row_scale) conversion.add(Pass::choose_row_scales);
  conversion.add(Pass::choose_group_scales);
  conversion.run(Pass::encode_units);
  return formats::packed_of(w, packing, out);
}

void pack_codes(const View& codes, PackedFormat format, const MutableView& packed, Stream stream) {
  Conversion conversion(formats::pack_codes_job(codes, format, packed), stream);
  const auto refuse = [format](const std::string& index, bool /*unused*/) {
    fail(ErrorCode::invalid_argument, "codes has a value above 15 at ", index, ", but ", name(format),
         " has 4 bits; its codes are unsigned, so add 8 to signed integers");
  };
  if (code_bits(format) == 4) conversion.add_check("pack_codes()", Pass::find_wide_code, codes.shape, refuse);
  conversion.run(Pass::encode_units);
}

void unpack_codes(const View& packed, PackedFormat format, const MutableView& codes, Stream stream) {
  Conversion(formats::unpack_codes_job(packed, format, codes), stream).run(Pass::expand);
}

Sparse compress(const View& w, const SparseArrays<MutableView>& out, Stream stream) {
  Conversion conversion(formats::compress_job(w, out), stream);
  const auto refuse = [&w](const std::string& index, bool /*unused*/) {
    fail(ErrorCode::invalid_argument, "w has too many non-zeros in the group that starts at ", index,
         ": at most ", group_limit(w.dtype), " may be; prune it first");
  };
  conversion.add_check("compress()", Pass::find_overfull_group, w.shape, refuse);
  conversion.run(Pass::keep_cells);
  return {columns_of(w.shape), out.values, out.positions};
}

void prune(const View& x, Pruning algorithm, const Pruned& out, Stream stream) {
  Conversion(formats::prune_job(x, algorithm, out), stream).run(Pass::keep_cells);
}

void apply_mask(const View& x, const View& mask, const Pruned& out, Stream stream) {
  Conversion conversion(formats::apply_mask_job(x, mask, out), stream);
  const auto refuse = [&x](const std::string& index, bool is_column) {
    fail(ErrorCode::invalid_argument, "mask keeps more than ", group_limit(x.dtype), " cells from ", index,
         is_column ? " down its column" : " along its row",
         ", which cannot be compressed; use a mask that prune() made with a compressed result of this kind");
  };
  const bool compresses = out.compressed || out.transposed;
  if (compresses && (checks_indices(x.device) || !conversion.backend.is_capturing(x.device, stream))) {
    conversion.add_check("under the setting check_indices, apply_mask()", Pass::find_overfull_group, x.shape,
                         refuse);
  }
  conversion.run(Pass::keep_cells);
}

}  // namespace tilemul
