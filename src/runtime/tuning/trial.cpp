// What each of a trial's arrays holds.
#include "runtime/tuning/trial.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/epilogue_program.hpp"
#include "core/format_table.hpp"
#include "core/group_axes.hpp"
#include "core/problem.hpp"
#include "core/storage.hpp"
#include "reference/encoding.hpp"

namespace tilemul::runtime {
namespace {

// More than a GPU's last cache holds.
constexpr std::int64_t cold_bytes = 150 << 20;
constexpr std::int64_t max_copies = 16;

constexpr auto small_numbers = std::to_array<double>({-2, -1, 0, 1, 2});
constexpr auto scales = std::to_array<double>({0.5, 1, 2});
constexpr auto zero_points = std::to_array<double>({0, 3, 8, 15});
constexpr auto float8_codes = std::to_array<double>({0xC0, 0xB8, 0x00, 0x38, 0x40});  // The small numbers.
constexpr auto positions_of_four = std::to_array<double>({0x48, 0x8C, 0xC9, 0x9D, 0xDE, 0xE4});
constexpr auto positions_of_two = std::to_array<double>({0x44, 0x4E, 0xE4, 0xEE});

bool ends_inside_a_sparse_group(const Layout& layout, const Encoding& encoding, std::int64_t k,
                                std::int64_t other) {
  return encoding.storage == Storage::sparse &&
         (encoding.along_k ? k : other) % sparse_group_columns(layout.dtype) != 0;
}

}  // namespace

std::string_view obstacle_to_trial(const Problem& problem) {
  if (has_empty_result(problem) || problem.k == 0 || problem.batch_count() == 0)
    return "it has nothing to sum";
  const auto is_matrix = [](const auto& result) { return result.form.kind == ResultForm::Kind::matrix; };
  if (problem.epilogue && std::ranges::none_of(problem.epilogue->program->results, is_matrix))
    return "its epilogue stores no plain matrix, on which a kernel could be checked";
  const std::int64_t b_columns = problem.n * (problem.is_paired() ? 2 : 1);
  // A pattern cannot put zeros past the end of each row.
  if (ends_inside_a_sparse_group(problem.a, problem.a_encoding, problem.k, problem.m) ||
      ends_inside_a_sparse_group(problem.b, problem.b_encoding, problem.k, b_columns)) {
    return "the rows of its Sparse operand end inside a group";
  }
  for (const ProblemArray& array : ProblemArrays(problem)) {
    const Footprint& footprint = array.footprint;
    double bytes = footprint.element_bytes();
    for (const Progression& axis : footprint.axes()) bytes *= static_cast<double>(axis.last + 1);
    if (static_cast<double>(footprint.span_bytes()) > 8 * bytes + cold_bytes) {
      return "an array's strides span far more memory than its elements take";
    }
  }
  return {};
}

Trial::Trial(Backend& backend, const Request& request) : backend_(backend), request_(request) {
  Problem& problem = request_.problem;
  if (auto& grouping = problem.grouping) {
    grouping->offsets.stride = problem.batch_count() > 1 ? 1 : 0;
    if (grouping->rows) grouping->rows->stride = ragged_extent(problem) > 1 ? 1 : 0;
  }
  const ProblemArrays all(problem);
  const Footprint& b = std::ranges::find(all, int{slot_b}, &ProblemArray::slot)->footprint;
  copies_ = static_cast<int>(std::min(divide_up(cold_bytes, b.span_bytes()), max_copies));
  for (const ProblemArray& each : all) {
    const int slot = each.slot;
    if ((slot >= slot_offsets && slot < slot_arguments) || slot == slot_a + part_order ||
        slot == slot_b + part_order) {
      values_.at(slot).address = upload(each);
      continue;
    }
    const bool is_of_b = slot >= slot_b && slot < slot_out;
    arrays_.try_emplace(slot, backend, problem.device, *each.layout, each.footprint, is_of_b ? copies_ : 1);
    slots_[each.layout] = slot;
    if (slot > slot_out)
      fill_from(*each.layout, slot == slot_row_weights ? std::span<const double>(scales) : small_numbers);
  }
  values_[slot_alpha_number].number = problem.alpha.kind == ScalarForm::Kind::number ? factor : 1;
  values_[slot_out_scale_number].number = problem.out_scale.kind == ScalarForm::Kind::number ? factor : 1;
  if (problem.epilogue) fill_arguments(*problem.epilogue);
  fill_exactly();
}

// One index may serve several tables, and then stays within the shortest.
void Trial::fill_arguments(const EpilogueLayouts& epilogue) {
  std::map<int, std::int64_t> limits;
  for (std::size_t i = 0; i < epilogue.inputs.size(); ++i) {
    const EpilogueArray& input = epilogue.inputs[i];
    if (!input.layout) values_.at(input.slot).number = factor;
    if (input.table_rows == 0) continue;
    const int index = epilogue.inputs[epilogue.program->inputs[i].index].slot;
    std::int64_t& limit = limits.try_emplace(index, input.table_rows).first->second;
    limit = std::min(limit, input.table_rows);
  }
  for (const std::pair<const int, std::int64_t>& index : limits)
    arrays_.at(index.first).fill([&] { return static_cast<double>(random_() % index.second); });
}

const Layout& Trial::output(std::size_t index) const {
  const Problem& problem = request_.problem;
  return index == 0 ? problem.out : *problem.epilogue->outputs.at(index).layout;
}

void Trial::fill_from(const Layout& layout, std::span<const double> values) {
  arrays_.at(slots_.at(&layout)).fill([&] { return values[random_() % values.size()]; });
}

void Trial::fill_operand(const Layout& layout, const Encoding& encoding) {
  if (encoding.storage != Storage::packed) {
    fill_from(layout, small_numbers);
  } else if (is_float8(traits_of(encoding.format).code)) {
    fill_from(layout, float8_codes);
  } else {
    arrays_.at(slots_.at(&layout)).fill([this] { return static_cast<double>(random_() % 256); });
  }
  if (encoding.scale) fill_from(*encoding.scale, scales);
  if (encoding.row_scale) fill_from(*encoding.row_scale, scales);
  if (encoding.zeros) fill_from(*encoding.zeros, zero_points);
  if (!encoding.positions) return;
  fill_from(*encoding.positions,
            layout.dtype == DType::float32 ? std::span<const double>(positions_of_two) : positions_of_four);
}

const void* Trial::upload(const ProblemArray& vector) {
  const auto value = [&](std::int64_t index) -> std::int64_t {
    if (vector.slot == slot_offsets) return range_of(index).second;
    if (vector.slot == slot_rows) return source_row(index);
    return vector.slot < slot_out ? reordered(index, vector.columns) : factor;
  };
  const DType dtype = vector.layout->dtype;
  std::vector<std::byte> encoded(static_cast<std::size_t>(vector.columns * size_bytes(dtype)));
  for (std::int64_t i = 0; i < vector.columns; ++i)
    reference::encode(dtype, static_cast<double>(value(i)), encoded.data() + i * size_bytes(dtype));
  const Device device = request_.problem.device;
  void* const data = vectors_.emplace_back(backend_, device, encoded.size(), Stream()).data();
  backend_.copy(device, data, encoded.data(), encoded.size());
  return data;
}

void Trial::run(const Steps& steps, int copy, void* workspace, Stream stream) const {
  Values values = values_;
  for (const auto& [slot, pattern] : arrays_) values.at(slot).address = pattern.data(copy);
  steps.run({{values.data()}, workspace, stream});
}

std::pair<std::int64_t, std::int64_t> Trial::range_of(std::int64_t group) const {
  const Problem& problem = request_.problem;
  const Grouping& grouping = *problem.grouping;
  const std::int64_t groups = problem.batch_count();
  std::int64_t total = ragged_extent(problem);
  if (grouping.form == Grouping::Form::masked) return {0, divide_up(total, 2)};
  const auto limit_by = [&](const Encoding& encoding, std::int64_t block_extent, std::int64_t blocks) {
    if (grouping.form == Grouping::Form::ragged_k && encoding.scale && block_extent != whole_axis &&
        divide_up(total, groups) > blocks * block_extent) {
      total = groups * blocks * block_extent;
    }
  };
  limit_by(problem.a_encoding, problem.a_encoding.block.columns, grouping.scale_blocks[0]);
  limit_by(problem.b_encoding, problem.b_encoding.block.rows, grouping.scale_blocks[1]);
  const std::int64_t unit = grouping.is_padded ? Grouping::padding : 1;
  const auto start = [&, units = total / unit](std::int64_t index) {
    return (units / groups * index + std::min(index, units % groups)) * unit;
  };
  return {start(group), start(group + 1)};
}

std::int64_t Trial::source_row(std::int64_t row) const {
  const auto& grouping = request_.problem.grouping;
  constexpr std::int64_t scattering_prime = 7919;
  return grouping && grouping->rows ? row * scattering_prime % grouping->source_rows : row;
}

// An integer has no NaN, and any value of it could be right by chance.
void Trial::spoil_out() {
  const auto& epilogue = request_.problem.epilogue;
  for (std::size_t i = 0; i < (epilogue ? epilogue->outputs.size() : 1); ++i)
    fill_from(output(i), std::array{is_integer(output(i).dtype) ? 77 : std::nan("")});
}

void Trial::fill_exactly() {
  if (std::exchange(is_exact_, true)) return;
  const Problem& problem = request_.problem;
  random_.seed(2);  // The epilogue inputs have had the default seed.
  fill_operand(problem.a, problem.a_encoding);
  fill_operand(problem.b, problem.b_encoding);
}

void Trial::fill_with_noise() {
  is_exact_ = false;
  const Problem& problem = request_.problem;
  const auto fill = [this](const Layout& layout, const Encoding& encoding) {
    if (encoding.storage == Storage::packed) return;
    std::normal_distribution<double> noise(0, size_bytes(layout.dtype) == 1 ? 32 : 1);
    arrays_.at(slots_.at(&layout)).fill([&] { return noise(random_); });
  };
  fill(problem.a, problem.a_encoding);
  fill(problem.b, problem.b_encoding);
}

}  // namespace tilemul::runtime
