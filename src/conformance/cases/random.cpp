// Runs seeded designs, each at several sizes. TILEMUL_TEST_CASES and TILEMUL_TEST_SEED choose how many cases
// there are, and which.
#include <algorithm>

#include "conformance/cases/designs.hpp"
#include "conformance/cases/formats.hpp"
#include "conformance/harness/planning.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

// Picks the kernel for a design, given a case of it. Empty leaves that to the planner.
using Chooser = std::string (*)(Rng&, const Target&, const Trial&);

bool multiplies(const Case& spec) { return spec.k > 0 && reference::element_count(spec.out_shape()) > 0; }

// Under the trial's settings. None, if the kernel cannot serve it.
std::vector<std::string> candidates(const Target& target, const Trial& trial,
                                    const std::string& kernel = {}) {
  const config::Patch settings(settings_for(target, trial.spec().max_sms));
  const Outputs out = trial.make_output();
  Call call = out.bound(trial.call(), trial.spec());
  call.options.kernel = kernel;
  try {
    return names_in(explain(call, out.view()));
  } catch (const Error& error) {
    const bool refuses_name =
        error.code() == ErrorCode::unsupported || error.code() == ErrorCode::invalid_argument;
    if (kernel.empty() || !refuses_name) throw;
    return {};
  }
}

// These sizes are small, so the planner alone would never cross a large tile with a rare feature.
std::string any_candidate(Rng& rng, const Target& target, const Trial& trial) {
  const std::vector<std::string> names = candidates(target, trial);
  return names.empty() || rng.one_in(2) ? std::string() : rng.among(names);
}

// The name with one of its numbers changed, or with one more part. Most such names are refused.
std::string varied(Rng& rng, std::string name) {
  constexpr std::string_view digits = "0123456789";
  const auto anywhere = [&] { return static_cast<std::size_t>(rng.below(std::ssize(name))); };
  if (rng.one_in(2)) {
    const std::size_t first = name.find_first_of(digits, std::max(anywhere(), name.find('_')));
    if (first == std::string::npos) return name;
    const std::size_t begin = name.find_last_not_of(digits, first) + 1;
    const std::int64_t number = rng.among({1, 8, 64}) * (1 + rng.below(rng.among({4, 32})));
    return name.replace(begin, name.find_first_not_of(digits, first) - begin, concat(number));
  }
  const std::int64_t count = 1 + rng.below(9);
  const std::int64_t few = 1 + rng.below(4);
  return name.insert(std::min(name.find('_', anywhere()), name.size()),
                     rng.among({concat("_cluster", few, 'x', 1 + count % 4), concat("_stages", count),
                                concat("_band", count), concat("_blocks", few), concat("_swapped"),
                                concat("_join", count, 'x', few), concat("_join1x", few),
                                concat("_split", count), concat("_streamk")}));
}

// A kernel that is not a candidate, but that a user may name.
std::string any_name(Rng& rng, const Target& target, const Trial& trial) {
  const std::vector<std::string> names = candidates(target, trial);
  if (names.empty()) return {};
  std::string name = rng.among(names);
  for (int turn = 0; turn < 24; ++turn) {
    const std::string other = varied(rng, name);
    if (!candidates(target, trial, other).empty()) name = other;
  }
  return name;
}

// The first size that multiplies anything settles the kernel, which the later ones keep wherever it serves.
void check_design(TestContext& context, Rng rng, std::int64_t sizes, Chooser choose) {
  const Case design = any_design(rng);
  std::optional<Case> model;
  std::string kernel;
  for (std::int64_t turn = 0; turn < sizes; ++turn) {
    const Case spec = model && !context.on_cpu() ? at_a_like_size(rng, *model) : at_any_size(rng, design);
    const Fill fill = rng.among({Fill::integers, Fill::random});
    if (multiplies(spec)) {
      const Trial trial(context.target(), spec, fill);
      if (!model || context.on_cpu()) kernel = choose(rng, context.target(), trial);
      if (!model) model = spec;
      if (!kernel.empty() && context.force(trial, kernel)) continue;
    }
    const std::string chosen = context.check_now(spec, fill);
    if (multiplies(spec)) kernel = chosen;
  }
}

// A design costs a GPU about two compiles, so a long run gives each more sizes.
void check_designs(TestContext& context, std::int64_t cases, Chooser choose) {
  constexpr std::int64_t most_gpu_designs = 400;
  const std::int64_t sizes =
      context.on_cpu() ? 1 : std::max<std::int64_t>(divide_up(cases, most_gpu_designs), 10);
  Rng rng = seeded_rng();
  for (std::int64_t first = 0; first < cases; first += sizes) {
    context.spawn([&context, own_rng = rng.split(), own_sizes = std::min(sizes, cases - first), choose] {
      check_design(context, own_rng, own_sizes, choose);
    });
  }
}

void random_cases(TestContext& context) {
  check_designs(context, cases_to_draw(context.on_cpu() ? 1000 : 200), any_candidate);
}

void random_kernel_names(TestContext& context) { check_designs(context, cases_to_draw(100), any_name); }

}  // namespace

std::vector<Test> random_tests() {
  return {{"random_cases", random_cases}, {"random_kernel_names", random_kernel_names}};
}

}  // namespace tilemul::conformance
