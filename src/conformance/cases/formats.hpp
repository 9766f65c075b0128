// Short ways to write cases with Scaled, Packed and Sparse operands, or with groups, and the checks that they
// share.
#pragma once

#include "conformance/cases/tests.hpp"

namespace tilemul::conformance {

using reference::Form;
using reference::Format;
using reference::List;
using reference::Partition;
using reference::Scaling;

inline constexpr DType e4m3 = DType::float8_e4m3fn;
inline constexpr DType e5m2 = DType::float8_e5m2;
inline constexpr DType e8m0 = DType::float8_e8m0fnu;

inline constexpr Addend per_group{.extent = Extent::groups};

inline constexpr Block per_tensor{};
inline constexpr Block per_row{1, whole_axis};

// Ways to store a small array, such as scales, each of which defeats another shortcut.
inline constexpr Storage off_by_one{.pitch = Pitch::dense, .offset = 1};
inline constexpr Storage scattered{.pitch = Pitch::odd, .offset = 1, .step = 3, .reversed = Along::all};

[[nodiscard]] Format scaled(DType dtype, Block block, DType scale_dtype = DType::float32,
                            const Storage& storage = Scaling{}.storage);

// With its scales as a GPU likes them. A group size or a type of scale that the format fixes wins.
[[nodiscard]] Format packed(PackedFormat format, std::int64_t group_size = 128,
                            DType scale_dtype = DType::bfloat16);
[[nodiscard]] Format with_zeros(Format format, const Storage& storage = column_major);
[[nodiscard]] Format with_order(Format format, const Storage& storage = {});
[[nodiscard]] Format times_power_of_two(Format format, int exponent);

[[nodiscard]] Format sparse(Format format = {});
[[nodiscard]] Format across_k(Format format);

// The case with other formats.
[[nodiscard]] Case with_formats(Case spec, const Format& a, const Format& b);

// The case in FP8, under each of the recipes that models use.
[[nodiscard]] Case by_tensors(const Case& spec = {});
[[nodiscard]] Case by_rows(const Case& spec = {});
[[nodiscard]] Case by_blocks(const Case& spec = {});

// The case in groups of these sizes. The ragged extent is their total and `uncovered` more. For the masked
// form that is the largest of them and `uncovered` more.
[[nodiscard]] Case grouped(Case spec, Form form, std::vector<std::int64_t> sizes, std::int64_t uncovered = 0);

// The case along a ragged K, with its scales compact.
[[nodiscard]] Case compact(Case spec);

// The grouped case with its rows gathered from `source_rows`.
[[nodiscard]] Case gathered(Case spec, std::int64_t source_rows, const List& rows = {});
[[nodiscard]] Case weighted(Case spec, const List& row_weights = {DType::float32});

// Empty and batched shapes, and then ones with five rows: at these K, and around the end of a tile of
// weights.
[[nodiscard]] std::vector<Case> edge_shapes(std::initializer_list<int> depths);

// With the permission that a GPU needs for float32.
[[nodiscard]] Case for_target(const TestContext& context, Case spec);

// Checks each case as it is, but that on a GPU two in three have whole lines.
void check_each(TestContext& context, const std::vector<Case>& cases);

// Gives each case the extents that it leaves at 1: several blocks along each axis, the last of them partial.
// The CPU tries one row of activations, a few, and many. On a GPU each is a compile, so they take turns.
void check_batch_sizes(TestContext& context, const std::vector<Case>& cases);

// For the small tiers of the families on mma.sync, whose names lack `prefix`. An extent of 1 becomes one that
// fills no tile. With two SMs, blocks take several tiles.
void check_warp_kernels(TestContext& context, const std::string& prefix, std::int64_t k,
                        std::vector<Case> cases);

// Every run checks its workspace's size. This only plans, for shapes too large to run that ask for the most.
void check_workspace(TestContext& context, const std::vector<Case>& cases);

// Each reserves gigabytes of addresses, so they take turns in one job. A device without that much skips them.
void check_far(TestContext& context, std::vector<Case> cases);

// Each case's row has the same bits at any M and position, on any kernel and with any number of SMs.
void check_invariance(TestContext& context, const std::vector<Case>& layers);

// Each case gives the same bits again, where a long K invites a split.
void check_repeats(TestContext& context, const std::vector<Case>& cases);

// The case has bad indices, or `spoil` makes them so. They must be caught, and refused under check_indices.
void check_bad_indices(TestContext& context, const Case& spec, void (*spoil)(Call&) = nullptr);

// Forces the candidates that explain() lists for each case at a model's sizes. A GPU takes `count` in each of
// three regimes of M, or all of them if TILEMUL_TEST_ALL_CANDIDATES is set.
void force_candidates(TestContext& context, const std::vector<Case>& variants, std::size_t count);

}  // namespace tilemul::conformance
