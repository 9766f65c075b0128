// Everything here goes through the public interface, except for allocating and copying device memory.
#include "conformance/harness/trial.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "conformance/harness/quantized.hpp"
#include "core/arrays.hpp"
#include "core/device_kinds.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"
#include "reference/expand.hpp"

namespace tilemul::conformance {
namespace {

constexpr int errors_shown = 5;

// An OpenCL driver may compile a kernel at its first launch, as PoCL does.
std::chrono::seconds hang_limit(DeviceKind kind) {
  return std::chrono::seconds(kind == DeviceKind::xpu ? 120 : 20);
}

std::shared_mutex device_users;
std::mutex device_queue;  // A thread that waits to be alone holds it, so that the others cannot starve it.

// The wrong elements of a result: how many, the first few, and the smallest box that holds them all.
class Faults {
 public:
  explicit Faults(const Axes& shape) : shape_(shape) {}

  void add(std::int64_t position, double actual, const reference::Admissible& expected) {
    const Axes index = reference::index_at(shape_, position);
    if (count_++ == 0) lowest_ = highest_ = index;
    for (int axis = 0; axis < index.size(); ++axis) {
      lowest_[axis] = std::min(lowest_[axis], index[axis]);
      highest_[axis] = std::max(highest_[axis], index[axis]);
    }
    if (count_ > errors_shown) return;
    examples_ += concat("\n  ", reference::to_string(index), " is ", actual, ", not ", expected.lowest,
                        expected.lowest < expected.highest ? concat(" to ", expected.highest) : "");
  }

  [[nodiscard]] bool any() const { return count_ != 0; }

  [[nodiscard]] std::string text() const {
    const std::string box = concat("\n  all lie between ", reference::to_string(lowest_), " and ",
                                   reference::to_string(highest_));
    return concat(count_, " of ", reference::element_count(shape_), " elements are wrong", examples_,
                  count_ > errors_shown ? box : "");
  }

