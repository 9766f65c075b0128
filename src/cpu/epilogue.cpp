// A product's partial results lie matrix by matrix, and within a matrix reduction by reduction.
#include "cpu/epilogue.hpp"

#include <cstring>

#include "core/group_axes.hpp"
#include "formats/host.hpp"

namespace tilemul::cpu {
namespace {

using Reduced = EpilogueCode::Reduced;

std::byte* address_of(const Product& product, const EpilogueCode::Array& array, std::int64_t batch) {
  if (!array.layout)
    return reinterpret_cast<std::byte*>(const_cast<Value*>(product.slots.values + array.slot));
  auto* const data = static_cast<std::byte*>(product.slots.out(array.slot));
  return batch == 0 ? data : matrix_of(product.schedule->problem, *array.layout, data, batch).data;
}

std::byte* address_of(const Product& product, const Access& access, std::int64_t batch) {
  return address_of(product, product.schedule->epilogue.arrays[access.array], batch) + access.offset;
}

// The partial results of one reduction of one matrix.
struct Parts {
  Parts(const EpilogueCode& code, const Reduced& reduced, std::int64_t rows, std::int64_t columns)
      : count(reduced.parts_per_segment *
              (reduced.is_along ? divide_up(columns, segment_columns) : divide_up(rows, segment_rows))),
        stride(round_up((reduced.is_along ? rows : columns) * code.real_bytes, cache_line_bytes)),
        bytes(count * stride * (reduced.kind == ResultForm::Kind::logsumexp ? 2 : 1)) {}

  std::int64_t count;
  std::int64_t stride;
  std::int64_t bytes;
};

std::int64_t matrix_bytes(const EpilogueCode& code, std::int64_t rows, std::int64_t columns) {
  std::int64_t bytes = 0;
  for (const Reduced& reduced : code.reductions) bytes += Parts(code, reduced, rows, columns).bytes;
  return bytes;
}

// Calls visit(reduced, partials, count of parts) for each reduction.
template <class Visit>
void for_each_reduction(const Product& product, std::int64_t batch, const Visit& visit) {
  const EpilogueCode& code = product.schedule->epilogue;
  const std::int64_t rows = product.rows.count;
  const std::int64_t columns = product.columns.count;
  std::byte* next = product.partials + (batch - product.batches.first) * matrix_bytes(code, rows, columns);
  for (const Reduced& reduced : code.reductions) {
    const Parts parts(code, reduced, rows, columns);
    visit(reduced, Partials{std::exchange(next, next + parts.bytes), parts.stride}, parts.count);
  }
}

void fill(std::byte* to, std::int64_t stride, std::int64_t count, DType dtype, std::uint64_t bits) {
  const int size = size_bytes(dtype);
  if (bits == 0 && stride == size) {
    std::memset(to, 0, count * size);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * stride, &bits, size);
}

// The lines that a reduction leaves, in its result.
struct Lines {
  Lines(const Product& product, const Reduced& reduced, std::int64_t batch)
      : range(reduced.is_along ? product.rows : product.columns),
        stride(reduced.is_along ? reduced.access.row_stride : reduced.access.column_stride),
        first(address_of(product, reduced.access, batch) + range.first * stride) {}

