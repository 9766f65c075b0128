#include "cpu/sharing.hpp"

#include <functional>

#include "cpu/loops.hpp"
#include "cpu/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

constexpr double tasks_per_thread = 6;

// Filling a gap costs about as much as the epilogue alone.
double cycles_of(const Product& product, std::int64_t rows, std::int64_t columns) {
  return product_cycles(*product.schedule, {rows, columns, product.is_gap ? 0 : product.depth.count});
}

void cut(Product& product, double most_cycles) {
  const Schedule& schedule = *product.schedule;
  std::int64_t down = divide_up(product.rows.count, schedule.tiling.rows);
  std::int64_t across = divide_up(product.columns.count, schedule.tiling.columns);
  while (true) {
    const std::int64_t rows = round_up(divide_up(product.rows.count, down), schedule.row_step);
    const std::int64_t columns = round_up(divide_up(product.columns.count, across), schedule.column_step);
    const double cycles =
        cycles_of(product, std::min(rows, product.rows.count), std::min(columns, product.columns.count));
    const bool by_columns = columns > schedule.column_step;
    const bool by_rows = rows > direct_tile_rows;
    if (cycles <= most_cycles || (!by_columns && !by_rows)) {
      product.tiling = {rows, columns, tiles_per_task(cycles)};
      product.task_cycles =
          cycles * static_cast<double>(std::min(product.tiling.tiles_per_task, product.tiles()));
      return;
    }
    (by_columns && (columns >= rows || !by_rows) ? across : down) *= 2;
  }
}

class ProductTasks final : public Tasks {
 public:
  ProductTasks(std::span<const Product> products, std::byte* scratch, std::int64_t scratch_bytes)
      : products_(products), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

  void run(std::int64_t task, int slot) const noexcept override {
    const Product& product = *(std::ranges::upper_bound(products_, task, {}, &Product::first_task) - 1);
    const std::int64_t each = product.tiling.tiles_per_task;
    run_tiles(product, Range{0, product.tiles()}.part((task - product.first_task) * each, each),
              scratch_ + slot * scratch_bytes_);
  }

 private:
  std::span<const Product> products_;
  std::byte* scratch_;
  std::int64_t scratch_bytes_;
};

}  // namespace

int share_by_cost(std::span<Product> products, int most_threads) {
  double total = 0;
  for (const Product& product : products) {
    total += static_cast<double>(product.batches.count) *
             cycles_of(product, product.rows.count, product.columns.count);
  }
  const int threads = useful_threads(total, most_threads);
  const double most_cycles =
      threads == 1 ? 2 * total : std::max(total / threads / tasks_per_thread, least_cycles_per_thread);
  for (Product& product : products) cut(product, most_cycles);
  if (threads > 1) std::ranges::sort(products, std::greater{}, &Product::task_cycles);
  return threads;
}

std::span<Product> taper(const Product& whole, std::span<Product> room) {
  const Schedule& schedule = *whole.schedule;
  Range rest = whole.columns;
  std::int64_t columns = whole.tiling.columns;
  for (std::size_t used = 1;; ++used) {
    Product& part = room[used - 1] = whole;
    part.tiling.columns = columns;
    part.columns = rest;
    const std::int64_t wave = columns * schedule.threads;
    const std::int64_t narrower = round_up(columns / 2, schedule.column_step);
    if (used == room.size() || narrower == columns || rest.count <= wave ||
        cycles_of(whole, whole.rows.count, narrower) < least_cycles_per_thread) {
      return room.first(used);
    }
    part.columns.count = std::max<std::int64_t>(rest.count / wave - 1, 1) * wave;
    rest = rest.part(part.columns.count, rest.count);
    columns = narrower;
  }
}

void run_products(std::span<Product> products, int threads, std::byte* scratch, std::int64_t scratch_bytes) {
  std::int64_t tasks = 0;
  for (Product& product : products) {
    product.first_task = tasks;
    tasks += divide_up(product.tiles(), product.tiling.tiles_per_task);
  }
  for (int slot = 0; slot < threads; ++slot) begin_scratch(scratch + slot * scratch_bytes);
  run_in_parallel(ProductTasks(products, scratch, scratch_bytes), tasks, threads);
}

}  // namespace tilemul::cpu
