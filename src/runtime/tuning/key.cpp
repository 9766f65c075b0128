// All that makes one kernel faster than another, and nothing that is peculiar to a machine or a run.
#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/arrays.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "epilogue/serialization.hpp"
#include "jit/sha256.hpp"
#include "runtime/selection.hpp"
#include "runtime/tuning/table.hpp"

namespace tilemul {
namespace {

constexpr std::size_t digest_digits = 16;

// Which way an array is contiguous, and whether its lines are aligned. An axis of extent 1 has no stride, and
// so may pass for either.
std::string layout_text(const ProblemArray& array) {
  const Layout& layout = *array.layout;
  const bool by_rows = layout.column_stride == 1 || (array.columns == 1 && layout.row_stride != 1);
  const bool by_columns = !by_rows && (layout.row_stride == 1 || array.rows == 1);
  const std::int64_t pitch = by_rows ? layout.row_stride : layout.column_stride;
  const bool is_aligned = layout.alignment_bytes == max_alignment_bytes &&
                          pitch % (max_alignment_bytes / size_bytes(layout.dtype)) == 0;
  return concat(by_rows      ? " by rows"
                : by_columns ? " by columns"
                             : " strided",
                is_aligned ? "" : " unaligned");
}

// The other parts are small, and the pitch of an activation's scales is often M itself.
bool layout_matters(const Problem& problem, const ProblemArray& array) {
  return array.layout == &problem.a || array.layout == &problem.b || array.layout == &problem.out ||
         (problem.epilogue && array.may_be_in_place);
}

// The name of a program's argument is the user's text, so its place stands for it.
std::string array_text(const Problem& problem, const ProblemArray& array) {
  const Layout& layout = *array.layout;
  const bool is_argument = array.slot >= slot_arguments && array.slot < slot_results;
  const std::string text =
      concat(is_argument ? concat("argument ", array.slot - slot_arguments) : std::string(array.name), ' ',
             name(layout.dtype));
  if (is_argument && (layout.row_stride == 0 || layout.column_stride == 0))
    return concat(text, layout.row_stride != 0      ? " for each row"
                        : layout.column_stride != 0 ? " for each column"
                                                    : "");
  return layout_matters(problem, array) ? text + layout_text(array) : text;
}

std::string limits_text(const Request& request) {
  const Settings& settings = request.settings;
  return concat(settings.max_sms > 0 ? concat("; max_sms=", settings.max_sms) : "",
                settings.num_threads > 0 ? concat("; num_threads=", settings.num_threads) : "",
                settings.isa != "auto" ? "; isa=" + settings.isa : "");
}

}  // namespace

// Powers of two up to 16, then steps of 16 up to 128, then four steps for each doubling.
std::int64_t runtime::tuning_bucket(std::int64_t m) {
  if (m <= 1 || m > max_span_bytes) return m;
  const auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(m)));
  return power <= 16 ? power : round_up(m, std::max<std::int64_t>(power / 8, 16));
}

std::string runtime::tuning_key(Backend& backend, const Request& request) {
  using enum Grouping::Form;
  const Problem& problem = request.problem;
  const Grouping::Form form = problem.grouping ? problem.grouping->form : ragged_m;
  const auto extent = [](const char* axis, std::int64_t value, bool varies) {
    return varies ? concat(axis, "<=", tuning_bucket(value)) : concat(axis, '=', value);
  };
  std::string key = concat(backend.model_name(problem.device), limits_text(request), " | ",
                           extent("M", problem.m, form == ragged_m || form == masked),
                           extent(" N", problem.n, form == ragged_n),
                           extent(" K", problem.k, form == ragged_k), structure_text(problem));
  for (const ProblemArray& array : ProblemArrays(problem)) key += "; " + array_text(problem, array);
  if (problem.epilogue)
    key += "; epilogue " + jit::sha256(serialize(*problem.epilogue->program)).substr(0, digest_digits);
  if (problem.activation != Activation::none) key += concat("; ", name(problem.activation));
  if (problem.gate_layout != GateLayout::halves) key += concat(' ', name(problem.gate_layout));
  return key + mode_text(request);
}

}  // namespace tilemul
