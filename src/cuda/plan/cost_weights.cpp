// What tools/fit.cpp found for each kind of task, where it differs from a dense product's weight.
#include "cuda/plan/cost.hpp"

namespace tilemul::cuda {
namespace {

constexpr CostWeights dense{};

constexpr CostWeights promoting{.per_mma_column = 0.195, .per_mma = 12.9, .per_step = 0.984, .per_line_read = 0.725, .per_line_written = 0.00662, .per_line_issued = 0.271, .per_cold_line = 0.317, .load_latency = 1040, .per_value = 0.0426, .per_value_alone = 0.0324, .per_partial = 0.18, .per_scale = 0.599, .per_instruction = 1.6, .per_instruction_alone = 0.00759, .per_exposed_instruction = 2.03, .per_wait = 93.8, .per_joined_value = 0.0737, .per_first_line = 0.00389, .per_tile = 335, .memory_share = 0.953, .memory_latency = 140000, .idle_sm_share = 0.319, .reread_share = 0.409, .cluster_reread_share = 0.458, .activation_reread_share = 10.9, .energy_per_product = 0.000903, .energy_per_padding = 3.25e-05, .energy_per_line_read = 0.268, .energy_per_line_written = 4.2, .energy_per_memory_byte = 0.000361, .energy_per_line_issued = 0.0351, .energy_per_instruction = 4.8, .launch = 1730, .late_launch = 390, .cluster_launch = 22.9, .finish_launch = 2700, .join_launch = 434};

constexpr CostWeights decoding{.per_mma_column = 0.134,
                               .per_mma = 0.284,
                               .per_step = 136,
                               .per_line_read = 1.15,
                               .per_line_written = 0.0246,
                               .per_line_issued = 0.102,
                               .per_cold_line = 0.0672,
                               .load_latency = 967,
                               .per_value = 0.0175,
                               .per_value_alone = 0.0246,
                               .per_short_line = 1.53,
                               .per_scale = 0.165,
                               .per_instruction = 0.63,
                               .per_instruction_alone = 0.206,
                               .per_register_mma = 8.15,
                               .per_wait = 69.5,
                               .per_joined_value = 0.0725,
                               .per_first_line = 0.00664,
                               .per_tile = 118,
                               .memory_share = 0.955,
                               .memory_latency = 139000,
                               .idle_sm_share = 0.877,
                               .reread_share = 0.294,
                               .cluster_reread_share = 4.11,
                               .activation_reread_share = 1.06,
                               .energy_per_product = 0.00129,
                               .energy_per_pingpong_product = 0.00105,
                               .energy_per_padding = 0.000807,
                               .energy_per_line_read = 1.65,
                               .energy_per_line_written = 0.0774,
                               .energy_per_memory_byte = 0.000818,
                               .energy_per_line_issued = 1.76,
                               .energy_per_instruction = 4.93,
                               .launch = 2050,
                               .late_launch = 259};

constexpr CostWeights sparse{.per_mma = 8.78,
                             .per_step = 93.1,
                             .per_line_read = 0.659,
                             .per_line_written = 0.0329,
                             .per_line_issued = 0.575,
                             .per_cold_line = 0.0254,
                             .load_latency = 944,
                             .per_value = 0.04,
                             .per_value_alone = 0.0452,
                             .per_short_line = 0.221,
                             .per_instruction_alone = 0.716,
                             .per_exposed_instruction = 0.707,
                             .per_wait = 13.8,
                             .per_joined_value = 0.0916,
                             .per_first_line = 0.00837,
                             .per_tile = 274,
                             .memory_latency = 332000,
                             .idle_sm_share = 0.256,
                             .reread_share = 0.597,
                             .cluster_reread_share = 1.29,
                             .activation_reread_share = 2.45,
                             .energy_per_product = 3.02e-05,
                             .energy_per_pingpong_product = 0.000543,
                             .energy_per_padding = 7.42e-05,
                             .energy_per_line_read = 2.94,
                             .energy_per_line_written = 3.52,
                             .energy_per_memory_byte = 0.00101,
                             .energy_per_line_issued = 0.801,
                             .energy_per_instruction = 2.38,
                             .launch = 1640,
                             .late_launch = 225,
                             .cluster_launch = 131,
                             .join_launch = 464};

constexpr CostWeights grouped{.per_mma_column = 0.0192,
                              .per_mma = 3.1,
                              .per_step = 41.3,
                              .per_line_read = 0.024,
                              .per_line_written = 1.03,
                              .per_narrow_line = 0.595,
                              .per_line_issued = 1.59,
                              .per_cold_line = 0.506,
                              .load_latency = 1550,
                              .per_value = 0.0117,
                              .per_value_alone = 0.134,
                              .per_instruction = 0.704,
                              .per_instruction_alone = 2.08,
                              .per_exposed_instruction = 0.401,
                              .per_wait = 231,
                              .per_tile = 339,
                              .memory_share = 0.946,
                              .memory_latency = 10100,
                              .idle_sm_share = 1.53,
                              .reread_share = 0.294,
                              .cluster_reread_share = 0.595,
                              .activation_reread_share = 3.46,
                              .energy_per_product = 0.00266,
                              .energy_per_pingpong_product = 0.00248,
                              .energy_per_padding = 0.00133,
                              .energy_per_line_read = 0.126,
                              .energy_per_line_written = 0.766,
                              .energy_per_memory_byte = 0.0614,
                              .energy_per_line_issued = 0.0448,
                              .energy_per_instruction = 2.23,
                              .launch = 4660,
                              .late_launch = 350,
                              .strips_launch = 627};

}  // namespace

const CostWeights& weights_of(Kind kind) {
  constexpr std::array all{&dense, &promoting, &decoding, &sparse, &grouped};
  return *all.at(static_cast<std::size_t>(kind));
}

}  // namespace tilemul::cuda
