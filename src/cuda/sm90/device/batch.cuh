// A batch: a few consecutive wgmmas of one 64-row block, with whatever they take from registers. Those
// registers must stay as they are until the wgmmas have finished.
//
// fetch() reads shared memory, and can run ahead. prepare() writes the registers, issue() starts one wgmma,
// and retire() follows the wait.
#pragma once

#include "cuda/sm90/device/stage.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel, Feed feed = kernel.feed>
class Batch;

template <const Constants& kernel>
class Batch<kernel, Feed::shared> {
 public:
  __forceinline__ void fetch(const Stage<kernel>& /*stage*/, int /*first_mma*/, int /*block*/) {}
  __forceinline__ void prepare(const Stage<kernel>& /*stage*/, int /*first_mma*/, int /*block*/) {}
  __forceinline__ void retire() const {}

  template <class Sum, int count>
  __forceinline__ void issue(const Stage<kernel>& stage, int mma, int block, Sum (&accum)[count],
                             bool accumulate) const {
    ptx::wgmma<Stage<kernel>::shape(2 * count)>(accum, stage.template descriptor<kernel.left>(mma, block),
                                                stage.template descriptor<kernel.right>(mma), accumulate);
  }
};

template <const Constants& kernel>
class Batch<kernel, Feed::sparse> {
 public:
  // Positions fetched ahead would be moved between registers, and retire() would keep the wrong ones alive.
  __forceinline__ void fetch(const Stage<kernel>& /*stage*/, int /*first_mma*/, int /*block*/) {}

  // With 8-bit values a lane has a word of one row. Otherwise it has half a word of each of its two rows, and
  // the lanes of a quad serve two wgmmas between them.
  __forceinline__ void prepare(const Stage<kernel>& stage, int first_mma, int block) {
    const uint32 row = stage.coord.row();
    const uint32 lane = lane_index() % 4;
#pragma unroll
    for (int i = 0; i < words; ++i) {
      const auto address = [&](uint32 lower, uint32 byte) {
        return stage.template address<kernel.positions>(first_mma + i * word_mmas, block, row + lower * 8,
                                                        byte);
      };
      if constexpr (is_narrow) {
        positions_[i] = ptx::load_shared<uint32>(address(lane % 2, lane / 2 * 4));
      } else {
        const uint32 byte = lane % (2 * word_mmas) * 2;
        positions_[i] = ptx::pick_bytes(ptx::load_shared<uint16>(address(0, byte)),
                                        ptx::load_shared<uint16>(address(1, byte)), 0x5410);
      }
    }
    pin_all(positions_);
  }

  __forceinline__ void retire() const {
#pragma unroll
    for (int i = 0; i < words; ++i) ptx::keep_until_here(positions_[i]);
  }

  template <class Sum, int count>
  __forceinline__ void issue(const Stage<kernel>& stage, int mma, int block, Sum (&accum)[count],
                             bool accumulate) const {
    const uint64 left = stage.template descriptor<kernel.left>(mma, block);
    const uint64 right = stage.template descriptor<kernel.right>(mma);
    const uint32 positions = positions_[mma % kernel.batch_mmas / word_mmas];
    if (mma % word_mmas == 0) {
      ptx::wgmma_sparse<Stage<kernel>::shape(2 * count), 0>(accum, left, right, positions, accumulate);
    } else {
      ptx::wgmma_sparse<Stage<kernel>::shape(2 * count), word_mmas - 1>(accum, left, right, positions,
                                                                        accumulate);
    }
  }

 private:
  static constexpr bool is_narrow = size_of(kernel.left_input) == 1;
  static constexpr int word_mmas = is_narrow || kernel.batch_mmas % 2 != 0 ? 1 : 2;
  static constexpr int words = kernel.batch_mmas / word_mmas;

  uint32 positions_[words] = {};
};

