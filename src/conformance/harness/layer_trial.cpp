// Weights are those of a multiply's case, so they come in every format.
#include "conformance/harness/layer_trial.hpp"

#include "core/text.hpp"
#include "reference/expand.hpp"

namespace tilemul::conformance {

View LayerTrial::place(const reference::Array& array) {
  return arrays_.emplace_back(target_.device, array, array.storage, Access::read).view();
}

View LayerTrial::draw(DType dtype, const Axes& shape, std::vector<double>& values, double spread) {
  const reference::Array array =
      reference::Source(Fill::random, 2 + arrays_.size()).elements(dtype, shape, storage_, spread);
  values = reference::values_of(array.view());
  return place(array);
}

Operand LayerTrial::draw_weights(const Case& multiply, std::vector<double>& values) {
  const reference::Input input(multiply, reference::Side::b, Fill::random);
  values = reference::expand(input.operand(&reference::Array::view).transposed()).values;
  return input.operand([this](const reference::Array& array) { return place(array); }).transposed();
}

double LayerTrial::roundoff_of(const reference::Format& format, DType dtype) const {
  if (dtype == DType::float32 && target_.device.kind != DeviceKind::cpu) return 0x1p-10;
  return format.scale ? std::sqrt(Noisy{1}.rounded(dtype).variance) : 0;
}

std::vector<config::Change> LayerTrial::settings() const {
  std::vector<config::Change> changes = settings_for(target_, max_sms_);
  changes.push_back({"tf32", true, config::Scope::cuda});
  return changes;
}

void LayerTrial::check_inputs_are_unchanged() const {
  for (const DeviceArray& array : arrays_) {
    if (!array.is_unchanged()) throw Violation(concat(name_, ": an input was written"));
  }
}

double LayerTrial::judge(const char* subject, const DeviceArray& array,
                         const std::vector<Noisy>& expected) const {
  const DeviceArray::Contents contents = array.read();
  if (contents.stray_bytes != 0) throw Violation(concat(name_, ": bytes beside ", subject, " were written"));
  const std::vector<double> found = reference::values_of(contents.elements.view());
  double largest_share = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const Noisy wanted = expected[at].rounded(contents.elements.dtype);
    const double error = std::abs(found.at(at) - wanted.value);
    if (std::isnan(wanted.value) ? !std::isnan(found[at]) : !(error <= wanted.tolerance())) {
      throw Violation(concat(
          name_, ": ", subject, " at ",
          reference::to_string(reference::index_at(contents.elements.shape, static_cast<std::int64_t>(at))),
          " is ", found[at], ", not ", wanted.value, " +- ", wanted.tolerance()));
    }
    if (error > 0) largest_share = std::max(largest_share, error / wanted.tolerance());
  }
  return largest_share;
}

}  // namespace tilemul::conformance