 private:
  Axes shape_;
  Axes lowest_;
  Axes highest_;
  std::int64_t count_ = 0;
  std::string examples_;
};

}  // namespace

std::vector<config::Change> settings_for(const Target& target, std::int64_t max_sms) {
  using config::Scope;
  std::vector<config::Change> changes{{"isa", target.isa, Scope::cpu}};
  for (const Scope scope : {Scope::cuda, Scope::xpu}) changes.push_back({"max_sms", max_sms, scope});
  // Tuning would take far longer than the cases, and fill the user's table with their shapes.
  changes.push_back({"autotune", false, scope_of(target.device.kind)});
  if (target.denies_matrix_engine) changes.push_back({"deny", "xe_*", Scope::xpu});
  if (max_sms != 0) changes.push_back({"num_threads", max_sms, Scope::cpu});
  return changes;
}

std::shared_lock<std::shared_mutex> share_device() {
  const std::scoped_lock turn(device_queue);
  return std::shared_lock(device_users);
}

std::unique_lock<std::shared_mutex> own_device() {
  const std::scoped_lock turn(device_queue);
  return std::unique_lock(device_users);
}

Description describe(const Call& call, const MutableView& out) {
  if (call.groups) return describe(call.a, call.b, *call.groups, out, call.options);
  return describe(call.a, call.b, out, call.options);
}

Explanation explain(const Call& call, const MutableView& out) {
  if (call.groups) return explain(call.a, call.b, *call.groups, out, call.options);
  return explain(call.a, call.b, out, call.options);
}

void multiply(const Call& call, const MutableView& out) {
  if (call.groups) return grouped_matmul(call.a, call.b, *call.groups, out, call.options);
  matmul(call.a, call.b, out, call.options);
}

void expect_bounded_workspace(const Plan& plan, const Case& spec) {
  using reference::element_count;
  // Scales and positions are not counted.
  const auto input_bytes = [&](reference::Side side, const Axes& shape) {
    const reference::Format& format = spec.format(side);
    const bool is_halved = format.sparse || (format.packed && code_bits(*format.packed) == 4);
    return element_count(shape) * size_bytes(spec.element_dtype(side)) / (is_halved ? 2 : 1);
  };
  std::int64_t limit_bytes = input_bytes(reference::Side::a, spec.a_shape()) +
                             input_bytes(reference::Side::b, spec.b_shape()) + (std::int64_t{64} << 20);
  for (const reference::Output& output : spec.outputs())
    limit_bytes += element_count(output.shape) * size_bytes(output.dtype);
  if (plan.workspace_bytes() <= static_cast<std::size_t>(limit_bytes)) return;
  throw Violation(concat(plan.kernel(), " wants a workspace of ", plan.workspace_bytes(), " bytes, above ",
                         limit_bytes, "\n  case:   ", to_string(spec)));
}

Trial::Trial(const Target& target, const Case& spec, Fill fill)
    : target_(target),
      results_(spec.program ? spec.program->epilogue.program()->results
                            : std::vector<EpilogueProgram::Result>(1)),
      fill_(fill),
      operands_(spec, fill),
      call_(operands_.call([&](const reference::Array& array) {
        return inputs_.emplace_back(target.device, array, array.storage, Access::read).view();
      })) {}

std::string Trial::description() const { return concat(to_string(spec()), ", fill ", name(fill_)); }

void Trial::violated(const std::string& kernel, const std::string& what) const {
  throw Violation(concat(what, "\n  case:   ", description(), "\n  kernel: ", kernel, " on ", target_.name));
}

Outputs Trial::make_output() const { return {target_.device, spec().outputs(), operands_.in_place()}; }

std::string Trial::run(const Call& given, const Outputs& outputs, Api api) const {
  const Call call = outputs.bound(given, spec());
  const MutableView out = outputs.view();
  const config::Patch settings(settings_for(target_, spec().max_sms));
  const Description description = describe(call, out);
  // Compiles here, in parallel with other trials, and not under launch()'s lock.
  const Plan plan = api == Api::plan ? Plan(description.problem, description.options)
                                     : Plan::cached(description.problem, description.options);
  expect_bounded_workspace(plan, spec());
  const auto shared = share_device();
  if (api == Api::plan) {
    run_on_workspace(plan, description.arguments);
  } else {
    launch(plan, [&] { multiply(call, out); });
  }
  return plan.kernel();
}

Trial::Aftermath Trial::run_alone(const Call& given, const Outputs& outputs) const {
  const config::Patch settings(settings_for(target_, spec().max_sms));
  const Description description = describe(outputs.bound(given, spec()), outputs.view());
  const Plan plan(description.problem, description.options);
  const auto alone = own_device();
  run_on_workspace(plan, description.arguments);
  const View empty{nullptr, DType::float32, {0, 0}, target_.device};
  try {
    matmul(empty, empty, {nullptr, DType::float32, {0, 0}, target_.device});
  } catch (const Error& error) {
    return {plan.kernel(), error.what()};
  }
  return {plan.kernel(), ""};
}

void Trial::run_on_workspace(const Plan& plan, const Arguments& arguments) const {
  const auto bytes = static_cast<std::int64_t>(plan.workspace_bytes());
  const DeviceArray workspace(target_.device, DType::int8, {bytes}, {.offset = Workspace::alignment_bytes},
                              Access::write);
  launch(plan, [&] { plan.run(arguments, {workspace.view().data, plan.workspace_bytes()}); });
  const std::int64_t stray_bytes = workspace.read().stray_bytes;
  if (stray_bytes != 0)
    violated(plan.kernel(), concat(stray_bytes, " bytes outside the workspace were written"));
}

// A fault on a GPU fails every later call, and a hang blocks them. So that the right case is blamed, a real
// GPU is given one launch at a time, and watched.
void Trial::launch(const Plan& plan, const std::function<void()>& enqueue) const {
  if (target_.device.kind == DeviceKind::cpu || target_.effort == Effort::small) return enqueue();
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const DeviceArray marker(target_.device, DType::int8, {}, {}, Access::read);
  try {
    enqueue();
    auto finished = std::async(std::launch::async, [&] { return marker.read(); });
    if (finished.wait_for(hang_limit(target_.device.kind)) == std::future_status::timeout) {
      std::puts(concat(plan.kernel(), " hangs on ", description()).c_str());
      std::fflush(stdout);
      std::_Exit(EXIT_FAILURE);
    }
    finished.get();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) throw;
    violated(plan.kernel(), error.what());
  }
}