template <const Constants& kernel>
requires(!kernel.decoding.is_to_eight_bits() &&
         !kernel.decoding.mn_major) class Batch<kernel, Feed::decoded> {
 public:
  __forceinline__ void fetch(const Stage<kernel>& stage, int first_mma, int block) {
    fetch_codes(stage, first_mma, block);
    if constexpr (kernel.decoding.scaled) {
#pragma unroll
      for (int i = 0; i < 2 * groups; ++i) {
        const auto word = [&](bool of_zero) {
          return ptx::load_shared<uint32>(stage.template scale_address<kernel.left_scales>(
              first_mma + i / 2 * group_mmas, stage.left_line(block, i % 2), of_zero));
        };
        scales_[i] = word(false);
        if constexpr (kernel.decoding.has_zeros) zeros_[i] = word(true);
      }
    }
  }

  __forceinline__ void retire() const {}

  __forceinline__ void prepare(const Stage<kernel>& /*stage*/, int /*first_mma*/, int /*block*/) {
#pragma unroll
    for (int mma = 0; mma < kernel.batch_mmas; ++mma) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int group = mma / group_mmas * 2 + i % 2;
        weights_[mma][i] = Codes::pair(codes_[mma / unit_mmas * 2 + i % 2], mma % unit_mmas * 2 + i / 2,
                                       kernel.decoding.scaled ? scales_[group] : Codes::scale_word(),
                                       kernel.decoding.has_zeros ? zeros_[group] : Codes::zero_word());
      }
      pin_all(weights_[mma]);
    }
  }

  template <class Sum, int count>
  __forceinline__ void issue(const Stage<kernel>& stage, int mma, int /*block*/, Sum (&accum)[count],
                             bool accumulate) const {
    ptx::wgmma_from_registers<Stage<kernel>::shape(2 * count)>(
        accum, weights_[mma % kernel.batch_mmas], stage.template descriptor<kernel.right>(mma), accumulate);
  }

 private:
  using Codes = Decoder<kernel.decoding>;
  static constexpr int unit_mmas = Codes::fields / 2;
  static constexpr int units = kernel.batch_mmas / unit_mmas;
  static constexpr int group_mmas =
      kernel.decoding.scaled ? least(kernel.left_scales.slot_depth / kernel.mma_depth, kernel.batch_mmas)
                             : kernel.batch_mmas;
  static constexpr int groups = kernel.batch_mmas / group_mmas;

  // A word for each unit, of the thread's upper row and then of its lower one.
  __forceinline__ void fetch_codes(const Stage<kernel>& stage, int first_mma, int block) {
    constexpr int units_at_once = kernel.decoding.is_interleaved() && units % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int unit = 0; unit < units; unit += units_at_once) {
      const auto address = [&](uint32 row, uint32 byte) {
        return stage.template address<kernel.left>(first_mma + unit * unit_mmas, block, row, byte);
      };
      uint32 words[2 * units_at_once];
      if constexpr (kernel.decoding.is_interleaved()) {
        const uint32 row = stage.coord.warp * warp_rows + lane_index() % warp_rows;
        ptx::load_matrices(address(row, lane_index() / warp_rows % units_at_once * unit_bytes), words);
      } else {
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
          const uint32 first = address(stage.coord.row() + lower * 8, stage.coord.column());
          words[lower] = Codes::word_of(ptx::load_shared<uint16>(first), ptx::load_shared<uint16>(first + 8));
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * units_at_once; ++i) codes_[2 * unit + i] = words[i];
    }
  }

  uint32 codes_[2 * units] = {};
  uint32 scales_[2 * groups] = {};
  uint32 zeros_[2 * groups] = {};
  uint32 weights_[kernel.batch_mmas][4] = {};
};

