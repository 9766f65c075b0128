# Writes OUTPUT, a C++ file that holds the text of each of FILES, named by its path under ROOT.
set(entries "")
foreach(file IN LISTS FILES)
  file(READ "${file}" text)
  file(RELATIVE_PATH name "${ROOT}" "${file}")
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"cuda/compiler.hpp\"

std::span<const tilemul::cuda::SourceFile> tilemul::cuda::device_sources() {
  static constexpr SourceFile files[] = {
${entries}  };
  return files;
}
")
