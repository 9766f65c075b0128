#include "cpu/trial.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "core/arithmetic.hpp"
#include "core/config/table.hpp"
#include "cpu/processor.hpp"
#include "reference/encoding.hpp"

namespace tilemul::test {

void for_each_isa(const std::function<void()>& body) {
  const auto row = std::ranges::find(config::rows(), "isa", &config::Row::name);
  for (const std::string_view isa : row->choices) {
    try {
      if (cpu::instruction_set(isa).name != isa) continue;
    } catch (const Error&) {
      continue;  // The conformance suite reports the missing ones.
    }
    const config::Patch patch("isa", std::string(isa), config::Scope::cpu);
    SCOPED_TRACE(isa);
    body();
  }
}

GuardedMatrix::GuardedMatrix(DType dtype, std::int64_t rows, std::int64_t columns, bool column_major,
                             Guard guard)
    : view(nullptr, dtype, {rows, columns}, column_major ? Axes{1, rows} : Axes{columns, 1}, Device::cpu()),
      bytes_(rows * columns * size_bytes(dtype)) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t open_bytes = round_up(bytes_, page);
  mapped_bytes_ = open_bytes + 2 * page;
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* const open = static_cast<std::byte*>(mapping_) + page;
  if (mapping_ == MAP_FAILED || mprotect(open, open_bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  view.data = guard == Guard::before ? open : open + open_bytes - bytes_;
}

GuardedMatrix::~GuardedMatrix() { munmap(mapping_, mapped_bytes_); }

std::byte* GuardedMatrix::element(std::int64_t row, std::int64_t column) const {
  return static_cast<std::byte*>(view.data) +
         (row * view.strides[0] + column * view.strides[1]) * size_bytes(view.dtype);
}

void GuardedMatrix::fill(const std::function<double(std::int64_t, std::int64_t)>& value) {
  for (std::int64_t row = 0; row < view.shape[0]; ++row) {
    for (std::int64_t column = 0; column < view.shape[1]; ++column) {
      reference::encode(view.dtype, value(row, column), element(row, column));
    }
  }
}

void GuardedMatrix::fill_randomly(unsigned seed) {
  std::minstd_rand random(seed);
  const double scale = is_integer(view.dtype) ? 1e-3 : 1e-5;
  fill([&](auto, auto) { return (static_cast<double>(random() % 255'001) - 128'000) * scale; });
}

void GuardedMatrix::poison() { std::memset(view.data, 0xff, bytes_); }

double GuardedMatrix::at(std::int64_t row, std::int64_t column) const {
  return reference::decode(view.dtype, element(row, column));
}

std::string GuardedMatrix::bytes() const { return {static_cast<const char*>(view.data), bytes_}; }

testing::AssertionResult every_kernel_passes(const Operand& a, const Operand& b, GuardedMatrix& out,
                                             const std::function<bool()>& is_right) {
  const Explanation explanation = explain(a, b, out.view);
  for (const Candidate& candidate : explanation.candidates) {
    out.poison();
    const Description call = describe(a, b, out.view, {.kernel = candidate.kernel});
    const Plan plan(call.problem, call.options);
    const std::size_t bytes = round_up(plan.workspace_bytes(), Workspace::alignment_bytes);
    const GuardedMatrix workspace(DType::int8, 1, static_cast<std::int64_t>(bytes));
    plan.run(call.arguments, {workspace.view.data, bytes});
    if (!is_right()) {
      return testing::AssertionFailure() << candidate.kernel << " is wrong for " << explanation.problem;
    }
  }
  return testing::AssertionResult(!explanation.candidates.empty());
}

testing::AssertionResult every_kernel_is_exact(GuardedMatrix& a, GuardedMatrix& b, GuardedMatrix& out) {
  // Rows of A repeat with one prime period and columns of B with another, so the oracle is quick at any size.
  constexpr int row_period = 13;
  constexpr int column_period = 17;
  const auto a_value = [](std::int64_t row, std::int64_t k) {
    return (row % row_period * 5 + k * k % 31) % 15 - 7;
  };
  const auto b_value = [](std::int64_t k, std::int64_t column) {
    return (column % column_period * 3 + k * k % 29) % 19 - 9;
  };
  a.fill(a_value);
  b.fill(b_value);
  std::int64_t sums[row_period][column_period] = {};
  for (int row = 0; row < std::min<std::int64_t>(row_period, out.view.shape[0]); ++row) {
    for (int column = 0; column < column_period; ++column) {
      for (std::int64_t k = 0; k < a.view.shape[1]; ++k)
        sums[row][column] += a_value(row, k) * b_value(k, column);
    }
  }
  out.fill(
      [&](std::int64_t row, std::int64_t column) { return sums[row % row_period][column % column_period]; });
  const std::string expected = out.bytes();
  return every_kernel_passes(a.view, b.view, out, [&] { return out.bytes() == expected; });
}

}  // namespace tilemul::test
