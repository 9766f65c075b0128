#include "cpu/steps.hpp"

#include <limits>
#include <utility>
#include <vector>

#include "cpu/epilogue.hpp"
#include "cpu/sharing.hpp"

namespace tilemul::cpu {
namespace {

std::byte* aligned(void* workspace) {
  const auto address = reinterpret_cast<std::uintptr_t>(workspace);
  return static_cast<std::byte*>(workspace) + (round_up(address, std::uintptr_t{cache_line_bytes}) - address);
}

Product whole_product(const Schedule& schedule, Slots slots) {
  const Problem& problem = schedule.problem;
  return {.schedule = &schedule,
          .slots = slots,
          .batches = {0, problem.batch_count()},
          .rows = {0, problem.m},
          .columns = {0, problem.n},
          .depth = {0, problem.k},
          .is_gap = false,
          .tiling = schedule.tiling,
          .task_cycles = 0,
          .first_task = 0,
          .partials = nullptr};
}

// Schedules that share the threads, and a workspace: each thread's scratch, the partial results of
// reductions, and then the products.
class SharedSchedules {
 public:
  SharedSchedules(std::span<const Recipe> recipes, int threads, std::int64_t most_products)
      : threads_(threads), most_products_(most_products) {
    std::array<std::int64_t, 2> partials{};  // Some groups may be swapped, and others not.
    for (const Recipe& recipe : recipes) {
      const Schedule& schedule = schedules_.emplace_back(make_shared_schedule(recipe, threads));
      scratch_bytes_ = std::max(scratch_bytes_, schedule.scratch.bytes);
      std::int64_t& most = partials.at(recipe.swapped ? 1 : 0);
      most = std::max(most, most_partials_bytes(schedule));
    }
    partials_bytes_ = partials[0] + partials[1];
  }

  [[nodiscard]] std::span<const Schedule> schedules() const { return schedules_; }

  // The entries of a list have no programs, so all the schedules agree.
  [[nodiscard]] bool reduces() const { return !schedules_.front().epilogue.reductions.empty(); }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return cache_line_bytes + threads_ * scratch_bytes_ + partials_bytes_ + most_products_ * sizeof(Product);
  }

  // Calls list(add), which calls add(product) for each.
  template <class List>
  void run(void* workspace, const List& list) const {
    std::byte* const scratch = aligned(workspace);
    std::byte* partials = scratch + threads_ * scratch_bytes_;
    auto* const first = reinterpret_cast<Product*>(partials + partials_bytes_);
    Product* end = first;
    list([&end](const Product& product) { std::construct_at(end++, product); });
    const std::span products(first, end);
    if (reduces()) {
      for (Product& product : products)
        product.partials = std::exchange(partials, partials + partials_bytes(product));
    }
    run_products(products, share_by_cost(products, threads_), scratch, scratch_bytes_);
    if (reduces()) std::ranges::for_each(products, finish_reductions);
  }

 private:
  std::vector<Schedule> schedules_;
  int threads_;
  std::int64_t most_products_;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t partials_bytes_ = 0;
};

class GroupedMultiply {
 public:
  // A masked group may leave a gap of its own, and ragged ones leave one after the last.
  GroupedMultiply(std::span<const Recipe> recipes, const Grouping& grouping, int threads)
      : grouping_(grouping), shared_(recipes, threads, 2 * recipes.front().problem.batch_count() + 1) {}

  [[nodiscard]] std::size_t workspace_bytes() const { return shared_.workspace_bytes(); }

