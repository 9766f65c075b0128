// Whole files, and a private folder to keep them in for a moment.
#pragma once

#include <string>
#include <string_view>

namespace tilemul::simulator {

[[nodiscard]] std::string read_file(const std::string& path);

// Removed, with all that is in it, on destruction.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] std::string path(std::string_view name) const;

  // Makes the folders on the way.
  void write(std::string_view name, std::string_view contents) const;

 private:
  std::string root_;
};

}  // namespace tilemul::simulator
