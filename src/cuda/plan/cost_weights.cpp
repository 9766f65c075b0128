// What tools/fit.cpp found for each kind of task, where it differs from a dense product's weight.
#include "cuda/plan/cost.hpp"

namespace tilemul::cuda {
namespace {

constexpr CostWeights dense{};

constexpr CostWeights promoting{.per_tile = 100};

constexpr CostWeights decoding{.per_mma = 3, .per_wait = 10, .per_tile = 100};

constexpr CostWeights sparse{.per_wait = 10, .per_tile = 100};

constexpr CostWeights grouped{.per_tile = 100};

}  // namespace

const CostWeights& weights_of(Kind kind) {
  constexpr std::array all{&dense, &promoting, &decoding, &sparse, &grouped};
  return *all.at(static_cast<std::size_t>(kind));
}

}  // namespace tilemul::cuda
