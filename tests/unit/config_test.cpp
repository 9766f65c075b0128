// The settings: spellings, inheritance, patches, the environment, and the page that lists them.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "core/config/table.hpp"
#include "core/settings.hpp"
#include "core/text.hpp"
#include "support.hpp"

namespace tilemul::config {
namespace {

using Patterns = std::vector<std::string>;

class Config : public testing::Test {
 protected:
  void TearDown() override {
    for (const std::string& variable : exported_)
      unsetenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe)
    exported_.clear();
    forget_environment();
    reset();
  }

  void export_variable(const std::string& variable, const char* value) {
    setenv(exported_.emplace_back(variable).c_str(), value, 1);  // NOLINT(concurrency-mt-unsafe)
    forget_environment();
  }

 private:
  std::vector<std::string> exported_;
};

Value read_back(std::string_view setting, const Value& value, Scope scope = Scope::shared) {
  const Patch patch(setting, value, scope);
  return get(setting, scope);
}

std::int64_t gpu_sms() { return current_settings(DeviceKind::cuda)->max_sms; }

TEST_F(Config, ReadsValuesAsPeopleTypeThem) {
  for (const Value& yes : std::vector<Value>{true, 1, "1", " ON ", "True", "yes\n"})
    EXPECT_EQ(read_back("log", yes), Value(true));
  for (const Value& no : std::vector<Value>{false, 0, "0", "off", "FALSE", "No"})
    EXPECT_EQ(read_back("log", no), Value(false));
  EXPECT_EQ(read_back("max_sms", " 120 "), Value(120));
  EXPECT_EQ(read_back("max_sms", {}), Value(0));
  EXPECT_EQ(read_back("deny", " *split*, sm90_?  x,"), Value(Patterns{"*split*", "sm90_?", "x"}));
  EXPECT_EQ(read_back("deny", Patterns{"a", "", "b"}), Value(Patterns{"a", "b"}));
  EXPECT_EQ(read_back("cache_dir", "/My Files/x "), Value("/My Files/x "));
  EXPECT_EQ(read_back("isa", " AVX2", Scope::cpu), Value("avx2"));
  EXPECT_EQ(read_back("reduction", "Batch_Invariant "), Value("batch_invariant"));
  EXPECT_EQ(read_back("reduction_float16", "None"), Value());
}

TEST_F(Config, ReductionsTakePyTorchsSwitches) {
  EXPECT_EQ(read_back("reduction", true), Value("reduced_precision"));
  EXPECT_EQ(read_back("reduction", "false"), Value("deterministic"));
  EXPECT_EQ(read_back("reduction_bfloat16", std::pair(false, false)), Value("batch_invariant"));
  EXPECT_EQ(read_back("reduction_float16", " (False, False)"), Value("batch_invariant"));
  EXPECT_EQ(read_back("reduction", "0,1"), Value("deterministic"));
  EXPECT_REFUSED(set("reduction", std::pair(true, false)), invalid_argument, "allow_splitk=False");
  EXPECT_REFUSED(set("reduction_float16", "on, off"), invalid_argument, "reduction_float16",
                 "allow_splitk=False");
}

TEST_F(Config, MistakesAreRefusedWithARemedy) {
  EXPECT_REFUSED(get("denny"), invalid_argument, "did you mean 'deny'");
  EXPECT_REFUSED(reset("max_sm"), invalid_argument, "did you mean 'max_sms'");
  EXPECT_REFUSED(set("max_sms", 1, Scope::cpu), invalid_argument, "'cpu.max_sms'",
                 "did you mean 'cuda.max_sms'");
  EXPECT_REFUSED(set("isa", "amx"), invalid_argument, "did you mean 'cpu.isa'");
  EXPECT_REFUSED(set("isa", "avx521", Scope::cpu), invalid_argument, "cpu.isa", "did you mean 'avx");
  EXPECT_REFUSED(set("reduction", "determinstic"), invalid_argument, "did you mean 'deterministic'");
  EXPECT_REFUSED(set("reduction", {}), invalid_type, "cannot be none");
  EXPECT_REFUSED(set("log", "maybe"), invalid_argument, "log cannot be 'maybe'", "true or false");
  EXPECT_REFUSED(set("num_threads", true), invalid_type, "whole number");
  EXPECT_REFUSED(set("deny", 3), invalid_type, "patterns");
  EXPECT_REFUSED(set("cache_dir", std::string("a\0b", 3)), invalid_argument, "cache_dir");
  for (const Value& bad : std::vector<Value>{-1, INT64_MAX, "", "4x", "1.5", "99999999999999999999"}) {
    EXPECT_REFUSED(set("num_threads", bad), invalid_argument, "num_threads", "whole number");
  }
}

TEST_F(Config, EveryRowReachesItsField) {
  const Patch patch({{"allow", "a"},
                     {"deny", "d"},
                     {"cache_dir", "c"},
                     {"log", true},
                     {"reduction", true},
                     {"reduction_float16", false},
                     {"reduction_bfloat16", "0,0"},
                     {"tf32", true},
                     {"fast_accum", true},
                     {"check_indices", true},
                     {"backends", "b"},
                     {"cache_limit_mib", 4},
                     {"debug_info", true},
                     {"autotune", true},
                     {"tuning_table", "t"},
                     {"tune_candidates", 5},
                     {"tune_tile_orders", 6},
                     {"tune_min_size", 8},
                     {"max_sms", 7},
                     {"nvrtc_path", "n", Scope::cuda},
                     {"opencl_devices", "all", Scope::xpu},
                     {"num_threads", 3},
                     {"isa", "neon", Scope::cpu}});
  const Settings shared = {.allow = {"a"},
                           .deny = {"d"},
                           .cache_dir = "c",
                           .log = true,
                           .reduction = Reduction::reduced_precision,
                           .reduction_float16 = Reduction::deterministic,
                           .reduction_bfloat16 = Reduction::batch_invariant,
                           .tf32 = true,
                           .fast_accum = true,
                           .backends = {"b"},
                           .cache_limit_mib = 4,
                           .autotune = true,
                           .tuning_table = "t",
                           .tune_candidates = 5,
                           .tune_tile_orders = 6,
                           .tune_min_size = 8};
  Settings gpu = shared;
  gpu.check_indices = true;
  gpu.debug_info = true;
  gpu.max_sms = 7;
  gpu.nvrtc_path = "n";
  Settings intel = shared;
  intel.check_indices = true;
  intel.max_sms = 7;
  intel.opencl_devices = "all";
  Settings host = shared;
  host.cache_dir = "";
  host.cache_limit_mib = 0;
  host.num_threads = 3;
  host.isa = "neon";
  EXPECT_EQ(*current_settings(DeviceKind::cuda), gpu);
  EXPECT_EQ(*current_settings(DeviceKind::xpu), intel);
  EXPECT_EQ(*current_settings(DeviceKind::cpu), host);
}

TEST_F(Config, BackEndsInheritLiveUntilTheyOverride) {
  set("max_sms", 1);
  EXPECT_EQ(gpu_sms(), 1);
  set("max_sms", 2, Scope::cuda);
  set("max_sms", 3);
  EXPECT_EQ(gpu_sms(), 2);
  EXPECT_EQ(get("max_sms"), Value(3));
  {
    const Patch shared("max_sms", 4);
    EXPECT_EQ(gpu_sms(), 2);
    reset("max_sms", Scope::cuda);
    EXPECT_EQ(gpu_sms(), 4);
  }
  EXPECT_EQ(gpu_sms(), 3);
}

TEST_F(Config, PatchesBelongToOneThreadAndEndInAnyOrder) {
  set("max_sms", 1);
  std::optional<Patch> outer(std::in_place, "max_sms", 2);
  const Patch inner("tf32", true);
  EXPECT_EQ(gpu_sms(), 2);
  test::on_threads(4, [](int index) {
    for (int round = 0; round < 200; ++round) {
      EXPECT_EQ(gpu_sms(), 1);
      const Patch own("max_sms", 10 + index);
      EXPECT_EQ(gpu_sms(), 10 + index);
    }
  });
  test::on_threads(1, [&outer](int) { outer.reset(); });
  EXPECT_EQ(gpu_sms(), 1);
  EXPECT_EQ(get("tf32"), Value(true));

  EXPECT_REFUSED(Patch({{"max_sms", 5}, {"log", "maybe"}}), invalid_argument, "log");
  EXPECT_EQ(gpu_sms(), 1);
}

TEST_F(Config, TheEnvironmentLiesBeneathSet) {
  export_variable("TILEMUL_MAX_SMS", "8");
  export_variable("TILEMUL_DENY", "x*");
  export_variable("TILEMUL_CPU_DENY", "");
  export_variable("TILEMUL_CUDA_MAX_SMS", "");
  export_variable("TILEMUL_TEST_ANYTHING", "1");
  export_variable("TILEMUL_BUILD_ANYTHING", "1");
  EXPECT_EQ(get("deny", Scope::cuda), Value(Patterns{"x*"}));
  EXPECT_EQ(get("deny", Scope::cpu), Value(Patterns{}));
  set("max_sms", 9);
  EXPECT_EQ(gpu_sms(), 9);
  reset();
  EXPECT_EQ(gpu_sms(), 8);
}

TEST_F(Config, AFaultyEnvironmentIsReportedAtEveryUse) {
  for (const auto& [variable, advice] : {std::pair{"TILEMUL_CUDA_DENNY", "did you mean TILEMUL_CUDA_DENY?"},
                                         {"TILEMUL_ISA", "did you mean TILEMUL_CPU_ISA?"},
                                         {"TILEMUL_CACHEDIR", "did you mean TILEMUL_CACHE_DIR?"},
                                         {"TILEMUL_CUDA_ISA", "did you mean TILEMUL_CPU_ISA?"},
                                         {"TILEMUL_FOO", "is not a setting; correct it"},
                                         {"TILEMUL_NUM_THREADS", "cannot be 'lots'"}}) {
    export_variable(variable, "lots");
    EXPECT_REFUSED(get("log"), invalid_argument, variable, advice);
    EXPECT_REFUSED(gpu_sms(), invalid_argument, variable, advice);
    TearDown();
  }
}

std::string documented_default(const Row& row) {
  if (row.name == "cache_dir") return "see below";
  if (const auto* flag = std::get_if<bool>(&row.default_value)) return *flag ? "`true`" : "`false`";
  if (const auto* count = std::get_if<std::int64_t>(&row.default_value)) return concat('`', *count, '`');
  if (std::holds_alternative<std::monostate>(row.default_value)) return "none";
  if (row.default_value == Value("") || row.default_value == Value(Patterns{})) return "empty";
  return concat('`', std::get<std::string>(row.default_value), '`');
}

// On failure, the expected text is what to paste into the page.
TEST_F(Config, TheManualListsExactlyTheTable) {
  constexpr std::array type_names = {
      "flag", "count", "path", "patterns", "one of ", "reduction", "reduction or none"};
  std::string expected;
  for (const Row& row : rows()) {
    EXPECT_EQ(read_back(row.name, row.default_value, row.scopes[0]), row.default_value);
    std::vector<std::string_view> scopes(row.scopes.size());
    std::ranges::transform(row.scopes, scopes.begin(), name);
    expected += concat("| `", row.name, "` | ", join(scopes), " | ",
                       type_names.at(static_cast<std::size_t>(row.type)), join(row.choices), " | ",
                       documented_default(row), " | `",
                       environment_variable(find_slot(row.name, row.scopes[0])), "` | ", row.help, " |\n");
  }
  std::ifstream page(TILEMUL_TEST_SOURCE_DIR "/docs/reference/settings.md");
  std::string listed;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("| `")) listed += line + '\n';
  }
  EXPECT_TRUE(listed == expected) << "docs/reference/settings.md should list:\n" << expected;
}

}  // namespace
}  // namespace tilemul::config
