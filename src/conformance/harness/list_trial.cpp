// A list compiles as it runs, so unlike a single product it does not hold the other trials' launches back.
#include "conformance/harness/list_trial.hpp"

#include "core/text.hpp"

namespace tilemul::conformance {

ListTrial::ListTrial(const Target& target, const std::vector<Case>& cases, Fill fill) {
  std::vector<Multiply> multiplies;
  for (const Case& spec : cases) {
    const Trial& trial = trials.emplace_back(target, spec, fill);
    const Outputs& out = outputs.emplace_back(trial.make_output());
    const Call call = out.bound(trial.call(), spec);
    multiplies.push_back({call.a, call.b, out.view(), call.options});
  }
  const config::Patch settings(settings_for(target, cases.at(0).max_sms));
  try {
    const auto shared = share_device();
    matmul_many(multiplies);
  } catch (const Error& error) {
    trials.front().violated(label(0), error.what());
  }
}

std::string ListTrial::label(std::size_t index) const {
  return concat("matmul_many, product ", index, " of ", trials.size(), ",");
}

}  // namespace tilemul::conformance
