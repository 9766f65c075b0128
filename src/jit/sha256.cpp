// SHA-256. Its constants are the first 32 fractional bits of roots of primes, and are derived here as such.
#include "jit/sha256.hpp"

#include <array>
#include <bit>
#include <cstdint>

namespace tilemul::jit {
namespace {

using Word = std::uint32_t;
using State = std::array<Word, 8>;

constexpr std::size_t block_bytes = 64;
constexpr std::size_t rounds = 64;

constexpr Word root_fraction(unsigned prime, int degree) {
  std::uint64_t root = 0;  // With 32 fractional bits.
  for (int bit = 35; bit >= 0; --bit) {
    const std::uint64_t trial = root | std::uint64_t{1} << bit;
    __uint128_t power = 1;
    for (int i = 0; i < degree; ++i) power *= trial;
    if (power <= __uint128_t{prime} << (32 * degree)) root = trial;
  }
  return static_cast<Word>(root);
}

template <std::size_t count>
constexpr std::array<Word, count> roots_of_primes(int degree) {
  std::array<Word, count> words{};
  for (unsigned number = 2, found = 0; found < count; ++number) {
    unsigned divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) words[found++] = root_fraction(number, degree);
  }
  return words;
}

constexpr State initial_state = roots_of_primes<8>(2);
constexpr std::array round_constants = roots_of_primes<rounds>(3);

void compress(State& state, std::string_view block) {
  using std::rotr;
  std::array<Word, rounds> schedule{};
  for (std::size_t i = 0; i < block_bytes; ++i) {
    schedule[i / 4] = schedule[i / 4] << 8 | static_cast<unsigned char>(block[i]);
  }
  for (std::size_t i = 16; i < rounds; ++i) {
    const Word early = schedule[i - 15];
    const Word late = schedule[i - 2];
    schedule[i] = schedule[i - 16] + (rotr(early, 7) ^ rotr(early, 18) ^ early >> 3) + schedule[i - 7] +
                  (rotr(late, 17) ^ rotr(late, 19) ^ late >> 10);
  }
  State working = state;
  for (std::size_t i = 0; i < rounds; ++i) {
    const auto [a, b, c, d, e, f, g, h] = working;
    const Word first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                       round_constants[i] + schedule[i];
    const Word second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    working = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += working[i];
}

}  // namespace

std::string sha256(std::string_view message) {
  const std::uint64_t length_bits = message.size() * 8;
  std::string padded(message);
  padded += '\x80';
  while ((padded.size() + sizeof length_bits) % block_bytes != 0) padded += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) padded += static_cast<char>(length_bits >> shift);

  State state = initial_state;
  for (std::string_view rest = padded; !rest.empty(); rest.remove_prefix(block_bytes)) compress(state, rest);

  std::string digits;
  for (const Word word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
  }
  return digits;
}

}  // namespace tilemul::jit
