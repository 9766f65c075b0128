// Each conversion allocates its results with the input's framework, queues the work on that framework's
// stream, and returns bare arrays. _convert.py makes operands of them, and has the documentation.
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/describe_operand.hpp"
#include "core/dtype_set.hpp"
#include "core/shapes.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"
#include "formats/arrays.hpp"
#include "formats/scale_layout.hpp"
#include "layers/checks.hpp"
#include "layers/with_transpose.hpp"
#include "module.hpp"
#include "tilemul/convert.hpp"
#include "work.hpp"

namespace tilemul::python {
namespace {

// One input, and the results in the order in which they were added.
class Conversion {
 public:
  explicit Conversion(Argument source)
      : arrays(source), operand(arrays.borrow_operand(source)), source_(source) {}

  [[nodiscard]] const View& matrix() const {
    const View* dense = std::get_if<View>(&operand);
    if (dense == nullptr) refuse_compact(source_);
    if (dense->shape.size() < 2) {
      fail(ErrorCode::invalid_argument, source_.name, " has shape ", axes_text(dense->shape),
           "; give it at least two axes");
    }
    return *dense;
  }

  MutableView add(const Axes& shape, const Axes& strides, DType dtype) {
    return keep(arrays.allocate(operand.device(), shape, strides, dtype));
  }

  MutableView add(const Axes& shape, DType dtype) { return add(shape, contiguous_strides(shape), dtype); }
  MutableView add(const ArraySpec& spec) { return add(spec.shape, spec.strides, spec.dtype); }

  std::optional<MutableView> add_or_none(const std::optional<ArraySpec>& spec) {
    if (spec) return add(*spec);
    results_.append(nb::none());
    return std::nullopt;
  }

  // The array has rows of whole units. The view leaves out their padding, which is zero.
  MutableView add_padded(const ArraySpec& spec) {
    const Axes padded = with_columns(spec.shape, padded_width(columns_of(spec.shape), spec.dtype));
    if (padded == spec.shape) return add(spec.shape, spec.dtype);
    MutableView view = keep(arrays.allocate_zeros(padded, spec.dtype));
    view.shape = spec.shape;
    return view;
  }

  SparseArrays<MutableView> add_sparse(const Axes& shape, DType dtype) {
    const SparseArrays<ArraySpec> specs = sparse_arrays(shape, dtype);
    return {add_padded(specs.values), add_padded(specs.positions)};
  }

  // Calls work(stream) without the GIL. Work that also takes a Placement is submitted, and JAX can trace it.
  template <class Function>
  nb::list run(const Function& work) {
    if constexpr (std::is_invocable_v<Function, Stream>) {
      run_unlocked(arrays, operand.device(), work);
    } else {
      submit(arrays, operand.device(), work);
    }
    for (const nb::handle result : results_) {
      if (!result.is_none()) arrays.finish(result, Access::initialize);
    }
    return results_;
  }

  Arrays arrays;
  const Operand operand;

 private:
  MutableView keep(const Allocation& fresh) {
    results_.append(fresh.array);
    return fresh.view;
  }

