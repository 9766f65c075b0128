// Scratch folders are made in the build folder, since a system may forbid running code from its own.
#include "files.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/text.hpp"

namespace tilemul::simulator {

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorCode::unavailable, "cannot read ", path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

ScratchFolder::ScratchFolder() : root_(SIMULATOR_BUILD_DIR "/scratch-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) fail(ErrorCode::unavailable, "cannot make the folder ", root_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string ScratchFolder::path(std::string_view name) const { return concat(root_, "/", name); }

void ScratchFolder::write(std::string_view name, std::string_view contents) const {
  const std::filesystem::path target = path(name);
  std::filesystem::create_directories(target.parent_path());
  std::ofstream file(target, std::ios::binary);
  if (!(file << contents << std::flush)) fail(ErrorCode::unavailable, "cannot write ", target.string());
}

}  // namespace tilemul::simulator
