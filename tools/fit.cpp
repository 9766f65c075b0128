// Fits the cost model to tilemul_sweep's timings of an H200, by least squares on their logarithms.
//
//   tilemul_fit < times.csv
//
// All the products must be of one Kind. Prints what the model's choice loses on each product, then the
// weights, in the order of CostWeights.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <sstream>
#include <vector>

#include "cuda/plan/cost.hpp"
#include "product.hpp"

namespace tilemul::tools {
namespace {

constexpr std::size_t weight_count = sizeof(cuda::CostWeights) / sizeof(double);
using Vector = std::array<double, weight_count>;
using Matrix = std::array<Vector, weight_count>;

struct Sample {
  std::string kernel;
  cuda::Workload work;
  double seconds = 0;
};

// The timings of one job.
struct Race {
  std::string label;
  std::vector<Sample> samples{};
  double best_seconds = 1e9;
};

cuda::Task task_of(const Product& product) {
  const cuda::Hardware h200{.model = "H200",
                            .compute_capability = 90,
                            .sm_count = 132,
                            .shared_bytes_per_block = 232448,
                            .l2_bytes = 60 << 20,
                            .memory_bytes_per_second = 4.8e12};
  return cuda::make_task({.problem = product.describe_at({}).problem, .fast_accum = product.has("fast")},
                         h200);
}

std::vector<Race> read_races() {
  std::vector<Race> races;
  for (std::string line; std::getline(std::cin, line);) {
    std::ranges::replace(line, ',', ' ');
    Product product;
    std::string kernel;
    double microseconds = 0;
    if (!(std::istringstream(line) >> product.m >> product.n >> product.k >> product.variant >> kernel >>
          microseconds)) {
      throw std::runtime_error("not a timing: " + line);
    }
    const std::string label = line.substr(0, line.find(kernel));
    if (races.empty() || races.back().label != label) races.push_back({.label = label});
    Race& race = races.back();
    if (kernel == "cublas") continue;
    const cuda::Task task = task_of(product);
    const cuda::KernelConfig config = cuda::parse_kernel_name(kernel);
    const cuda::Blueprint blueprint = cuda::derive(task, config);
    if (!blueprint.refusal.empty()) continue;
    race.samples.push_back({kernel, cuda::workload_of(task, config, blueprint), 1e-6 * microseconds});
    race.best_seconds = std::min(race.best_seconds, 1e-6 * microseconds);
  }
  std::erase_if(races, [](const Race& race) { return race.samples.empty(); });
  return races;
}

// `shifts` are the logarithms of factors on the present weights, which keeps each one positive.
cuda::CostWeights weights_of(const std::vector<Race>& races, const Vector& shifts) {
  auto weights = std::bit_cast<Vector>(cuda::weights_of(races.at(0).samples.at(0).work.kind));
  for (std::size_t i = 0; i < weight_count; ++i) weights[i] *= std::exp(shifts[i]);
  return std::bit_cast<cuda::CostWeights>(weights);
}

// Only the order within a race matters, and clocks drift between races, so most of each race's mean error is
// forgiven. A kernel counts more the nearer it is to winning.
std::vector<double> errors_of(const std::vector<Race>& races, const Vector& shifts) {
  const cuda::CostWeights weights = weights_of(races, shifts);
  std::vector<double> errors;
  for (const Race& race : races) {
    const std::size_t first = errors.size();
    std::vector<double> importance;
    double mean = 0;
    double total = 0;
    for (const Sample& sample : race.samples) {
      errors.push_back(std::log(cuda::estimate_seconds(sample.work, weights) / sample.seconds));
      importance.push_back(std::pow(race.best_seconds / sample.seconds, 4));
      mean += importance.back() * errors.back();
      total += importance.back();
    }
    for (std::size_t i = 0; i < importance.size(); ++i) {
      errors[first + i] = (errors[first + i] - 0.7 * mean / total) * std::sqrt(importance[i] / total);
    }
  }
  // A weight that the timings do not determine stays where it is.
  for (const double shift : shifts) errors.push_back(0.015 * shift);
  return errors;
}

double dot(const std::vector<double>& x, const std::vector<double>& y) {
  double sum = 0;
  for (std::size_t i = 0; i < x.size(); ++i) sum += x[i] * y[i];
  return sum;
}

// The matrix is positive definite, so no pivoting is needed.
Vector solve(Matrix matrix, Vector right) {
  for (std::size_t pivot = 0; pivot < weight_count; ++pivot) {
    for (std::size_t row = 0; row < weight_count; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t column = 0; column < weight_count; ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t i = 0; i < weight_count; ++i) right[i] /= matrix[i][i];
  return right;
}

// Levenberg-Marquardt.
Vector fit(const std::vector<Race>& races) {
  constexpr double nudge = 1e-4;
  Vector shifts{};
  double damping = 1e-2;
  for (int iteration = 0; iteration < 40; ++iteration) {
    const std::vector<double> errors = errors_of(races, shifts);
    std::array<std::vector<double>, weight_count> slopes;
    for (std::size_t i = 0; i < weight_count; ++i) {
      Vector nudged = shifts;
      nudged[i] += nudge;
      slopes[i] = errors_of(races, nudged);
      for (std::size_t j = 0; j < errors.size(); ++j) slopes[i][j] = (slopes[i][j] - errors[j]) / nudge;
    }
    Matrix normal{};
    Vector gradient{};
    for (std::size_t i = 0; i < weight_count; ++i) {
      for (std::size_t j = 0; j < weight_count; ++j)
        normal[i][j] = dot(slopes[i], slopes[j]) + (i == j ? damping : 0);
      gradient[i] = dot(slopes[i], errors);
    }
    Vector trial = solve(normal, gradient);
    for (std::size_t i = 0; i < weight_count; ++i) trial[i] = shifts[i] - trial[i];
    const std::vector<double> trial_errors = errors_of(races, trial);
    const bool better = dot(trial_errors, trial_errors) < dot(errors, errors);
    if (better) shifts = trial;
    damping *= better ? 0.4 : 5;
  }
  return shifts;
}

void report(const std::vector<Race>& races, const cuda::CostWeights& weights) {
  double log_loss = 0;
  for (const Race& race : races) {
    const auto estimate = [&](const Sample& sample) { return cuda::estimate_seconds(sample.work, weights); };
    const Sample chosen = std::ranges::min(race.samples, {}, estimate);
    const Sample best = std::ranges::min(race.samples, {}, &Sample::seconds);
    std::printf("%s: %.1f%% behind, %s for %s\n", race.label.c_str(),
                100 * (chosen.seconds / best.seconds - 1), chosen.kernel.c_str(), best.kernel.c_str());
    log_loss += std::log(chosen.seconds / best.seconds);
  }
  std::printf("mean loss %.2f%%\nweights", 100 * std::expm1(log_loss / static_cast<double>(races.size())));
  for (const double weight : std::bit_cast<Vector>(weights)) std::printf(" %.3g", weight);
  std::printf("\n");
}

}  // namespace
}  // namespace tilemul::tools

int main() try {
  using namespace tilemul::tools;
  const std::vector<Race> races = read_races();
  report(races, weights_of(races, fit(races)));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
