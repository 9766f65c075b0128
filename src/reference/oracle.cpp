// The keywords become their preset. The program then runs over each batch or group, reading the caller's
// views.
#include "reference/oracle.hpp"

#include "core/slots.h"
#include "epilogue/presets.hpp"
#include "reference/encoding.hpp"
#include "reference/host_array.hpp"
#include "reference/product.hpp"

namespace tilemul::reference {
namespace {

using Input = EpilogueProgram::Input;

// The view with an axis of extent 1 in front of its last `following` ones.
View with_axis(View view, int following) {
  for (Axes* axes : {&view.shape, &view.strides}) {
    axes->push_back(1);
    for (int axis = axes->size() - 1; axis >= axes->size() - following; --axis)
      std::swap((*axes)[axis], (*axes)[axis - 1]);
  }
  return view;
}

double number_in(const Scalar& scalar) {
  const View* array = std::get_if<View>(&scalar);
  return array != nullptr ? values_of(*array).at(0) : std::get<double>(scalar);
}

EpilogueCall preset_of(const Call& call, DType out_dtype, DeviceKind device) {
  const Options& options = call.options;
  Problem problem;
  std::array<Scalar, slot_count> slots;
  const auto give_number = [&](Slot slot, const Scalar& scalar, ScalarForm& form) {
    slots[slot] = number_in(scalar);
    if (number_in(scalar) != 1) form.kind = ScalarForm::Kind::number;
  };
  const auto give_array = [&](Slot slot, const View& view, std::optional<Layout>& layout) {
    slots[slot] = view;
    layout.emplace();
  };
  problem.device.kind = device;
  problem.out.dtype = out_dtype;
  problem.activation = options.activation;
  problem.gate_layout = options.gate_layout;
  give_number(slot_alpha_number, options.alpha, problem.alpha);
  give_number(slot_out_scale_number, options.out_scale, problem.out_scale);
  slots[slot_beta_number] = options.beta.value_or(1);
  if (options.c && options.beta != 0.0) give_array(slot_c, *options.c, problem.c);
  if (options.bias && call.groups && options.bias->shape.size() == 2) {
    give_array(slot_bias, with_axis(*options.bias, form_of(call) == Form::ragged_n ? 0 : 1), problem.bias);
  } else if (options.bias) {
    give_array(slot_bias, *options.bias, problem.bias);
  }
  if (call.groups && call.groups->row_weights) {
    problem.grouping = Grouping{};
    give_array(slot_row_weights, with_axis(*call.groups->row_weights, 0), problem.grouping->row_weights);
  }

  const EpilogueLayouts layouts = epilogue_of(problem);
  EpilogueCall preset{layouts.program, std::vector<Scalar>(layouts.program->names.size())};
  for (std::size_t i = 0; i < layouts.inputs.size(); ++i)
    preset.arguments[layouts.program->inputs[i].argument] = slots.at(layouts.inputs[i].slot);
  return preset;
}

// Where a half of one of `count` columns lies in an array.
std::int64_t column_in(Pairing pairing, std::int64_t column, int half, std::int64_t count) {
  if (!pairing) return column;
  return pairing == GateLayout::halves ? column + half * count : 2 * column + half;
}

// An argument's values. Unless it is a table, they are broadcast over the batches, rows and columns.
class Argument {
 public:
  Argument(const Scalar& given, Input::Kind kind, const Product& product) : batch_(product.batch) {
    const View* array = std::get_if<View>(&given);
    matrix_ =
        array != nullptr ? Matrix{array->shape, values_of(*array)} : Matrix{{}, {std::get<double>(given)}};
    View view = matrix_.view();
    if (kind != Input::Kind::table) {
      const int rank = (product.ragged_axis == 0 ? batch_.size() : 0) + (product.has_rows ? 2 : 1);
      if (!product.has_columns || (kind == Input::Kind::index && view.shape.size() < rank))
        view = with_axis(view, 0);
      if (!product.has_rows && view.shape.size() > 0) view = with_axis(view, 1);
    }
    strides_ = broadcast(view, joined(batch_, {1, 1})).strides;
  }

  void seek(std::int64_t group) {
    const Axes index = index_at(batch_, group);
    start_ = 0;
    for (int axis = 0; axis < index.size(); ++axis) start_ += index[axis] * strides_[axis];
  }

  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const {
    return matrix_
        .values[static_cast<std::size_t>(start_ + row * rows_in(strides_) + column * columns_in(strides_))];
  }

  [[nodiscard]] double take(double row, std::int64_t column) const {
    if (row < 0 || row >= static_cast<double>(rows_in(matrix_.shape))) return std::nan("");
    return at(static_cast<std::int64_t>(row), column % columns_in(matrix_.shape));
  }

 private:
  Axes batch_;
  Matrix matrix_;
  Axes strides_;
  std::int64_t start_ = 0;
};

class Evaluation {
 public:
  Evaluation(const EpilogueCall& call, const Product& product, Interpreter interpreter)
      : program_(*call.program),
        product_(product),
        interpreter_(std::move(interpreter)),
        pairs_(program_.product ? 2 : 1),
        n_(product.n / pairs_) {
    for (const Input& input : program_.inputs)
      arguments_.emplace_back(call.arguments[input.argument], input.kind, product);
    const std::int64_t matrices = product.ragged_axis == 0 ? element_count(product.batch) : 1;
    for (const EpilogueProgram::Result& result : program_.results)
      results_.emplace_back(matrices * product.m * width_of(result));
  }

