// Each array is given a terabyte of addresses to itself, so that none seems to overlap another.
#include "conformance/harness/planning.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"

namespace tilemul::conformance {
namespace {

struct Addresses {
  Call call;
  MutableView out;
};

Addresses addresses_for(Device device, const Case& spec) {
  std::uintptr_t address = 0;
  const auto array = [&](DType dtype, const Axes& shape, const reference::Storage& storage) {
    address += std::uintptr_t{1} << 40;
    void* data = std::bit_cast<void*>(address);
    if (storage.order == reference::Order::row_major || shape.size() < 2)
      return MutableView(data, dtype, shape, device);
    return MutableView(data, dtype, swap_last_two(shape), device).transposed();
  };
  const auto place = [&](const reference::Array& input) {
    return array(input.values.dtype, input.shape, input.storage);
  };
  Call call = reference::Operands(spec, Fill::none).call(place);
  std::vector<MutableView>& views = call.options.results;
  for (const reference::Output& output : spec.outputs())
    views.push_back(array(output.dtype, output.shape, output.storage));
  const MutableView out = views.front();
  views.erase(views.begin());
  return {call, out};
}

}  // namespace

std::vector<std::string> names_in(const Explanation& explanation) {
  std::vector<std::string> names;
  names.reserve(explanation.candidates.size());
  for (const Candidate& candidate : explanation.candidates) names.push_back(candidate.kernel);
  return names;
}

std::vector<std::string> candidates_for(const Target& target, const Case& spec) {
  const Addresses at = addresses_for(target.device, spec);
  const config::Patch settings(settings_for(target, spec.max_sms));
  std::vector<std::string> names = names_in(explain(at.call, at.out));
  if (names.empty()) throw Violation("explain() has no candidate\n  case:   " + to_string(spec));
  return names;
}

Description description_for(Device device, const Case& spec) {
  const Addresses at = addresses_for(device, spec);
  return describe(at.call, at.out);
}

Plan plan_for(const Target& target, const Case& spec) {
  const config::Patch settings(settings_for(target, spec.max_sms));
  const Description description = description_for(target.device, spec);
  return Plan(description.problem, description.options);
}

std::vector<std::string> sample(const std::vector<std::string>& names, std::size_t count, std::size_t turn) {
  const std::size_t step = std::max<std::size_t>(divide_up(names.size(), count), 1);
  std::vector<std::string> chosen;
  for (std::size_t i = turn % step; i < names.size(); i += step) chosen.push_back(names[i]);
  return chosen;
}

}  // namespace tilemul::conformance
