// An epilogue program that is put together piece by piece, each argument and result with its array.
#pragma once

#include <string>
#include <vector>

#include "tilemul/options.hpp"

namespace tilemul::layers {

class ProgramCall {
 public:
  [[nodiscard]] Expression argument(const char* name, const Scalar& value) {
    names_.emplace_back(name);
    arguments_.push_back(value);
    return Expression::argument(arguments_.size() - 1);
  }

  // A quantised result has two arrays, and any other has one.
  void store(const EpilogueResult& result, const std::vector<MutableView>& arrays) {
    results_.push_back(result);
    arrays_.insert(arrays_.end(), arrays.begin(), arrays.end());
  }

  // These are for the multiply, once something is stored.
  [[nodiscard]] const MutableView& out() const { return arrays_.at(0); }
  [[nodiscard]] Options options(std::optional<Reduction> reduction) const {
    return {.reduction = reduction,
            .epilogue = EpilogueCall{Epilogue(results_, names_).program(), arguments_},
            .results = {arrays_.begin() + 1, arrays_.end()}};
  }

 private:
  std::vector<std::string> names_;
  std::vector<Scalar> arguments_;
  Results results_;
  std::vector<MutableView> arrays_;
};

}  // namespace tilemul::layers
