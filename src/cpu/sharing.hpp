// Shares products between threads. A tile's bits do not depend on its extents, so neither do they on this.
#pragma once

#include <span>

#include "cpu/product.hpp"

namespace tilemul::cpu {

// Cuts each product into tiles that are a small part of one thread's share, and puts the dearest first, so
// that the threads end together. Returns how many threads are worth waking.
[[nodiscard]] int share_by_cost(std::span<Product> products, int most_threads);

// Divides a product's columns into parts whose tiles are each half as wide as those of the part before, so
// that most tiles are efficient and the last are short. Returns the part of `room` that holds them.
[[nodiscard]] std::span<Product> taper(const Product& whole, std::span<Product> room);

// `scratch` is aligned to a cache line, and has `scratch_bytes` for each thread.
void run_products(std::span<Product> products, int threads, std::byte* scratch, std::int64_t scratch_bytes);

}  // namespace tilemul::cpu