  Argument source_;
  nb::list results_;
};

void check(nb::handle operand) {
  Conversion conversion({"operand", operand});
  check_operand("operand", conversion.operand);
  if (const auto* packed = std::get_if<Packed>(&conversion.operand); packed != nullptr && packed->order)
    conversion.run([&](Stream stream) { check_order(*packed, stream); });
}

nb::list expand(nb::handle operand, nb::handle dtype) {
  Conversion conversion({"operand", operand});
  // Before its shape decides how much is allocated.
  if (conversion.operand.device() != placeholder_device) check_operand("operand", conversion.operand);
  const MutableView out = conversion.add(conversion.operand.shape(), to_dtype({"dtype", dtype}));
  return conversion.run([source = conversion.operand, out](Stream stream, const Placement& at) {
    to_dense(at(source), at(out), stream);
  });
}

nb::list quantize_array(nb::handle x, nb::handle dtype, nb::handle block, nb::handle scale_dtype,
                        nb::handle power_of_two, nb::handle offsets, int ragged_axis,
                        nb::handle compact_scales) {
  Conversion conversion({"x", x});
  const View& matrix = conversion.matrix();
  const Quantization quantization{.block = to_block({"block", block}),
                                  .power_of_two = to_flag({"power_of_two", power_of_two}),
                                  .offsets = conversion.arrays.borrow_unless_none({"offsets", offsets}),
                                  .ragged_axis = ragged_axis,
                                  .compact_scales = to_flag({"compact_scales", compact_scales})};
  const ArraySpec scales = scale_array(matrix.shape, quantization, to_dtype({"scale_dtype", scale_dtype}));
  const Axes strides = formats::data_strides(matrix.shape, ragged_axis);
  const MutableView data = conversion.add(matrix.shape, strides, to_dtype({"dtype", dtype}));
  const MutableView scale = conversion.add(scales);
  return conversion.run([=](Stream stream, const Placement& at) {
    quantize(at(matrix), at(quantization), at(data), at(scale), stream);
  });
}

// The data and the scale of x, and then those of its transpose.
nb::list quantize_with_transpose(nb::handle x, nb::handle block, nb::handle transposed_block) {
  Conversion conversion({"x", x});
  const View& matrix = conversion.matrix();
  layers::require_axes("x", matrix.shape, 2, "[rows, columns]");
  const auto add = [&](const Axes& shape, Block own) {
    return layers::QuantizedArrays{
        own, conversion.add(shape, formats::data_strides(shape, -1), DType::float8_e4m3fn),
        conversion.add(scale_array(shape, {.block = own}))};
  };
  const layers::QuantizedArrays straight = add(matrix.shape, to_block({"block", block}));
  const layers::QuantizedArrays transposed =
      add(swap_last_two(matrix.shape), to_block({"transposed_block", transposed_block}));
  return conversion.run(
      [&](Stream stream) { layers::quantize_with_transpose(matrix, straight, transposed, stream); });
}

// The group size that was used, then codes, scale, zeros and row_scale, with None for what the format lacks.
// Errors call the array `subject`.
nb::tuple pack_array(nb::handle w, nb::handle format, nb::handle group_size, nb::handle symmetric,
                     const char* subject) {
  Conversion conversion({subject, w});
  const View& matrix = conversion.matrix();
  require_dtype(subject, matrix.dtype, floats);
  Packing packing{.format = parse_packed_format(to_text({"format", format})),
                  .symmetric = to_flag({"symmetric", symmetric})};
  if (!group_size.is_none()) packing.group_size = to_integer({"group_size", group_size});
  const PackedArrays<ArraySpec> specs = packed_arrays(matrix.shape, matrix.dtype, packing);
  const PackedArrays<MutableView> out{conversion.add_padded(specs.codes), conversion.add(specs.scale),
                                      conversion.add_or_none(specs.zeros),
                                      conversion.add_or_none(specs.row_scale)};
  const nb::list arrays = conversion.run([=](Stream stream, const Placement& at) {
    pack(at(matrix), packing, {at(out.codes), at(out.scale), at(out.zeros), at(out.row_scale)}, stream);
  });
  return nb::make_tuple(formats::group_size_of(packing), arrays);
}

nb::list pack_code_array(nb::handle codes, nb::handle format_name) {
  Conversion conversion({"codes", codes});
  const View& matrix = conversion.matrix();
  const PackedFormat format = parse_packed_format(to_text({"format", format_name}));
  const MutableView packed =
      conversion.add(with_columns(matrix.shape, code_bytes(format, columns_of(matrix.shape))), DType::uint8);
  return conversion.run([&](Stream stream) { pack_codes(matrix, format, packed, stream); });
}

nb::list unpack_code_array(nb::handle weights) {
  Conversion conversion({"operand", weights});
  check_operand("operand", conversion.operand);
  const auto& packed = std::get<Packed>(conversion.operand);
  const MutableView codes = conversion.add(with_columns(packed.codes.shape, packed.columns), DType::uint8);
  return conversion.run([&](Stream stream) { unpack_codes(packed.codes, packed.format, codes, stream); });
}

nb::list compress_array(nb::handle w) {
  Conversion conversion({"w", w});
  const View& matrix = conversion.matrix();
  const SparseArrays<MutableView> out = conversion.add_sparse(matrix.shape, matrix.dtype);
  return conversion.run([&](Stream stream) { compress(matrix, out, stream); });
}

// By `mask` if there is one, else by `algorithm`. The results are in the order of the flags.
nb::list prune_array(nb::handle w, nb::handle algorithm, nb::handle mask, bool dense, bool compressed,
                     bool transposed, bool new_mask) {
  Conversion conversion({"w", w});
  const View& matrix = conversion.matrix();
  const std::optional<View> saved = conversion.arrays.borrow_unless_none({"mask", mask});
  const Pruning pruning = saved ? Pruning{} : parse_pruning(to_text({"algorithm", algorithm}));
  Pruned out;
  if (dense) out.dense = conversion.add(matrix.shape, matrix.dtype);
  if (compressed) out.compressed = conversion.add_sparse(matrix.shape, matrix.dtype);
  if (transposed) out.transposed = conversion.add_sparse(swap_last_two(matrix.shape), matrix.dtype);
  if (new_mask) {
    out.mask =
        conversion.add(with_columns(matrix.shape, divide_up(columns_of(matrix.shape), 8)), DType::uint8);
  }
  return conversion.run([&](Stream stream) {
    saved ? apply_mask(matrix, *saved, out, stream) : prune(matrix, pruning, out, stream);
  });
}

// None passes too, so that it is refused by the argument's name.
auto any(const char* name) { return nb::arg(name).none(); }

}  // namespace

void define_conversions(nb::module_& module) {
  module.def("check", check, any("operand"));
  module.def("to_dense", expand, any("operand"), any("dtype"));
  module.def("quantize", quantize_array, any("x"), any("dtype"), any("block"), any("scale_dtype"),
             any("power_of_two"), any("offsets"), nb::arg("ragged_axis"), any("compact_scales"));
  module.def("quantize_with_transpose", quantize_with_transpose, any("x"), any("block"),
             any("transposed_block"));
  module.def("pack", pack_array, any("w"), any("format"), any("group_size"), any("symmetric"),
             nb::arg("name"));
  module.def("pack_codes", pack_code_array, any("codes"), any("format"));
  module.def("unpack_codes", unpack_code_array, any("operand"));
  module.def("compress", compress_array, any("w"));
  module.def("prune", prune_array, any("w"), any("algorithm"), any("mask"), nb::kw_only(),
             nb::arg("dense") = false, nb::arg("compressed") = false, nb::arg("transposed") = false,
             nb::arg("new_mask") = false);
}

}  // namespace tilemul::python