  void run(Slots slots, void* workspace) const {
    const Schedule& any = shared_.schedules().front();
    const std::int64_t total = ragged_range(whole_product(any, slots)).count;
    shared_.run(workspace, [&](const auto& add) {
      const auto add_gap = [&](std::int64_t group, std::int64_t first) {
        Product gap = part_of(any, slots, group, {first, total - first});
        gap.is_gap = true;
        if (first < total) add(gap);
      };
      const bool masked = grouping_.form == Grouping::Form::masked;
      const bool along_k = grouping_.form == Grouping::Form::ragged_k;
      std::int64_t end = 0;
      for (std::int64_t group = 0; group < any.problem.batch_count(); ++group) {
        const std::int64_t first = masked ? 0 : end;
        end = index_at(slots[slot_offsets], grouping_.offsets, group);
        if (end > first || along_k) {
          add(cheapest(slots, group, {first, end - first}));
        } else if (shared_.reduces()) {
          finish_reductions(part_of(any, slots, group, {first, 0}));
        }
        if (masked) add_gap(group, end);
      }
      if (!masked && !along_k) add_gap(0, end);
    });
  }

 private:
  [[nodiscard]] Range Product::*ragged_axis(const Schedule& schedule) const {
    if (grouping_.form == Grouping::Form::ragged_k) return &Product::depth;
    return (grouping_.form == Grouping::Form::ragged_n) != schedule.swapped ? &Product::columns
                                                                            : &Product::rows;
  }

  [[nodiscard]] Range ragged_range(const Product& product) const {
    return product.*ragged_axis(*product.schedule);
  }

  [[nodiscard]] Product part_of(const Schedule& schedule, Slots slots, std::int64_t group,
                                Range range) const {
    Product product = whole_product(schedule, slots);
    product.batches = {group, 1};
    product.*ragged_axis(schedule) = range;
    return product;
  }

  [[nodiscard]] Product cheapest(Slots slots, std::int64_t group, Range range) const {
    Product best{};
    double least = std::numeric_limits<double>::infinity();
    for (const Schedule& schedule : shared_.schedules()) {
      const Product product = part_of(schedule, slots, group, range);
      const double cycles =
          product_cycles(schedule, {product.rows.count, product.columns.count, product.depth.count});
      if (cycles < std::exchange(least, std::min(least, cycles))) best = product;
    }
    return best;
  }

  Grouping grouping_;
  SharedSchedules shared_;
};

// One step, with one buffer. `run` takes the slots and that buffer.
template <class Run>
Steps one_step(std::size_t buffer_bytes, Run run) {
  Steps steps;
  steps.add([buffer = steps.add_buffer(buffer_bytes), body = std::move(run)](const Frame& frame) {
    body(frame.slots, frame[buffer]);
  });
  return steps;
}

}  // namespace

Steps multiply_steps(const Recipe& recipe, int most_threads) {
  const Schedule schedule = make_schedule(recipe, most_threads);
  const std::size_t bytes =
      cache_line_bytes + schedule.threads * schedule.scratch.bytes + most_partials_bytes(schedule);
  return one_step(bytes, [schedule](Slots slots, void* workspace) {
    Product whole = whole_product(schedule, slots);
    whole.partials = aligned(workspace) + schedule.threads * schedule.scratch.bytes;
    std::array<Product, 6> parts;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    run_products(schedule.tapers ? taper(whole, parts) : std::span(&whole, 1), schedule.threads,
                 aligned(workspace), schedule.scratch.bytes);
    if (!schedule.epilogue.reductions.empty()) finish_reductions(whole);
  });
}

Steps grouped_steps(std::span<const Recipe> recipes, int most_threads) {
  const Recipe& any = recipes.front();
  const GroupedMultiply grouped(recipes, any.problem.grouping.value_or(Grouping{}),
                                useful_threads(total_cycles(any), most_threads));
  return one_step(grouped.workspace_bytes(), std::bind_front(&GroupedMultiply::run, grouped));
}

Steps list_steps(std::span<const Recipe> recipes, int most_threads) {
  double cycles = 0;
  for (const Recipe& recipe : recipes) cycles += total_cycles(recipe);
  const SharedSchedules shared(recipes, useful_threads(cycles, most_threads), std::ssize(recipes));
  return one_step(shared.workspace_bytes(), [shared](Slots slots, void* workspace) {
    shared.run(workspace, [&](const auto& add) {
      for (std::size_t i = 0; i < shared.schedules().size(); ++i)
        add(whole_product(shared.schedules()[i], slots.of_entry(i)));
    });
  });
}

}  // namespace tilemul::cpu
