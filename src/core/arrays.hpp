// The arrays of a Problem as one list, so that each rule about memory is written once for all of them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/footprint.hpp"
#include "core/steps.hpp"

namespace tilemul {

// As the caller knows it: "bias", or "b.scale". Joined only for a message.
struct ArrayName {
  ArrayName() = default;
  ArrayName(const char* whole, const char* member = nullptr)  // NOLINT(google-explicit-constructor)
      : subject(whole), part(member) {}

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator std::string() const { return part == nullptr ? subject : std::string(subject) + '.' + part; }

  const char* subject;
  const char* part;  // Null for the subject itself.
};

// "out", and then "results[0]" and so on.
[[nodiscard]] const char* output_name(std::size_t output);

struct ProblemArray {
  // The axis along which a compact format wants contiguous, aligned runs.
  enum class Run : std::uint8_t { none, along_rows, along_columns };

  ArrayName name;
  const Layout* layout;
  std::int64_t rows;  // As stored: blocks of scales, or bytes of codes.
  std::int64_t columns;
  int slot;
  int alignment_bytes;
  bool is_batched;  // False only for the arrays of a grouped multiply that have no group axis.
  bool is_gated;    // Whether it may have an up_offset.
  bool has_elements;
  bool is_written;
  // An input and an output that both have this may be one array, if their layouts are equal.
  bool may_be_in_place;
  Run run;
  Footprint footprint;  // At address 0. It means something only if there are elements.
};

// Of the problem's arrays those that it has, with the written ones last. Allocates nothing. The problem must
// outlive it.
class ProblemArrays {
 public:
  explicit ProblemArrays(const Problem& problem);

  ProblemArrays(const ProblemArrays&) = delete;
  ProblemArrays& operator=(const ProblemArrays&) = delete;

  [[nodiscard]] const ProblemArray* begin() const { return arrays_.data(); }
  [[nodiscard]] const ProblemArray* end() const { return arrays_.data() + count_; }

  // For check_arguments(), which needs no Layout. It takes a fraction of this list's memory.
  [[nodiscard]] std::vector<ProblemArray> without_layouts() const;

 private:
  struct Side;

  // Clearing these would take as long as listing a dense problem's arrays.
  union Unset {
    Unset() {}  // NOLINT(modernize-use-equals-default)
    Layout layout;
  };

  ProblemArray& add(const ArrayName& name, const Layout& layout, std::int64_t rows, std::int64_t columns,
                    int slot, bool is_batched);
  void add_vector(ArrayName name, IndexLayout index, std::int64_t extent, int slot);
  void add_encoded(const Side& side);
  void add_groups();
  void add_epilogue();

  static constexpr std::size_t max_vectors = 6;  // Two orders, offsets, rows, alpha and out_scale.
  static constexpr std::size_t max_arrays = 14 + max_vectors + (slot_count - slot_arguments);

  const Problem& problem_;
  bool has_batches_;
  std::size_t count_ = 0;
  std::size_t vector_count_ = 0;
  std::array<ProblemArray, max_arrays> arrays_;
  std::array<Unset, max_vectors> vectors_;
};

}  // namespace tilemul
