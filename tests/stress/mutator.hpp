// Seeded damage to valid text, for the parsers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tilemul::test {

// Gives `parse` texts that are a few edits away from the samples, `usual_cases` of them unless
// TILEMUL_TEST_CASES is set. It returns whether it accepted the text, or throws an Error that blames the
// input. Any other exception fails the test, and so does a run in which it accepts all or nothing.
void fuzz(const std::vector<std::string>& samples, std::int64_t usual_cases,
          const std::function<bool(const std::string&)>& parse);

}  // namespace tilemul::test