  Range range;
  std::int64_t stride;
  std::byte* first;
};

}  // namespace

// NOLINTNEXTLINE(*-member-init): each entry is set before it is read, and clearing them would cost every
// tile.
TileEpilogue::TileEpilogue(const Product& product, std::int64_t batch, std::byte* scratch)
    : code_(product.schedule->epilogue) {
  chunk_.values = values_.data();
  chunk_.arrays = arrays_.data();
  chunk_.buffers = scratch + product.schedule->scratch.values;
  std::byte** address = arrays_.data();
  for (const EpilogueCode::Array& array : code_.arrays) *address++ = address_of(product, array, batch);
  if (code_.reductions.empty()) return;
  chunk_.partials = partials_.data();
  chunk_.origin_row = product.rows.first;
  chunk_.origin_column = product.columns.first;
  Partials* next = partials_.data();
  for_each_reduction(product, batch,
                     [&next](const Reduced&, Partials each, std::int64_t) { *next++ = each; });
}

void TileEpilogue::finish(const Strip& strip) {
  const std::int64_t sum_bytes = strip.dtype == DType::int64 || strip.dtype == DType::float64 ? 8 : 4;
  const Pass* const end = code_.passes.data() + code_.passes.size();
  chunk_.sums_dtype = strip.dtype;
  for (std::int64_t column = 0; column < strip.columns; column += code_.chunk_columns) {
    chunk_.first_column = strip.first_column + column;
    chunk_.columns = std::min(strip.columns - column, code_.chunk_columns);
    chunk_.row_bytes = round_up(chunk_.columns * code_.real_bytes, cache_line_bytes);
    const std::int64_t most_rows = code_.chunk_bytes / chunk_.row_bytes;
    const Pass* pass = code_.passes.data();
    for (std::int64_t row = 0; row < strip.rows; row += chunk_.rows) {
      chunk_.first_row = strip.first_row + row;
      chunk_.rows = std::min(strip.rows - row, most_rows);
      const std::byte* const sums = strip.sums + row * strip.stride + column * sum_bytes;
      values_[0] = {sums, strip.stride};
      values_[1] = {sums + strip.up_offset, strip.stride};
      for (; pass != end; ++pass) pass->run(*pass, chunk_);
      pass = code_.passes.data() + code_.shared_passes;
    }
  }
}

void clear_tile(const Product& product, std::int64_t batch, Range rows, Range columns) {
  for (const auto& [access, block_columns, bits] : product.schedule->epilogue.stored) {
    std::byte* const first =
        address_of(product, access, batch) + columns.first / block_columns * access.column_stride;
    for (std::int64_t row = rows.first; row < rows.end(); ++row) {
      fill(first + row * access.row_stride, access.column_stride, divide_up(columns.count, block_columns),
           access.dtype, bits);
    }
  }
}

std::int64_t partials_bytes(const Product& product) {
  if (product.is_gap) return 0;
  return product.batches.count *
         matrix_bytes(product.schedule->epilogue, product.rows.count, product.columns.count);
}

std::int64_t most_partials_bytes(const Schedule& schedule) {
  const Problem& problem = schedule.problem;
  const EpilogueCode& code = schedule.epilogue;
  const std::int64_t count = problem.batch_count();
  if (batched_arrays(problem).out) return count * matrix_bytes(code, problem.m, problem.n);
  // Each ragged group may end in a part of a segment, or of a cache line, as a group of one line does.
  const bool by_rows = (problem.grouping->form == Grouping::Form::ragged_m) != schedule.swapped;
  return matrix_bytes(code, problem.m, problem.n) +
         count * matrix_bytes(code, by_rows ? 1 : problem.m, by_rows ? problem.n : 1);
}

void finish_reductions(const Product& product) {
  const EpilogueCode& code = product.schedule->epilogue;
  for (std::int64_t batch = product.batches.first; batch < product.batches.end(); ++batch) {
    if (product.is_gap) {
      for (const Reduced& reduced : code.reductions) {
        if (!reduced.has_gaps) continue;
        const Lines lines(product, reduced, batch);
        fill(lines.first, lines.stride, lines.range.count, code.real, 0);
      }
      continue;
    }
    for_each_reduction(product, batch, [&](const Reduced& reduced, Partials partials, std::int64_t parts) {
      const Lines lines(product, reduced, batch);
      product.schedule->kernels.epilogue.fold(
          {reduced.kind, code.real, partials, parts, lines.range.count, lines.first, lines.stride});
    });
  }
}

float store_block_scale(const ResultForm& form, float largest, std::byte* to) {
  const std::uint32_t bits = formats::choose_scale<formats::Host>(
      form.scale_dtype, form.power_of_two, largest, formats::largest_value(*form.dtype));
  fill(to, 0, 1, form.scale_dtype, bits);
  return formats::widen<formats::Host>(form.scale_dtype, bits);
}

}  // namespace tilemul::cpu
