// Epilogue programs at each instruction set: their functions' accuracy, their bits, and their memory.
#include <bit>
#include <cmath>
#include <deque>

#include "core/arithmetic.hpp"
#include "cpu/trial.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using X = const Expression&;

// Every exponent, each with many fractions, and the values at which a function's method changes.
std::vector<float> arguments() {
  std::vector<float> all;
  for (std::uint32_t bits = 0; bits < 0x7f800000; bits += 99'991) all.push_back(std::bit_cast<float>(bits));
  for (int i = 0; i < 4000; ++i)
    all.insert(all.end(), {static_cast<float>(i) / 2000, 86 + static_cast<float>(i) / 1000});
  all.insert(all.end(), {0x1p-149F, 0x1p-126F, 0x1.fffffep127F, INFINITY, NAN});
  for (std::size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
  return all;
}

struct Function {
  const char* name;
  Expression (*approximate)(X);
  double (*exact)(double);
};

TEST(CpuEpilogue, FunctionsKeepTheirBounds) {
  const std::vector<float> x = arguments();
  const auto count = std::ssize(x);
  const View none(nullptr, float32, {1, 0}, Device::cpu());
  for (const Function& function : std::initializer_list<Function>{
           {"exp", ops::exp, [](double y) { return std::exp(y); }},
           {"log", ops::log, [](double y) { return std::log(y); }},
           {"tanh", ops::tanh, [](double y) { return std::tanh(y); }},
           {"erf", ops::erf, [](double y) { return std::erf(y); }},
           {"sigmoid", ops::sigmoid, [](double y) { return 1 / (1 + std::exp(-y)); }},
           {"sqrt", ops::sqrt, [](double y) { return std::sqrt(y); }},
           {"rsqrt", ops::rsqrt, [](double y) { return 1 / std::sqrt(y); }}}) {
    const Epilogue epilogue({function.approximate(Expression::argument(0))}, {"x"});
    for_each_isa([&] {
      std::vector<float> y(x.size());
      matmul(none, View(nullptr, float32, {0, count}, Device::cpu()),
             {y.data(), float32, {1, count}, Device::cpu()},
             {.epilogue = epilogue(View(x.data(), float32, {count}, Device::cpu()))});
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double exact = function.exact(x[i]);
        const double error = std::abs(y[i] - exact);
        const bool is_close =
            std::isfinite(exact) && (error <= 0x1p-20 * std::abs(exact) ||
                                     std::max<double>(std::abs(exact), std::abs(y[i])) <= 0x1p-126);
        ASSERT_TRUE(is_close || y[i] == static_cast<float>(exact) || (std::isnan(exact) && std::isnan(y[i])))
            << function.name << '(' << x[i] << ") is " << y[i] << ", not " << exact;
      }
    });
  }
}

// A call whose every array, and whose workspace, ends at an inaccessible page.
class GuardedCall {
 public:
  GuardedCall(std::int64_t m, std::int64_t n, std::int64_t k, bool b_by_columns)
      : a_(float32, m, k), b_(float32, k, n, b_by_columns), residual_(bfloat16, m, n) {
    for (GuardedMatrix* matrix : {&a_, &b_, &residual_})
      matrix->fill_randomly(static_cast<unsigned>(matrix->view.shape[1]));
  }

  // Calls check(bits) for each kernel. bits() runs it, and gives the bytes of each result.
  template <class Check>
  void for_each_kernel(const Epilogue& epilogue, const std::vector<DType>& dtypes, const Check& check) const {
    std::deque<GuardedMatrix> results;
    Options options{.epilogue = epilogue(residual_.view)};
    for (const Axes& shape : result_shapes(a_.view.shape, b_.view.shape, epilogue)) {
      const DType dtype = dtypes.at(results.size());
      const GuardedMatrix& result = results.emplace_back(dtype, shape[0], shape.size() > 1 ? shape[1] : 1);
      if (results.size() > 1) options.results.emplace_back(result.view.data, dtype, shape, Device::cpu());
    }
    const Description call = describe(a_.view, b_.view, results[0].view, options);
    for (const Candidate& candidate : explain(call.problem).candidates) {
      SCOPED_TRACE(candidate.kernel);
      check([&] {
        const Plan plan(call.problem, {.kernel = candidate.kernel});
        const std::size_t bytes = round_up(plan.workspace_bytes(), Workspace::alignment_bytes);
        const GuardedMatrix workspace(int8, 1, static_cast<std::int64_t>(bytes));
        for (GuardedMatrix& result : results) result.poison();
        plan.run(call.arguments, {workspace.view.data, bytes});
        std::vector<std::string> all;
        all.reserve(results.size());
        for (const GuardedMatrix& result : results) all.push_back(result.bytes());
        return all;
      });
    }
  }

 private:
  GuardedMatrix a_;
  GuardedMatrix b_;
  GuardedMatrix residual_;
};

TEST(CpuEpilogue, ReductionsDoNotDependOnTheThreads) {
  for (const int axis : {-1, -2}) {
    const Epilogue epilogue([axis](X x, X residual) {
      return Results{x, ops::sum(x + residual, axis), ops::logsumexp(x, axis), ops::sum(x, -2)};
    });
    for (const std::int64_t m : {7, 139}) {
      const GuardedCall call(m, 7000 / (m / 16 + 4), 67, axis == -1);
      for_each_isa([&] {
        call.for_each_kernel(epilogue, std::vector(4, float32), [](const auto& bits) {
          const auto with = [&bits](std::int64_t threads) {
            const config::Patch patch("num_threads", threads);
            return bits();
          };
          const std::vector<std::string> alone = with(1);
          EXPECT_TRUE(with(3) == alone && with(16) == alone);
        });
      });
    }
  }
}

TEST(CpuEpilogue, QuantizedResultsHaveTheBitsOfQuantize) {
  constexpr std::int64_t m = 9;
  constexpr std::int64_t n = 643;
  const GuardedCall call(m, n, 5, true);
  for (const ResultForm& form :
       {ops::quantize(0, int8, {1, 128}).form, ops::quantize(0, float8_e4m3fn, {1, 16}, bfloat16).form,
        ops::quantize(0, float8_e5m2, {1, 32}, float8_e8m0fnu).form,
        ops::quantize(0, float8_e4m3fn, {4, 50}).form}) {
    // The rows are zero, ordinary, huge, and at last partly infinite. Some columns are NaN.
    const Epilogue epilogue([&form](X x, X residual) {
      const Expression value =
          (x + residual) * ops::row() * ops::exp(ops::row() * 10.75) - 0 / (ops::column() - 200);
      return Results{value, {value, form}};
    });
    for_each_isa([&] {
      call.for_each_kernel(epilogue, {float32, *form.dtype, form.scale_dtype}, [&](const auto& bits) {
        const std::vector<std::string> stored = bits();
        const GuardedMatrix data(*form.dtype, m, n);
        const GuardedMatrix scale(form.scale_dtype, divide_up(m, form.block.rows),
                                  divide_up(n, form.block.columns));
        quantize(View(stored[0].data(), float32, {m, n}, Device::cpu()), {form.block, form.power_of_two},
                 data.view, scale.view);
        EXPECT_TRUE(stored[1] == data.bytes() && stored[2] == scale.bytes());
      });
    });
  }
}

// All of its values are alive at once, so each needs a buffer.
TEST(CpuEpilogue, RunsALongProgram) {
  const Epilogue epilogue([](X /*product*/, X residual) {
    std::vector<Expression> counts{ops::column() + ops::row() + 0 * residual};
    while (counts.size() < 120) counts.push_back(counts.back() + 1);
    Expression total = counts.back();
    for (std::size_t i = counts.size() - 1; i-- > 0;) total = total + counts[i];
    return total;
  });
  const GuardedCall call(13, 301, 2, false);
  GuardedMatrix expected(float32, 13, 301);
  expected.fill([](std::int64_t row, std::int64_t column) { return 120 * (row + column) + 119 * 60; });
  for_each_isa([&] {
    call.for_each_kernel(epilogue, {float32},
                         [&](const auto& bits) { EXPECT_TRUE(bits()[0] == expected.bytes()); });
  });
}

}  // namespace
}  // namespace tilemul::test
