// A problem's arrays, made up for the tuner, which never touches the caller's.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "core/arrays.hpp"
#include "runtime/tuning/pattern_array.hpp"

namespace tilemul::runtime {

// Why no arrays can be made up for this problem. Empty if they can.
[[nodiscard]] std::string_view obstacle_to_trial(const Problem& problem);

// At first it holds small whole numbers and powers of two, whose sums every kernel forms exactly.
class Trial {
 public:
  // Every scalar that is not fixed at 1.
  static constexpr int factor = 2;

  Trial(Backend& backend, const Request& request);

  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // The caller's, but with contiguous indices. Kernels must be built for this one.
  [[nodiscard]] const Request& request() const { return request_; }

  // Successive runs should take successive copies of b, which is then as cold as a model's weights are.
  [[nodiscard]] int copies() const { return copies_; }
  void run(const Steps& steps, int copy, void* workspace, Stream stream) const;

  // For a Layout within request().problem.
  [[nodiscard]] const PatternArray& array(const Layout& layout) const {
    return arrays_.at(slots_.at(&layout));
  }
  [[nodiscard]] const PatternArray& array(int slot) const { return arrays_.at(slot); }

  // Groups are of one size. This is the range of the ragged axis that one covers.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> range_of(std::int64_t group) const;
  [[nodiscard]] std::int64_t source_row(std::int64_t row) const;
  [[nodiscard]] static std::int64_t reordered(std::int64_t column, std::int64_t columns) {
    return columns - 1 - column;
  }

  // Of `out` or a further result. The first is the problem's own.
  [[nodiscard]] const Layout& output(std::size_t index) const;

  // So that an element which a kernel leaves out is seen.
  void spoil_out();

  // The same numbers each time.
  void fill_exactly();

  // For timing: the power that a multiply draws, and so the clock, depends on its data.
  void fill_with_noise();

 private:
  void fill_from(const Layout& layout, std::span<const double> values);
  void fill_operand(const Layout& layout, const Encoding& encoding);
  void fill_arguments(const EpilogueLayouts& epilogue);
  const void* upload(const ProblemArray& vector);

  Backend& backend_;
  Request request_;
  int copies_ = 1;
  bool is_exact_ = false;
  std::map<int, PatternArray> arrays_;  // By slot.
  std::map<const Layout*, int> slots_;  // A program may read one argument through several layouts.
  std::deque<Scratch> vectors_;
  Values values_ = values_of({});  // Of the slots that have no pattern.
  std::minstd_rand random_;
};

}  // namespace tilemul::runtime
