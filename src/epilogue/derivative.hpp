// The backward pass of an epilogue program, as another program. That one reads no product: whatever it needs
// of the forward pass it reads from stored results, or computes again from them.
#pragma once

#include "core/epilogue_program.hpp"

namespace tilemul {

struct GradientRequest {
  bool of_product = false;
  // For each argument. Unset: no gradient. Otherwise the axis to sum it along, -1 or -2, or 0 for none.
  std::vector<std::optional<int>> of_arguments{};
  std::vector<bool> is_scalar{};  // For each argument: whether it has one element.
  // For each result. A max passes no gradient on, since that needs the count of its ties. Its caller stores
  // the values too, and gives the gradient to them.
  std::vector<bool> has_gradient{};
  std::vector<bool> is_stored{};  // Whether that matrix may be read in place of computing it.
};

struct Derivative {
  // What one of its arguments is. A reduction has its reduced axis back, with an extent of 1.
  struct Source {
    enum class Kind : std::uint8_t { argument, result, gradient };  // The last is a result's.

    Kind kind = Kind::argument;
    std::size_t index = 0;

    bool operator==(const Source&) const = default;
  };

  // One of its results is a term of the gradient of an input of the forward program, or else of the product.
  // A table's is that of the rows which were taken, at the product's width.
  struct Term {
    std::optional<std::size_t> input;
    std::size_t result = 0;
  };

  // It may have no results, or pass an Epilogue's limits. Its n is the forward program's.
  EpilogueProgram program;
  std::vector<Source> sources{};
  std::vector<Term> terms{};  // What has none has a gradient of zero.
  // A scalar argument by which the product's gradient is yet to be multiplied, as the next multiply's alpha.
  std::optional<std::size_t> factor{};

  [[nodiscard]] bool fits_a_kernel() const;
};

// The further result, of this type, that the program must store for its derivative. Unset if the stored ones
// are enough, and otherwise enough by itself. It is the last value that is linear in the product, such as an
// activation's input.
[[nodiscard]] std::optional<EpilogueProgram::Result> result_to_keep(const EpilogueProgram& program,
                                                                    const GradientRequest& request,
                                                                    DType dtype);

[[nodiscard]] Derivative differentiate(const EpilogueProgram& program, const GradientRequest& request);

}  // namespace tilemul
