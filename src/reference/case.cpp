// The shapes that a case implies, and its description in a failure.
#include "reference/case.hpp"

#include "core/text.hpp"

namespace tilemul::reference {
namespace {

bool a_is_vector(const Case& spec) { return spec.vectors == Vectors::a || spec.vectors == Vectors::both; }
bool b_is_vector(const Case& spec) { return spec.vectors == Vectors::b || spec.vectors == Vectors::both; }

template <class Enum>
const char* pick(Enum value, std::initializer_list<const char*> names) {
  return names.begin()[static_cast<int>(value)];
}

std::string text(Along along) { return pick(along, {"none", "rows", "columns", "batches", "all"}); }

std::string text(const Storage& storage) {
  std::string result = concat(pick(storage.order, {"row_major", "column_major", "rows_outermost"}),
                              pick(storage.pitch, {"", " dense", " padded", " odd"}));
  if (storage.offset != 0) result += concat(" offset=", storage.offset);
  if (storage.step != 1) result += concat(" step=", storage.step);
  if (storage.reversed != Along::none) result += " reversed=" + text(storage.reversed);
  if (storage.repeated != Along::none) result += " repeated=" + text(storage.repeated);
  return storage.far ? result + " far" : result;
}

std::string text(const char* label, const std::optional<Addend>& addend, DType usual) {
  if (!addend) return "";
  return concat(", ", label, " ", pick(addend->extent, {"row ", "column ", "scalar ", "matrix ", "full "}),
                name(addend->dtype.value_or(usual)), " ", text(addend->storage));
}

std::string text(const char* label, const Factor& factor) {
  if (factor.array) return concat(", ", label, " ", factor.value, " in a ", name(*factor.array), " array");
  return factor.value == 1 ? "" : concat(", ", label, " ", factor.value);
}

}  // namespace

bool covers(Along along, int axis, int rank) {
  const Along own = axis == rank - 1 ? Along::columns : axis == rank - 2 ? Along::rows : Along::batches;
  return along == own || along == Along::all;
}

DType Case::result_dtype() const { return out_dtype.value_or(dtype == DType::int8 ? DType::int32 : dtype); }

Axes Case::a_shape() const {
  Axes shape = a_batch;
  if (!a_is_vector(*this)) shape.push_back(m);
  shape.push_back(k);
  return shape;
}

Axes Case::b_shape() const {
  Axes shape = b_batch;
  shape.push_back(k);
  if (!b_is_vector(*this)) shape.push_back(n);
  return shape;
}

Axes Case::product_shape() const {
  const bool a_is_longer = a_batch.size() >= b_batch.size();
  Axes shape = a_is_longer ? a_batch : b_batch;
  const Axes& shorter = a_is_longer ? b_batch : a_batch;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    if (shorter[axis] != 1) shape[shape.size() - shorter.size() + axis] = shorter[axis];
  }
  if (!a_is_vector(*this)) shape.push_back(m);
  if (!b_is_vector(*this)) shape.push_back(n);
  return shape;
}

Axes Case::out_shape() const {
  Axes shape = product_shape();
  if (is_gated(activation)) shape[shape.size() - 1] /= 2;
  return shape;
}

Options options_of(const Case& spec) {
  return {.alpha = spec.alpha.value,
          .beta = spec.beta,
          .activation = spec.activation,
          .gate_layout = spec.gate_layout,
          .out_scale = spec.out_scale.value,
          .reduction = spec.reduction,
          .tf32 = spec.tf32,
          .kernel = spec.kernel};
}

std::string to_string(const Axes& axes) {
  std::string result;
  for (const std::int64_t value : axes) result += concat(result.empty() ? "" : ", ", value);
  return "[" + result + "]";
}

std::string to_string(const Case& spec) {
  const DType out_dtype = spec.result_dtype();
  std::string result =
      concat(name(spec.dtype), " a ", to_string(spec.a_shape()), " ", text(spec.a), ", b ",
             to_string(spec.b_shape()), " ", text(spec.b), ", out ", name(out_dtype), " ", text(spec.out),
             text("bias", spec.bias, out_dtype), text("c", spec.c, out_dtype), text("alpha", spec.alpha),
             text("out_scale", spec.out_scale));
  if (spec.c_is_out) result += ", c is out";
  if (spec.beta) result += concat(", beta ", *spec.beta);
  if (spec.activation != Activation::none) result += concat(", ", name(spec.activation));
  if (is_gated(spec.activation)) result += concat(" ", name(spec.gate_layout));
  if (spec.reduction != Reduction::deterministic) result += concat(", ", name(spec.reduction));
  if (spec.tf32) result += ", tf32";
  if (spec.max_sms != 0) result += concat(", max_sms ", spec.max_sms);
  if (!spec.kernel.empty()) result += ", forcing " + spec.kernel;
  return result;
}

}  // namespace tilemul::reference