// A unit has the rows of one warp, or with 4-bit codes of two.
template <const Constants& kernel>
requires(kernel.decoding.mn_major) class Batch<kernel, Feed::decoded> {
 public:
  __forceinline__ void fetch(const Stage<kernel>& stage, int first_mma, int block) {
#pragma unroll
    for (int mma = 0; mma < kernel.batch_mmas; mma += 2)
      ptx::load_transposed_matrices(stage.unit_address(first_mma + mma, block, lane_index()),
                                    codes_[mma / 2]);
#pragma unroll
    for (int i = 0; i < words; ++i) {
      const auto word = [&](bool of_zero) {
        return ptx::load_shared<uint32>(stage.scale_pair_address(first_mma + i / 2, i % 2, block, of_zero));
      };
      scales_[i] = word(false);
      zeros_[i] = kernel.decoding.has_zeros ? word(true) : Codes::zero_word();
    }
  }

  __forceinline__ void retire() const {}

  __forceinline__ void prepare(const Stage<kernel>& stage, int /*first_mma*/, int /*block*/) {
    const uint32 shift = kernel.decoding.bits() == 4 ? stage.coord.warp % 2 * 8 : 0;
#pragma unroll
    for (int mma = 0; mma < kernel.batch_mmas; ++mma) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int word = 2 * mma + i / 2;
        weights_[mma][i] =
            Codes::pair(codes_[word / 4][word % 4] >> shift, i % 2, scales_[word], zeros_[word]);
      }
      pin_all(weights_[mma]);
    }
  }

  template <class Sum, int count>
  __forceinline__ void issue(const Stage<kernel>& stage, int mma, int /*block*/, Sum (&accum)[count],
                             bool accumulate) const {
    ptx::wgmma_from_registers<Stage<kernel>::shape(2 * count)>(
        accum, weights_[mma % kernel.batch_mmas], stage.template descriptor<kernel.right>(mma), accumulate);
  }

 private:
  using Codes = MnMajorDecoder<kernel.decoding>;
  static constexpr int words = 2 * kernel.batch_mmas;

  uint32 codes_[words / 4][4] = {};
  uint32 scales_[words] = {};
  uint32 zeros_[words] = {};
  uint32 weights_[kernel.batch_mmas][4] = {};
};

// It is one run of 128 products, and a wgmma takes one unit of each row.
template <const Constants& kernel>
requires(kernel.decoding.is_to_eight_bits()) class Batch<kernel, Feed::decoded> {
 public:
  __forceinline__ void prepare(const Stage<kernel>& stage, int first_mma, int block) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      offsets_[lower] = Codes::offset_word();
      if constexpr (kernel.decoding.scale_words() > 1) {
        offsets_[lower] = ptx::load_shared<uint32>(
            stage.template scale_address<kernel.left_scales>(first_mma, stage.left_line(block, lower), true));
      }
    }
#pragma unroll
    for (int mma = 0; mma < kernel.batch_mmas; ++mma) {
      // Rows that are eight apart have the same swizzle.
      const uint32 upper = stage.template address<kernel.left>(first_mma + mma, block, stage.coord.row(),
                                                               lane_index() % 2 * (unit_bytes / 2));
#pragma unroll
      for (int lower = 0; lower < 2; ++lower)
        codes_[mma][lower] = ptx::load_shared<Vector<uint32, 2>>(upper + lower * 8 * kernel.left.row_bytes);
    }
#pragma unroll
    for (int mma = 0; mma < early_mmas; ++mma) decode(mma);
  }

  __forceinline__ void retire() const {}

  template <class Sum, int count>
  __forceinline__ void issue(const Stage<kernel>& stage, int mma, int /*block*/, Sum (&accum)[count],
                             bool accumulate) {
    if (mma % kernel.batch_mmas == early_mmas) {
#pragma unroll
      for (int i = early_mmas; i < kernel.batch_mmas; ++i) decode(i);
      ptx::wgmma_fence();
    }
    ptx::wgmma_from_registers<Stage<kernel>::shape(2 * count)>(
        accum, weights_[mma % kernel.batch_mmas], stage.template descriptor<kernel.right>(mma), accumulate);
  }

 private:
  using Codes = EightBitDecoder<kernel.decoding>;
  // So many are decoded before the first is issued, and the rest while those run.
  static constexpr int early_mmas = kernel.batch_mmas / 2;

  __forceinline__ void decode(int mma) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const Vector<uint32, 2> weights = Codes::decode(codes_[mma][lower], offsets_[lower], mma);
      weights_[mma][lower] = weights.values[0];
      weights_[mma][2 + lower] = weights.values[1];
    }
    pin_all(weights_[mma]);
  }

  uint32 offsets_[2] = {};
  Vector<uint32, 2> codes_[kernel.batch_mmas][2] = {};
  uint32 weights_[kernel.batch_mmas][4] = {};
};

}  // namespace tilemul::device::sm90
