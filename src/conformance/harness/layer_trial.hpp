// What the trials of all layers share: inputs on the device, and the judging of results.
#pragma once

#include <deque>

#include "conformance/harness/noisy.hpp"
#include "conformance/harness/trial.hpp"

namespace tilemul::conformance {

class LayerTrial {
 public:
  // Throws a Violation unless every element is right. Returns the largest error, as a share of its tolerance.
  // Elements past the expected ones may hold anything.
  double judge(const char* subject, const DeviceArray& array, const std::vector<Noisy>& expected) const;

 protected:
  LayerTrial(Target target, std::string name, const reference::Storage& storage, int max_sms)
      : target_(std::move(target)), name_(std::move(name)), storage_(storage), max_sms_(max_sms) {}

  View place(const reference::Array& array);
  View draw(DType dtype, const Axes& shape, std::vector<double>& values, double spread = 1);
  // The b of this multiply, as linear() takes it.
  Operand draw_weights(const Case& multiply, std::vector<double>& values);
  // Of decoding weights, or of tf32.
  [[nodiscard]] double roundoff_of(const reference::Format& format, DType dtype) const;

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] std::vector<config::Change> settings() const;
  void check_inputs_are_unchanged() const;

 private:
  Target target_;
  std::string name_;
  reference::Storage storage_;
  int max_sms_;
  std::deque<DeviceArray> arrays_;
};

// The message of the Error that `call` throws.
template <class Function>
[[nodiscard]] std::string error_of(const Function& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace tilemul::conformance
