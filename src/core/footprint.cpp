// Both kinds of overlap come down to one question: can one member of each of some progressions add up to a
// number within a given window? A depth-first search answers it, largest step first.
#include "core/footprint.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"

namespace tilemul {
namespace {

constexpr int max_search_steps = 1 << 18;

class Sum {
 public:
  void add(Progression term) {
    if (term.step_bytes == 0 || term.last == 0) return;
    std::size_t place = count_++;
    for (; place > 0 && terms_[place - 1].step_bytes > term.step_bytes; --place)
      terms_[place] = terms_[place - 1];
    terms_[place] = term;
  }

  // Whether the sum can lie in [low, high].
  Overlap reaches(std::int64_t low, std::int64_t high) {
    fuse();
    for (std::size_t i = 0; i < count_; ++i)
      reach_[i + 1] = reach_[i] + terms_[i].step_bytes * terms_[i].last;
    if (search(count_, low, high)) return Overlap::yes;
    return steps_left_ < 0 ? Overlap::undecided : Overlap::no;
  }

 private:
  // A term that only continues a finer one, leaving no gap, becomes part of it.
  void fuse() {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      const Progression term = terms_[i];
      const auto continued = [term](const Progression& finer) {
        return term.step_bytes % finer.step_bytes == 0 &&
               term.step_bytes / finer.step_bytes <= finer.last + 1;
      };
      Progression* const end = terms_.data() + kept;
      if (Progression* const finer = std::find_if(terms_.data(), end, continued); finer != end) {
        finer->last += term.step_bytes / finer->step_bytes * term.last;
      } else {
        terms_[kept++] = term;
      }
    }
    count_ = kept;
  }

  // The coarser terms add up to a multiple of their common divisor, and the finer ones must bridge the rest.
  [[nodiscard]] bool divisors_allow(std::size_t count, std::int64_t low, std::int64_t high) const {
    std::int64_t divisor = 0;
    for (std::size_t i = count; i-- > 0;) {
      divisor = std::gcd(divisor, terms_[i].step_bytes);
      if (high - high % divisor + reach_[i] < low) return false;
    }
    return true;
  }

  // The finer terms must be able to make up the rest. Moreover, any solution can trade members of the next
  // term for members of this one, until this one is nearly full or the next is nearly empty.
  [[nodiscard]] std::int64_t least_to_try(std::size_t index, std::int64_t low) const {
    const Progression term = terms_[index];
    const auto least_beside = [&](std::int64_t finer_reach) {
      return divide_up(std::max<std::int64_t>(low - finer_reach, 0), term.step_bytes);
    };
    if (index == 0) return least_beside(0);
    const Progression next = terms_[index - 1];
    const std::int64_t divisor = std::gcd(term.step_bytes, next.step_bytes);
    const std::int64_t nearly_full = term.last - next.step_bytes / divisor + 1;
    const std::int64_t nearly_empty = std::min(next.last, term.step_bytes / divisor - 1);
    return std::max(least_beside(reach_[index]),
                    std::min(nearly_full, least_beside(reach_[index - 1] + nearly_empty * next.step_bytes)));
  }

  // NOLINTNEXTLINE(misc-no-recursion): one level for each term.
  bool search(std::size_t count, std::int64_t low, std::int64_t high) {
    if (high < 0 || low > reach_[count]) return false;
    if (count == 0) return true;
    if (!divisors_allow(count, low, high)) return false;
    const auto [step, last] = terms_[count - 1];
    const std::int64_t least = least_to_try(count - 1, low);
    for (std::int64_t x = std::min(last, high / step); x >= least && --steps_left_ >= 0; --x) {
      if (search(count - 1, low - x * step, high - x * step)) return true;
    }
    return false;
  }

  static constexpr std::size_t max_terms = std::size_t{2} * Footprint::max_axes;

  std::array<Progression, max_terms> terms_{};       // Finest first.
  std::array<std::int64_t, max_terms + 1> reach_{};  // The largest sum of the first so many terms.
  std::size_t count_ = 0;
  int steps_left_ = max_search_steps;
};

// True of every ordinary array: each axis steps over all that the finer ones cover.
bool is_nested(std::span<const Progression> axes) {
  for (const Progression& axis : axes) {
    std::int64_t finer_reach = 0;
    for (const Progression& other : axes) {
      if (&other != &axis && other.step_bytes <= axis.step_bytes)
        finer_reach += other.step_bytes * other.last;
    }
    if (axis.step_bytes <= finer_reach) return false;
  }
  return true;
}

}  // namespace

Overlap overlap(const Footprint& first, const Footprint& second) {
  // Walk up from the lowest byte of one and down from the highest byte of the other.
  const std::uint64_t distance =
      second.begin() + static_cast<std::uint64_t>(second.span_bytes()) - 1 - first.begin();
  if (distance > static_cast<std::uint64_t>(first.span_bytes() + second.span_bytes() - 2)) return Overlap::no;
  Sum sum;
  for (const Progression& axis : first.axes()) sum.add(axis);
  for (const Progression& axis : second.axes()) sum.add(axis);
  const auto high = static_cast<std::int64_t>(distance);
  return sum.reaches(high - (first.element_bytes() - 1) - (second.element_bytes() - 1), high);
}

Overlap self_overlap(const Footprint& footprint) {
  const std::span<const Progression> axes = footprint.axes();
  if (is_nested(axes)) return Overlap::no;
  if (std::ranges::count(axes, 0, &Progression::step_bytes) > 0) return Overlap::yes;
  // Two indices first differ along some axis, by 1 to `last`. Along later ones they differ by -last to last.
  for (std::size_t leading = 0; leading < axes.size(); ++leading) {
    Sum sum;
    sum.add({axes[leading].step_bytes, axes[leading].last - 1});
    std::int64_t target = -axes[leading].step_bytes;
    for (const Progression& axis : axes.subspan(leading + 1)) {
      sum.add({axis.step_bytes, 2 * axis.last});
      target += axis.step_bytes * axis.last;
    }
    if (const Overlap found = sum.reaches(target, target); found != Overlap::no) return found;
  }
  return Overlap::no;
}

}  // namespace tilemul
