// Chooses the elements, and lets the oracle read the trial's patterns.
#include "runtime/tuning/spot_check.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "epilogue/presets.hpp"
#include "reference/sample.hpp"

namespace tilemul::runtime {
namespace {

using Form = Grouping::Form;
using Range = std::pair<std::int64_t, std::int64_t>;

constexpr std::int64_t grids = 3;
constexpr std::int64_t grid_rows = 16;
constexpr std::int64_t grid_columns = 32;

// Both ends, and one at random from each part between.
std::vector<std::int64_t> spread(Range range, std::int64_t most, std::minstd_rand& random) {
  const auto [first, end] = range;
  const std::int64_t count = std::min(most, end - first);
  std::vector<std::int64_t> picks;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t width = (end - first) / count;
    const std::int64_t within = i == 0 ? 0 : static_cast<std::int64_t>(random()) % width;
    picks.push_back(i > 0 && i == count - 1 ? end - 1 : first + i * width + within);
  }
  return picks;
}

}  // namespace

SpotCheck::SpotCheck(const Trial& trial) : trial_(trial) {
  std::minstd_rand random;
  for (const std::int64_t batch : spread({0, trial.request().problem.batch_count()}, grids, random)) {
    add_grid(batch, random);
  }
  for (auto& [output, spots] : spots_) std::ranges::sort(spots, {}, &Spot::offset);
}

void SpotCheck::add_grid(std::int64_t batch, std::minstd_rand& random) {
  const Problem& problem = trial_.request().problem;
  const auto& grouping = problem.grouping;
  const auto range = [&](std::int64_t extent, Form ragged) {
    const bool is_cut =
        grouping && (grouping->form == Form::masked ? Form::ragged_m : grouping->form) == ragged;
    return is_cut ? trial_.range_of(batch) : Range{0, extent};
  };
  const auto offset = [&](const Layout& array, std::int64_t row, std::int64_t column, int half) {
    std::int64_t sum = row * array.row_stride + column * array.column_stride + half * array.up_offset;
    for (std::int64_t axis = 0, rest = batch; rest > 0; rest /= problem.batch_shape[axis++])
      sum += rest % problem.batch_shape[axis] * array.batch_strides[axis];
    return sum;
  };
  const reference::Sample sample = {
      .rows = spread(range(problem.m, Form::ragged_m), grid_rows, random),
      .columns = spread(range(problem.n, Form::ragged_n), grid_columns, random),
      .k_range = range(problem.k, Form::ragged_k),
      .element = [&](const Layout& array,
                     auto... place) { return trial_.array(array).filled(offset(array, place...)); },
      .input =
          [&](const EpilogueArray& array, auto... place) {
            return trial_.array(array.slot).filled(offset(array.layout.value(), place...));
          },
      .source_row = [this](std::int64_t row) { return trial_.source_row(row); },
      .stored_column = Trial::reordered,
      .number = Trial::factor};
  const auto number = [](ScalarForm form) {
    return form.kind == ScalarForm::Kind::one ? 1.0 : Trial::factor;
  };
  const Options options = {.alpha = number(problem.alpha),
                           .out_scale = number(problem.out_scale),
                           .reduction = trial_.request().reduction};
  const std::vector<std::vector<reference::Bounded>> expected = reference::evaluate(problem, options, sample);
  const EpilogueLayouts epilogue = epilogue_of(problem);
  for (const EpilogueProgram::Result& result : epilogue.program->results) {
    if (result.form.kind != ResultForm::Kind::matrix) continue;
    const Layout& out = trial_.output(result.output);
    for (std::size_t at = 0; at < expected.size(); ++at) {
      const std::int64_t row = sample.rows[at / sample.columns.size()];
      const std::int64_t column = sample.columns[at % sample.columns.size()];
      for (int half = 0; half < (result.pairing ? 2 : 1); ++half) {
        spots_[result.output].push_back(
            {offset(out, row, column, half), row, column,
             reference::admissible(expected[at][result.values[half]], out.dtype)});
      }
    }
  }
}

std::string SpotCheck::find_mistake() const {
  for (const auto& [output, spots] : spots_) {
    std::vector<std::int64_t> offsets(spots.size());
    std::ranges::transform(spots, offsets.begin(), &Spot::offset);
    const std::vector<double> values = trial_.array(trial_.output(output)).read(offsets);
    for (std::size_t i = 0; i < spots.size(); ++i) {
      const Spot& spot = spots[i];
      if (spot.expected.contains(values[i])) continue;
      return concat("it gave ", values[i], " in row ", spot.row, " and column ", spot.column,
                    output == 0 ? "" : concat(" of ", output_name(output)), ", where ", spot.expected.lowest,
                    " to ", spot.expected.highest, " is right");
    }
  }
  return {};
}

}  // namespace tilemul::runtime
