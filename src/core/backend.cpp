// The parts of a back end that have defaults.
#include "core/backend.hpp"

#include <chrono>

#include "core/text.hpp"

namespace tilemul {

Candidate Backend::find(const Request& request, std::string_view kernel) {
  const Ranking ranking = rank(request, Search::exhaustive);
  std::vector<std::string_view> names;
  for (const Candidate& candidate : ranking.candidates) {
    if (candidate.kernel == kernel) return candidate;
    names.emplace_back(candidate.kernel);
  }
  for (const Refusal& refusal : ranking.refusals) {
    if (matches_pattern(kernel, refusal.kernel)) {
      fail(ErrorCode::unsupported, "kernel '", kernel, "' cannot serve this multiply: ", refusal.reason);
    }
  }
  const std::string_view meant = nearest(kernel, names);
  fail(ErrorCode::invalid_argument, "kernel '", kernel, "' is not a candidate on ",
       name(request.problem.device),
       meant.empty() ? "; explain() lists the candidates" : concat("; did you mean '", meant, "'?"));
}

std::optional<Steps> Backend::build_list(std::span<const Request> /*requests*/) { return std::nullopt; }

std::uint64_t* Backend::error_word(Device /*device*/) { return nullptr; }

std::uint64_t Backend::take_error(Device /*device*/) { return 0; }

void Backend::wait(Device /*device*/, Stream /*stream*/) {}

bool Backend::is_capturing(Device /*device*/, Stream /*stream*/) { return false; }

std::vector<double> Backend::time(Device /*device*/, int rounds, const std::function<void(Stream)>& work) {
  std::vector<double> seconds;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work({});
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

std::vector<std::string> Backend::tile_orders(const Request& /*request*/, std::string_view /*kernel*/) {
  return {};
}

}  // namespace tilemul
