// A verdict belongs to a family, a model of GPU and a build.
#include "cuda/verification.hpp"

#include <algorithm>

#include "core/storage.hpp"
#include "core/text.hpp"
#include "jit/cache.hpp"
#include "tilemul/version.hpp"

namespace tilemul::cuda {
namespace {

// With fewer, a product waits for memory.
constexpr std::int64_t many_rows = 128;

std::string operand_text(const Request& request, const Layout& layout, const Encoding& encoding,
                         std::int64_t block_depth) {
  if (encoding.storage == Storage::packed) return concat("packed ", name(encoding.format));
  const bool is_tf32 = layout.dtype == DType::float32 && request.tf32;
  const bool has_blocks = encoding.scale && block_depth != whole_axis;
  return concat(encoding.storage == Storage::sparse ? "sparse " : "",
                is_float8(layout.dtype) ? "float8"
                : is_tf32               ? "tf32"
                                        : name(layout.dtype),
                has_blocks ? concat(" in blocks of ", block_depth) : "");
}

std::string key_of(const KernelFamily& family, const Hardware& gpu) {
  return jit::key_of({.sources = {version(), source_digest(), family.name(), gpu.model},
                      .options = {},
                      .compiler = {},
                      .target = std::string(gpu.architecture().target)});
}

}  // namespace

std::string kind_of(const Request& request) {
  const Problem& problem = request.problem;
  std::string formats =
      concat(operand_text(request, problem.a, problem.a_encoding, problem.a_encoding.block.columns), " by ",
             operand_text(request, problem.b, problem.b_encoding, problem.b_encoding.block.rows));
  // cuBLASLt, the default on some GPUs, takes only one scale for each operand.
  const Encoding& b = problem.b_encoding;
  if (b.storage == Storage::plain && b.scale && b.block.rows == whole_axis && b.block.columns != whole_axis)
    formats += " with row scales";
  if (request.reduction == Reduction::batch_invariant) return formats;
  const auto share = [&](std::int64_t extent, Grouping::Form ragged) {
    const bool is_shared = problem.grouping && problem.grouping->form == ragged;
    return is_shared ? extent / std::max<std::int64_t>(problem.batch_count(), 1) : extent;
  };
  const std::int64_t rows =
      std::min(share(problem.m, Grouping::Form::ragged_m), share(problem.n, Grouping::Form::ragged_n));
  return concat(formats, problem.grouping ? ", grouped" : "", rows < many_rows ? ", few rows" : "");
}

bool is_forced(const KernelFamily& family, const Settings& settings) {
  return std::ranges::any_of(settings.allow, [&](const std::string& pattern) {
    return matches_pattern(pattern, concat(family.name(), "[_*]*"));
  });
}

std::string Verdicts::objection_to(const KernelFamily& family, const Request& request, const Hardware& gpu) {
  if (!family.needs_verification || is_forced(family, request.settings)) return {};
  const std::optional<Verdict>& verdict = find(family, gpu, request.settings);
  if (std::string reason = why_off(verdict, request.settings); !reason.empty()) return reason;
  const std::string kind = kind_of(request);
  if (std::ranges::count(verdict.value().kinds_won, kind) > 0) return {};
  return concat("off for ", kind, ", where `tilemul verify` did not find it faster");
}

std::string Verdicts::status_of(const KernelFamily& family, const Hardware& gpu, const Settings& settings) {
  if (is_forced(family, settings)) return "forced by the setting allow";
  const std::optional<Verdict>& verdict = find(family, gpu, settings);
  if (std::string reason = why_off(verdict, settings); !reason.empty()) return reason;
  const std::vector<std::string>& kinds = verdict.value().kinds_won;
  if (kinds.empty()) return "off, since `tilemul verify` passed but found it no faster";
  return concat("verified, and on for ", join(kinds, "; "));
}

void Verdicts::record(const KernelFamily& family, const Hardware& gpu, const Settings& settings,
                      Verdict verdict) {
  verdict.compiler = compiler_of(settings);
  jit::store_verdict(settings.cache_dir, key_of(family, gpu), std::move(verdict));
}

const std::optional<Verdict>& Verdicts::find(const KernelFamily& family, const Hardware& gpu,
                                             const Settings& settings) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = known_.try_emplace({settings.cache_dir, gpu.model, &family});
  if (is_new) entry->second = jit::load_verdict(settings.cache_dir, key_of(family, gpu));
  return entry->second;
}

std::string Verdicts::why_off(const std::optional<Verdict>& verdict, const Settings& settings) {
  return jit::why_off(verdict, [&] { return compiler_of(settings); });
}

std::string Verdicts::compiler_of(Settings settings) {
  settings.debug_info = false;  // Line numbers do not change the code.
  try {
    return compiler_->identity(settings);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return "no NVRTC";
  }
}

}  // namespace tilemul::cuda
