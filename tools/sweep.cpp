// Times named kernels, and cuBLAS beside them, to give the cost model something to be fitted to.
//
//   tilemul_sweep < jobs > times.csv
//
// Each line of the input is "M N K variant milliseconds kernel...": a Product, the length of a sample, and
// the kernels' names. "cublas" is the plain product, and "default" the planner's choice. Products without an
// activation are checked against the line's first kernel.
#include <cublas_v2.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <future>
#include <iostream>
#include <numeric>
#include <sstream>
#include <thread>

#include "operands.hpp"

namespace tilemul::tools {
namespace {

constexpr int rounds = 3;

struct Job : Product {
  double sample_milliseconds = 0;
  std::vector<std::string> kernels;
};

class Bench {
 public:
  Bench() {
    check(cudaStreamCreate(&stream_));
    cublasCreate(&cublas_);
    cublasSetStream(cublas_, stream_);
    cublasSetWorkspace(cublas_, workspace_.at(0), 32 * mebibyte);
  }

  // Rounds are queued without a pause, so that the GPU stays as hot as it does under a real load.
  void run(const Job& job, const std::vector<std::shared_future<Plan>>& plans) {
    const double bytes = static_cast<double>(job.weight_matrices()) * job.n * job.k * job.weight_bits() / 8 +
                         2.0 * static_cast<double>(job.result_elements());
    const double least_seconds =
        std::max(2.0 * job.m * job.n * job.k / (job.is_8_bit() ? 12e14 : 7e14), bytes / 4e12) + 3e-6;
    if (job.groups() > 0) operands_.draw_offsets(job);
    const int calls = std::max(static_cast<int>(1e-3 * job.sample_milliseconds / least_seconds), 2);
    std::vector<std::unique_ptr<Replay>> replays;
    std::vector<std::string> names;
    std::vector<float> expected;
    for (std::size_t index = 0; index < plans.size(); ++index) {
      try {
        const auto call = caller(job, plans[index]);
        check(cudaMemsetAsync(operands_.at(job).out, 0xff, 2 * job.result_elements(), stream_));
        call(operands_.at(job));
        if (!job.has("gelu") && !job.has("swiglu") && !agrees(job, expected))
          throw std::runtime_error("its result is wrong");
        replays.push_back(
            std::make_unique<Replay>(stream_, calls, [&](int) { call(operands_.at(job, ++turn_)); }));
        names.push_back(plans[index].valid() ? plans[index].get().kernel() : job.kernels[index]);
      } catch (const std::exception& error) {
        std::cerr << job.m << 'x' << job.n << 'x' << job.k << ' ' << job.kernels[index] << ": "
                  << error.what() << '\n';
        check(cudaStreamSynchronize(stream_));
      }
    }
    std::vector<std::array<double, rounds>> seconds(replays.size());
    for (int round = 0; round < rounds; ++round) {
      std::vector<std::size_t> order(replays.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, generator_);
      for (std::size_t i = 0; i < std::min<std::size_t>(order.size(), 8); ++i)
        replays[order[order.size() - 1 - i]]->queue();
      for (const std::size_t index : order) replays[index]->queue();
      for (const std::size_t index : order) seconds[index].at(round) = replays[index]->seconds_per_call();
    }
    for (std::size_t index = 0; index < replays.size(); ++index) {
      std::ranges::sort(seconds[index]);
      std::printf("%d,%d,%d,%s,%s,%.4g\n", job.m, job.n, job.k, job.variant.c_str(), names[index].c_str(),
                  1e6 * seconds[index][rounds / 2]);
    }
    std::fflush(stdout);
  }

 private:
  std::function<void(const Pointers&)> caller(const Job& job, const std::shared_future<Plan>& plan) const {
    if (!plan.valid()) return [this, &job](const Pointers& at) { call_cublas(job, at); };
    return [this, plan = plan.get(), &job](const Pointers& at) {
      plan.run(job.describe_at(at).arguments, {workspace_.at(0), workspace_.bytes}, stream_);
    };
  }

  // cuBLAS is column-major, so it computes the transposed product.
  void call_cublas(const Job& job, const Pointers& at) const {
    const float one = 1;
    const float zero = 0;
    const bool a = job.has("a_transposed");
    const bool b = job.has("b_transposed");
    if (cublasGemmEx(cublas_, b ? CUBLAS_OP_N : CUBLAS_OP_T, a ? CUBLAS_OP_T : CUBLAS_OP_N, job.n, job.m,
                     job.k, &one, at.b, CUDA_R_16BF, b ? job.n : job.k, at.a, CUDA_R_16BF, a ? job.m : job.k,
                     &zero, at.out, CUDA_R_16BF, job.n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) != 0) {
      throw std::runtime_error("cuBLAS failed");
    }
  }

  // Compares the end of the result with the first result that the job gave.
  bool agrees(const Job& job, std::vector<float>& expected) const {
    const std::size_t elements = job.result_elements();
    std::vector<std::uint16_t> bits(std::min<std::size_t>(elements, 1 << 16));
    check(cudaMemcpy(bits.data(),
                     static_cast<std::uint16_t*>(operands_.at(job).out) + (elements - bits.size()),
                     2 * bits.size(), cudaMemcpyDeviceToHost));
    std::vector<float> values(bits.size());
    std::ranges::transform(bits, values.begin(),
                           [](std::uint32_t x) { return std::bit_cast<float>(x << 16); });
    if (expected.empty()) expected = values;
    const double squares = std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
    const double typical = std::sqrt(squares / static_cast<double>(expected.size()));
    return std::ranges::equal(values, expected, [&](float x, float y) {
      return std::abs(x - y) <= 0.02 * (std::abs(y) + typical);
    });
  }

  cudaStream_t stream_ = nullptr;
  cublasHandle_t cublas_ = nullptr;
  Operands operands_;
  DeviceBuffer workspace_{1024 * mebibyte};
  std::size_t turn_ = 0;
  std::mt19937 generator_{3};
};

std::vector<Job> read_jobs() {
  std::vector<Job> jobs;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    Job job;
    if (!(words >> job.m >> job.n >> job.k >> job.variant >> job.sample_milliseconds))
      throw std::runtime_error("not a job: " + line);
    for (std::string kernel; words >> kernel;) job.kernels.push_back(kernel);
    jobs.push_back(job);
  }
  return jobs;
}

// Other threads compile ahead of the timing.
void sweep() {
  const std::vector<Job> jobs = read_jobs();
  Bench bench;
  std::vector<std::packaged_task<Plan()>> builds;
  std::vector<std::vector<std::shared_future<Plan>>> plans;
  for (const Job& job : jobs) {
    plans.emplace_back();
    for (const std::string& kernel : job.kernels) {
      plans.back().emplace_back();
      if (kernel == "cublas") continue;
      builds.emplace_back([described = job.describe_at({}, kernel == "default" ? "" : kernel)] {
        return Plan(described.problem, described.options);
      });
      plans.back().back() = builds.back().get_future().share();
    }
  }
  std::atomic<std::size_t> next = 0;
  {
    std::vector<std::jthread> compilers(std::thread::hardware_concurrency());
    for (std::jthread& compiler : compilers) {
      compiler = std::jthread([&] {
        for (std::size_t index = next++; index < builds.size(); index = next++) builds[index]();
      });
    }
    for (std::size_t index = 0; index < jobs.size(); ++index) bench.run(jobs[index], plans[index]);
  }
}

}  // namespace
}  // namespace tilemul::tools

int main() try { tilemul::tools::sweep(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