std::vector<reference::HostArray> Trial::collect(const Outputs& outputs, const std::string& kernel) const {
  std::vector<reference::HostArray> arrays;
  for (const DeviceArray& array : outputs.arrays) {
    DeviceArray::Contents contents = array.read();
    if (contents.stray_bytes != 0)
      violated(kernel,
               concat(contents.stray_bytes, " bytes outside ", output_name(arrays.size()), " were written"));
    arrays.push_back(std::move(contents.elements));
  }
  return arrays;
}

void Trial::consult_oracle() const {
  std::call_once(consulted_, [this] {
    expected_ =
        reference::evaluate(operands_.call(), spec().result_dtype(), inputs_of(fill_), target_.device.kind);
    for (const EpilogueProgram::Result& result : results_) {
      const DType dtype = spec().outputs()[result.output].dtype;
      const std::vector<reference::Bounded>& elements = expected_[admissible_.size()];
      std::vector<reference::Admissible>& bounds = admissible_.emplace_back();
      bounds.reserve(elements.size());
      for (const reference::Bounded& element : elements) bounds.push_back(admissible(element, dtype));
    }
  });
}

void Trial::expect_within(const std::vector<reference::Admissible>& bounds, const reference::HostArray& array,
                          std::size_t output, const std::string& kernel) const {
  const std::vector<double> actual = reference::values_of(array.view());
  Faults faults(array.shape);
  for (std::size_t at = 0; at < actual.size(); ++at) {
    if (!bounds.at(at).contains(actual[at]))
      faults.add(static_cast<std::int64_t>(at), actual[at], bounds[at]);
  }
  if (faults.any()) violated(kernel, concat("in ", output_name(output), ", ", faults.text()));
}

// If the same values are also stored in float32, those decide every bit.
void Trial::judge_quantized(std::size_t result, const std::vector<reference::HostArray>& arrays,
                            const std::string& kernel) const {
  const auto& [form, pairing, instructions, output] = results_[result];
  std::vector<reference::Bounded> values = expected_[result];
  for (const EpilogueProgram::Result& other : results_) {
    const reference::HostArray& array = arrays[other.output];
    if (other.form.is_reduction() || array.dtype != DType::float32) continue;
    if (other.values != instructions || other.pairing != pairing) continue;
    std::ranges::transform(reference::values_of(array.view()), values.begin(),
                           [](double value) { return reference::Bounded{value}; });
  }
  const QuantizedBounds bounds = quantized_bounds(form, arrays[output].shape, values, arrays[output + 1]);
  expect_within(bounds.scales, arrays[output + 1], output + 1, kernel);
  expect_within(bounds.data, arrays[output], output, kernel);
}

double Trial::judge(const Outputs& outputs, const std::string& kernel) const {
  consult_oracle();
  const std::vector<reference::HostArray> arrays = collect(outputs, kernel);
  double largest_share = 0;
  for (std::size_t i = 0; i < results_.size(); ++i) {
    const reference::HostArray& array = arrays[results_[i].output];
    if (results_[i].form.kind == ResultForm::Kind::quantized) {
      judge_quantized(i, arrays, kernel);
      continue;
    }
    expect_within(admissible_[i], array, results_[i].output, kernel);
    // Narrower outputs would only show their own rounding.
    if (array.dtype != (spec().dtype == DType::float64 ? DType::float64 : DType::float32)) continue;
    const std::vector<double> actual = reference::values_of(array.view());
    for (std::size_t at = 0; at < actual.size(); ++at) {
      const auto [value, error] = expected_[i][at];
      if (error > 0) largest_share = std::max(largest_share, std::abs(actual[at] - value) / error);
    }
  }
  return largest_share;
}

void Trial::expect_inputs_unchanged(const std::string& kernel) const {
  for (const DeviceArray& input : inputs_) {
    if (!input.is_unchanged()) violated(kernel, "an input was written");
  }
}

}  // namespace tilemul::conformance
