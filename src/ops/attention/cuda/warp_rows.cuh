// One warp's online softmax on tensor cores, for kTiles x 16 rows and kKeys keys at a time.
//
// Lane 4g + t holds rows g and g + 8 of each tile: its two *halves*. The sums of the first product
// are laid out as the left operand of the second, so weights never leave the registers.
#pragma once

#include "ops/attention/cuda/job.cuh"

namespace tilery::ops::attention::cuda {

// Starts copying the rows that `table` points to. A null row, and what is past `size`, is zeros.
template <int kHead, int kRows, int kThreads>
TILERY_DEVICE void load_rows(std::byte* to, const std::byte* const* table, int size, int thread) {
  constexpr int kChunks = kHead / 8;
  constexpr int kOwnRows = kRows * kChunks / kThreads;
  const int chunk = thread % kChunks;
  const int first = thread / kChunks * kOwnRows;
  // All are read first: a copy that follows a read of shared memory has to wait for it.
  const std::byte* rows[kOwnRows];
  TILERY_UNROLL
  for (int i = 0; i < kOwnRows; ++i) rows[i] = table[first + i];
  TILERY_UNROLL
  for (int i = 0; i < kOwnRows; ++i) {
    copy_async(to + (first + i) * shared_row_bytes(kHead) + chunk * 16, rows[i], chunk * 16,
               rows[i] != nullptr && chunk * 8 < size);
  }
}

template <class T, int kHead, int kTiles, int kKeys>
struct WarpRows {
  static constexpr int kRowBytes = shared_row_bytes(kHead);

  float sums[kTiles][kHead / 8][4] = {};
  float totals[kTiles][2] = {};  // This lane's share, until add_up_totals().
  float peaks[kTiles][2];
  float scores[kTiles][kKeys / 8][4];

  TILERY_DEVICE WarpRows() {
    for_each_half([&](int tile, int half) { peaks[tile][half] = kNothing; });
  }

  template <class Visit>
  TILERY_DEVICE static void for_each_half(const Visit& visit) {
    TILERY_UNROLL
    for (int i = 0; i < 2 * kTiles; ++i) visit(i / 2, i % 2);
  }

  TILERY_DEVICE static int row_of(int tile, int half) {
    return tile * kMmaRows + half * 8 + lane_index() / 4;
  }

  // Calls visit(key, score) for this lane's scores of one row.
  template <class Visit>
  TILERY_DEVICE void for_each_score(int tile, int half, const Visit& visit) {
    TILERY_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) {
      visit(i / 2 * 8 + lane_index() % 4 * 2 + i % 2, scores[tile][i / 2][2 * half + i % 2]);
    }
  }

  // Calls visit(column, sum, next sum) for this lane's pairs of sums of one row.
  template <class Visit>
  TILERY_DEVICE void for_each_pair(int tile, int half, const Visit& visit) {
    TILERY_UNROLL
    for (int i = 0; i < kHead / 8; ++i) {
      visit(i * 8 + lane_index() % 4 * 2, sums[tile][i][2 * half], sums[tile][i][2 * half + 1]);
    }
  }

  TILERY_DEVICE void multiply_keys(const std::byte* queries, const std::byte* keys) {
    const int lane = lane_index();
    queries += lane % 16 * kRowBytes + lane / 16 * 16;
    keys += (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
    for_each_half([&](int tile, int half) {
      for_each_score(tile, half, [](int, float& score) { score = 0; });
    });
    TILERY_UNROLL
    for (int depth = 0; depth < kHead; depth += 16) {
      uint32_t left[kTiles][4];
      TILERY_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        load_matrices(left[tile], queries + tile * kMmaRows * kRowBytes + depth * 2);
      }
      TILERY_UNROLL
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t right[4];
        load_matrices(right, keys + key * kRowBytes + depth * 2);
        TILERY_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<T>(scores[tile][key / 8], left[tile], right[0], right[1]);
          mma<T>(scores[tile][key / 8 + 1], left[tile], right[2], right[3]);
        }
      }
    }
  }

  // Hides each key that its row does not see, or that is `end` or later. If kEdits, also turns the
  // other dot products into scores.
  template <bool kEdits>
  TILERY_DEVICE void hide_keys(const Job& job, const Task& task, int kv_head, int first_row,
                               int first_key, int end) {
    for_each_half([&](int tile, int half) {
      const int row = first_row + row_of(tile, half);
      const int query = job.group.quotient(row);
      const int head = (kv_head - query) * job.group.value() + row;
      const Keys seen = query < task.q_len ? task.seen_by(job, query) : Keys{};
      const int low = seen.begin - first_key;
      const int high = (seen.end < end ? seen.end : end) - first_key;
      for_each_score(tile, half, [&](int key, float& score) {
        if (key < low || key >= high) {
          score = kNothing;
        } else if constexpr (kEdits) {
          score = task.score_of(job, score, query, head, first_key + key);
        }
      });
    });
  }

  // Turns `factor` times each score into a weight. The factor is positive.
  TILERY_DEVICE void weigh(float factor) {
    float shrinks[kTiles][2];
    bool rises = false;
    for_each_half([&](int tile, int half) {
      float highest = kNothing;
      for_each_score(tile, half, [&](int, float score) { highest = fmaxf(highest, score); });
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 2)) * factor;
      float& peak = peaks[tile][half];
      rises |= highest > peak;
      shrinks[tile][half] = highest > peak ? fast_exp2(peak - highest) : 1;
      peak = fmaxf(peak, highest);
    });
    // Far into a long row a new peak is rare, and this is an eighth of all instructions.
    if (__any_sync(kAllLanes, rises)) {
      for_each_half([&](int tile, int half) {
        const float shrink = shrinks[tile][half];
        totals[tile][half] *= shrink;
        for_each_pair(tile, half, [&](int, float& first, float& second) {
          first *= shrink;
          second *= shrink;
        });
      });
    }
    for_each_half([&](int tile, int half) {
      const float base = peaks[tile][half] == kNothing ? 0 : peaks[tile][half];
      for_each_score(tile, half, [&](int, float& score) {
        score = fast_exp2(fmaf(score, factor, -base));
        totals[tile][half] += score;
      });
    });
  }

  TILERY_DEVICE void add_values(const std::byte* values) {
    values += lane_index() % 16 * kRowBytes + lane_index() / 16 * 16;
    TILERY_UNROLL
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t left[kTiles][4];
      TILERY_UNROLL
      for (int i = 0; i < 4 * kTiles; ++i) {
        const float* weights = scores[i / 4][key / 8 + i % 4 / 2];
        left[i / 4][i % 4] = pack<T>(weights[i % 2 * 2], weights[i % 2 * 2 + 1]);
      }
      TILERY_UNROLL
      for (int column = 0; column < kHead; column += 16) {
        uint32_t right[4];
        load_transposed_matrices(right, values + key * kRowBytes + column * 2);
        TILERY_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<T>(sums[tile][column / 8], left[tile], right[0], right[1]);
          mma<T>(sums[tile][column / 8 + 1], left[tile], right[2], right[3]);
        }
      }
    }
  }

  TILERY_DEVICE void add_up_totals() {
    for_each_half([&](int tile, int half) {
      totals[tile][half] += __shfl_xor_sync(kAllLanes, totals[tile][half], 1);
      totals[tile][half] += __shfl_xor_sync(kAllLanes, totals[tile][half], 2);
    });
  }
};

}  // namespace tilery::ops::attention::cuda
