// Names, their parsers, and the pieces that messages are made of.
#include "core/text.hpp"

#include <gtest/gtest.h>

#include "core/format_table.hpp"
#include "support.hpp"

namespace tilemul::test {
namespace {

template <class Enum>
void expect_round_trips(Enum last, Enum (*parse)(std::string_view), int first_unnamed) {
  for (int index = 0; index <= static_cast<int>(last); ++index) {
    EXPECT_EQ(parse(name(static_cast<Enum>(index))), static_cast<Enum>(index));
  }
  EXPECT_REFUSED(name(static_cast<Enum>(first_unnamed)), invalid_argument, "is not a value of");
}

template <class Enum>
void expect_round_trips(Enum last, Enum (*parse)(std::string_view)) {
  expect_round_trips(last, parse, static_cast<int>(last) + 1);
}

TEST(Names, RoundTrip) {
  expect_round_trips(DType::int64, parse_dtype, row_count<DType>);
  expect_round_trips(static_cast<PackedFormat>(row_count<PackedFormat> - 1), parse_packed_format);
  expect_round_trips(Activation::swiglu_clamped, parse_activation);
  expect_round_trips(GateLayout::interleaved, parse_gate_layout);
  expect_round_trips(Reduction::batch_invariant, parse_reduction);
}

TEST(Names, OfCodesAreNoDTypesOfArrays) {
  EXPECT_EQ(name(DType::uint4), "uint4");
  EXPECT_REFUSED(parse_dtype("uint4"), invalid_argument, "'uint4'");
  EXPECT_REFUSED(size_bytes(DType::float4_e2m1fn), invalid_type, "float4_e2m1fn", "Packed");
}

TEST(Names, MatchTheirEnumerators) {
  EXPECT_EQ(name(DType::bfloat16), "bfloat16");
  EXPECT_EQ(name(Activation::silu), "silu");
  EXPECT_EQ(name(Activation::geglu), "geglu");
  EXPECT_EQ(name(Device::cpu()), "cpu");
  EXPECT_EQ(name(Device::cuda(3)), "cuda:3");
  EXPECT_EQ(size_bytes(DType::float64), 8);
  EXPECT_TRUE(is_integer(DType::int8));
  EXPECT_FALSE(is_integer(DType::float16));
}

TEST(Names, AMisspellingOffersTheNearest) {
  EXPECT_REFUSED(parse_dtype("bf16"), invalid_argument, "'bf16'", "did you mean 'bfloat16'");
  EXPECT_REFUSED(parse_dtype("flaot32"), invalid_argument, "did you mean 'float32'");
  EXPECT_REFUSED(parse_activation("gelu-tanh"), invalid_argument, "did you mean 'gelu_tanh'");
  EXPECT_REFUSED(parse_reduction(""), invalid_argument, "batch_invariant");
}

TEST(Names, OnlyAMisspellingOrAnAbbreviationIsNear) {
  const auto choices = std::to_array<std::string_view>({"log", "deny", "relu", "gelu_tanh", "num_threads"});
  for (const auto& [text, meant] : {std::pair{"lgo", "log"},
                                    {"denny", "deny"},
                                    {"ReLU", "relu"},
                                    {"threads", "num_threads"},
                                    {"nmu_thraed", "num_threads"},
                                    {"foo", ""},
                                    {"softmax", ""},
                                    {"g", ""},
                                    {"", ""},
                                    {"num_workers", ""},
                                    {"nts", ""}}) {
    EXPECT_EQ(nearest(text, choices), meant) << text;
  }
  EXPECT_REFUSED(parse_activation("softmax"), invalid_argument, "'softmax'; the choices are none, relu");
}

TEST(Names, PyTorchsSwitchesMapToModes) {
  EXPECT_EQ(reduction_from(true), Reduction::reduced_precision);
  EXPECT_EQ(reduction_from(false), Reduction::deterministic);
  EXPECT_EQ(reduction_from(false, false), Reduction::batch_invariant);
  EXPECT_REFUSED(reduction_from(true, false), invalid_argument, "allow_splitk=False");
}

TEST(Text, JoinsStringsAndNumbers) {
  EXPECT_EQ(concat("x", ' ', -3, ' ', 0.1, ' ', 65536.0), "x -3 0.1 65536");
  EXPECT_EQ(axes_text({}), "()");
  EXPECT_EQ(axes_text({5}), "(5,)");
  EXPECT_EQ(axes_text({2, -3}), "(2, -3)");
}

}  // namespace
}  // namespace tilemul::test