  [[nodiscard]] std::vector<std::vector<Bounded>> results() && {
    for (const Region& region : product_.regions) run(region);
    for (std::size_t i = 0; i < results_.size(); ++i) {
      if (program_.results[i].form.is_reduction()) results_[i] = reduced(program_.results[i], results_[i]);
    }
    return std::move(results_);
  }

 private:
  [[nodiscard]] std::int64_t width_of(const EpilogueProgram::Result& result) const {
    return result.pairing ? 2 * n_ : n_;
  }

  void run(const Region& region) {
    for (Argument& argument : arguments_) argument.seek(region.group);
    Element element{.inputs = std::vector<std::array<double, 2>>(arguments_.size()), .column_count = n_};
    for (std::int64_t i = 0; i < region.rows; ++i) {
      for (std::int64_t j = 0; j < region.columns / pairs_; ++j) {
        element.row = region.first_row + i;
        element.column = region.first_column + j;
        for (int half = 0; half < pairs_; ++half) {
          const std::int64_t at = i * region.columns + column_in(program_.product, j, half, n_);
          element.accumulator[half] = {region.sums[at], region.errors[at]};
        }
        read_inputs(element);
        store(interpreter_.run(element), region.matrix * product_.m + element.row, element.column);
      }
    }
  }

  void read_inputs(Element& element) const {
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const Input& input = program_.inputs[i];
      for (int half = 0; half < (input.pairing ? 2 : 1); ++half) {
        const std::int64_t column = column_in(input.pairing, element.column, half, n_);
        element.inputs[i][half] = input.kind == Input::Kind::table
                                      ? arguments_[i].take(arguments_[input.index].at(element.row, 0), column)
                                      : arguments_[i].at(element.row, column);
      }
    }
  }

  void store(const std::vector<Bounded>& values, std::int64_t row, std::int64_t column) {
    for (std::size_t i = 0; i < results_.size(); ++i) {
      const EpilogueProgram::Result& result = program_.results[i];
      for (int half = 0; half < (result.pairing ? 2 : 1); ++half)
        results_[i][row * width_of(result) + column_in(result.pairing, column, half, n_)] =
            values[result.values[half]];
    }
  }

  [[nodiscard]] std::vector<Bounded> reduced(const EpilogueProgram::Result& result,
                                             const std::vector<Bounded>& values) const {
    const bool by_rows = result.form.axis == -1;
    const bool is_shared = product_.ragged_axis != 0 && product_.ragged_axis != result.form.axis;
    const std::int64_t width = width_of(result);
    const std::int64_t length = by_rows ? product_.m : width;
    std::vector<Bounded> lines(
        static_cast<std::size_t>((is_shared ? 1 : element_count(product_.batch)) * length));
    std::vector<Bounded> terms;
    for (const Region& region : product_.regions) {
      const std::int64_t columns = product_.ragged_axis == -1 ? region.columns : width;
      const std::int64_t corner =
          (region.matrix * product_.m + region.first_row) * width + region.first_column;
      const std::int64_t first =
          (is_shared ? 0 : region.group * length) + (by_rows ? region.first_row : region.first_column);
      for (std::int64_t line = 0; line < (by_rows ? region.rows : columns); ++line) {
        terms.clear();
        for (std::int64_t step = 0; step < (by_rows ? columns : region.rows); ++step)
          terms.push_back(values[corner + (by_rows ? line * width + step : step * width + line)]);
        lines[first + line] = interpreter_.arithmetic().reduce(result.form.kind, terms);
      }
    }
    return lines;
  }

  const EpilogueProgram& program_;
  const Product& product_;
  Interpreter interpreter_;
  int pairs_;
  std::int64_t n_;
  std::vector<Argument> arguments_;  // One for each of the program's inputs.
  std::vector<std::vector<Bounded>> results_;
};

}  // namespace

std::vector<std::vector<Bounded>> evaluate(const Call& call, DType out_dtype, Inputs inputs,
                                           DeviceKind device) {
  const Tolerance tolerance(call, inputs, device);
  const std::optional<EpilogueCall>& given = call.options.epilogue;
  const EpilogueCall epilogue = given ? *given : preset_of(call, out_dtype, device);
  const Product product = product_of(call, tolerance);
  return Evaluation(epilogue, product, {*epilogue.program, tolerance.roundoff(), !given, out_dtype})
      .results();
}

Admissible admissible(const Bounded& expected, DType out_dtype) {
  if (std::isinf(expected.error)) return {-expected.error, expected.error, true};
  const double lowest = round_to(out_dtype, expected.value - expected.error);
  const double highest = expected.error == 0 ? lowest : round_to(out_dtype, expected.value + expected.error);
  return {lowest, highest, std::isnan(expected.value)};
}

}  // namespace tilemul::reference
