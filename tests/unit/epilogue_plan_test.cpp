// What the runtime does for an epilogue program: the checks of a run, indices, and the second step.
#include "core/epilogue_program.hpp"
#include "fake_backend.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using X = const Expression&;

TEST_F(Runtime, AProgramsPlanChecksItsArguments) {
  const Epilogue epilogue([](X x, X gain, X shift) { return Results{x * gain, x + shift}; });
  const Description call =
      call_({.epilogue = epilogue(on_gpu(dense(3, {4})), 2), .results = {on_gpu(dense(4, {2, 4}))}});
  const Plan plan(call.problem);
  const auto run = [&](void (*change)(Arguments&)) {
    Arguments arguments = call.arguments;
    change(arguments);
    plan.run(arguments, {});
  };
  run([](Arguments& x) { x.epilogue[1].number = 3; });
  EXPECT_REFUSED(run([](Arguments& x) { x.epilogue.clear(); }), invalid_argument, "0 and 1 entries",
                 "2 and 1");
  EXPECT_REFUSED(run([](Arguments& x) { x.results.resize(99); }), invalid_argument, "2 and 99 entries");
  EXPECT_REFUSED(run([](Arguments& x) { x.epilogue[0] = {2}; }), invalid_argument,
                 "argument 0 is a null pointer");
  EXPECT_REFUSED(run([](Arguments& x) { x.epilogue[0].array = address(3, 4); }), invalid_argument,
                 "argument 0 is not aligned");
  EXPECT_REFUSED(run([](Arguments& x) { x.epilogue[1].array = address(5); }), invalid_argument,
                 "argument 1 is an array", "made for a number");
  EXPECT_REFUSED(run([](Arguments& x) { x.results[0] = nullptr; }), invalid_argument, "results[0] is a null");
  EXPECT_REFUSED(run([](Arguments& x) { x.results[0] = x.out; }), invalid_argument,
                 "results[0] shares memory");
  EXPECT_REFUSED(run([](Arguments& x) { x.bias = address(5); }), invalid_argument, "bias is given");
  EXPECT_REFUSED(Plan(call_().problem).run(call.arguments, {}), invalid_argument, "made for 0 and 0");
  EXPECT_EQ(record_.runs, 1);
}

TEST_F(Runtime, EqualProgramsShareAPlanWhateverTheirNumbers) {
  for (const double gain : {2, 3})
    matmul(call_.a, call_.b, call_.out, {.epilogue = Epilogue([](X x, X y) { return x * y; })(gain)});
  EXPECT_EQ(record_.builds, 1);
  matmul(call_.a, call_.b, call_.out, {.epilogue = Epilogue([](X x, X y) { return x + y; })(2)});
  EXPECT_EQ(record_.builds, 2);
}

TEST_F(Runtime, ASecondStepQuantizesInThePlansWorkspace) {
  const Epilogue epilogue([](X x) { return Results{ops::quantize(x, int8, {1, 4}), ops::sum(x, -1)}; });
  call_.out.dtype = int8;
  const Description call = call_({.kernel = "wide_split",
                                  .epilogue = epilogue(),
                                  .results = {on_gpu(dense(3, {2, 1})), on_gpu(dense(4, {2}))}});
  record_.on_build = [](const Request& request) {
    EXPECT_EQ(request.problem.out.dtype, float32);
    EXPECT_EQ(request.problem.epilogue->outputs.size(), 2);
    EXPECT_EQ(request.problem.epilogue->program->results[1].output, 1);
  };
  const Plan plan(call.problem, call.options);
  EXPECT_EQ(plan.kernel(), "wide_split");
  EXPECT_REFUSED(plan.run(call.arguments, {}), invalid_argument, "workspace has 0 bytes");
  plan.run(call.arguments, {address(9), plan.workspace_bytes()});
  EXPECT_EQ(record_.runs, 1);
  EXPECT_EQ(record_.allocations + record_.waits + record_.copies, 0);
  EXPECT_TRUE(mentions(to_string(explain(call.problem, call.options)),
                       {"out int8", "store quantize(acc, int8, (1, 4), float32)", "out is stored as float32",
                        "would run: wide_split"}));
}

// Three rows, in two matrices or groups, with K = 0.
struct Taking {
  [[nodiscard]] Options options(const Axes& index_shape, Device device = Device::cpu()) const {
    const Epilogue epilogue({ops::take(Expression::argument(0), Expression::argument(1))},
                            {"table", "positions"});
    return {.epilogue = epilogue(View(table.data(), float32, {2, 1}, device),
                                 View(positions.data(), int64, index_shape, device))};
  }

  [[nodiscard]] MutableView out(const Axes& shape, Device device = Device::cpu()) {
    return {result.data(), float32, shape, device};
  }

  std::array<float, 2> table{10, 20};
  std::array<std::int64_t, 6> positions{1, 0, 1, 0, 2, -1};
  std::array<float, 6> result{};
};

TEST(EpilogueIndices, AreCheckedOnTheCpuWhereAGroupCoversThem) {
  Taking call;
  const View b = dense(1, {2, 0, 1});
  EXPECT_REFUSED(matmul(dense(0, {2, 3, 0}), b, call.out({2, 3, 1}), call.options({2, 3})), invalid_argument,
                 "positions is 2 for row 4", "from 0 to 1", "table");
  std::array<std::int32_t, 2> ends{3, 1};
  const View groups(ends.data(), int32, {2}, Device::cpu());
  const auto masked = [&] {
    grouped_matmul(dense(0, {2, 3, 0}), b, {.counts = groups}, call.out({2, 3, 1}), call.options({2, 3}));
  };
  masked();
  EXPECT_EQ(call.result, (std::array<float, 6>{20, 10, 20, 10, 0, 0}));
  ends[1] = 2;
  EXPECT_REFUSED(masked(), invalid_argument, "positions is 2 for row 4");

  const auto ragged = [&] {
    grouped_matmul(dense(0, {6, 0}), b, {.offsets = groups}, call.out({6, 1}), call.options({6}));
  };
  ends = {1, 4};
  EXPECT_NO_THROW(ragged());
  ends[1] = 6;
  call.positions[4] = 0;
  EXPECT_REFUSED(ragged(), invalid_argument, "positions is -1 for row 5");
}

TEST(EpilogueIndices, StopAListBeforeItsFirstMultiply) {
  Taking good;
  Taking bad;
  const std::vector<Multiply> list{{dense(0, {2, 0}), dense(1, {0, 1}), good.out({2, 1}), good.options({2})},
                                   {dense(0, {6, 0}), dense(1, {0, 1}), bad.out({6, 1}), bad.options({6})}};
  EXPECT_REFUSED(matmul_many(list), invalid_argument, "multiply 1 of the list", "positions is 2");
  EXPECT_EQ(good.result[0], 0);
}

TEST_F(Runtime, AGpuReadsAProgramsIndicesOnlyUnderTheSetting) {
  Taking call;
  const auto multiply = [&call] {
    matmul(on_gpu(dense(0, {6, 0})), on_gpu(dense(1, {0, 1})), call.out({6, 1}, Device::cuda()),
           call.options({6}, Device::cuda()));
  };
  multiply();
  EXPECT_EQ(record_.copies, 0);
  const config::Patch checking("check_indices", true);
  EXPECT_REFUSED(multiply(), invalid_argument, "positions is 2 for row 4");
  record_.is_capturing = true;
  EXPECT_REFUSED(multiply(), invalid_argument, "positions must be read", "captured");
}

}  // namespace
}  // namespace tilemul::test
