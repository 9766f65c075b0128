// Multiplies on matrices that lie against inaccessible pages, at each instruction set that the machine has.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "support.hpp"

namespace tilemul::test {

inline constexpr std::array input_dtypes{DType::float64, DType::float32, DType::float16, DType::bfloat16,
                                         DType::int8};

// Calls `body` once for each, with the `isa` setting patched.
void for_each_isa(const std::function<void()>& body);

enum class Guard { after, before };

// Dense. Touching the byte just after it, or just before it, ends the process.
class GuardedMatrix {
 public:
  GuardedMatrix(DType dtype, std::int64_t rows, std::int64_t columns, bool column_major = false,
                Guard guard = Guard::after);
  ~GuardedMatrix();
  GuardedMatrix(const GuardedMatrix&) = delete;
  GuardedMatrix& operator=(const GuardedMatrix&) = delete;

  void fill(const std::function<double(std::int64_t row, std::int64_t column)>& value);
  void fill_randomly(unsigned seed);
  void poison();

  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const;
  [[nodiscard]] std::string bytes() const;

  MutableView view;

 private:
  [[nodiscard]] std::byte* element(std::int64_t row, std::int64_t column) const;

  std::size_t bytes_;
  std::size_t mapped_bytes_;
  void* mapping_;
};

// Runs every kernel that explain() lists, in a guarded workspace, and asks `is_right` after each.
testing::AssertionResult every_kernel_passes(const Operand& a, const Operand& b, GuardedMatrix& out,
                                             const std::function<bool()>& is_right);

// Whether they all give the exact product of small integers.
testing::AssertionResult every_kernel_is_exact(GuardedMatrix& a, GuardedMatrix& b, GuardedMatrix& out);

}  // namespace tilemul::test
