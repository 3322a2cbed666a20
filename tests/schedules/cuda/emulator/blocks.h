// How the driver runs a block's threads, and the instructions that take a whole warp.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <coroutine>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "fragments.h"
#include "launch.h"

extern "C" {
Lane emulated_lane;
long emulated_bank_conflicts, emulated_tensor_steps;

// Not by _Float16, which older compilers lack.
float emulated_from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = exponent == 31  ? (fraction ? NAN : INFINITY)
               : exponent == 0 ? ldexpf(fraction, -24)
                               : ldexpf(1024 + fraction, exponent - 25);
  return bits >> 15 ? -size : size;
}

uint16_t emulated_to_half(float value) {
  if (std::isnan(value)) return 0x7fff;
  float size = std::min(fabsf(value), 65536.0f);
  int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  int steps = lrintf(ldexpf(size, 10 - exponent));
  return std::signbit(value) << 15 | (((exponent + 14) << 10) + steps);
}
}

namespace {

constexpr unsigned kMostThreads = 1024, kWarp = 32;

[[noreturn]] void fail(const char* why) {
  fprintf(stderr, "emulated GPU: %s\n", why);
  abort();
}

// A copy lands only when it is awaited, so a kernel that reads it sooner gets NaN.
struct Copy {
  void* shared;
  uint32_t words[4];
};
struct Copies {
  std::vector<Copy> open;
  std::deque<std::vector<Copy>> committed;
} copies[kMostThreads];

// Shared memory serves 16 bytes to each of eight lanes at once, if their banks differ.
void count_conflicts(const Lane* lanes) {
  for (unsigned first = 0; first < kWarp; first += 8) {
    unsigned banks = 0;
    for (unsigned i = first; i < first + 8; ++i) banks |= 1 << uintptr_t(lanes[i].shared) / 16 % 8;
    emulated_bank_conflicts += 8 - std::popcount(banks);
  }
}

double operand(Step step, bool is_left, const uint32_t* words, int element) {
  auto* halves = reinterpret_cast<const uint16_t*>(words);
  switch (step) {
    case Step::kTf32: return std::bit_cast<float>(words[element] & ~0x1fffu);
    case Step::kF16: return emulated_from_half(halves[element]);
    case Step::kBf16: return std::bit_cast<float>(uint32_t(halves[element]) << 16);
    default: break;
  }
  uint8_t byte = reinterpret_cast<const uint8_t*>(words)[element];
  return step == Step::kU8 && is_left ? int(byte) : int(int8_t(byte));
}

void multiply(Step step, Lane* lanes) {
  int terms = step == Step::kTf32 ? 1 : step == Step::kF16 || step == Step::kBf16 ? 2 : 4;
  double a[16][32], b[32][8];
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4 * terms; ++i) {
      Place at = place_in_a(terms, lane, i);
      a[at.row][at.column] = operand(step, true, lanes[lane].words, i);
    }
    for (int i = 0; i < 2 * terms; ++i) {
      Place at = place_in_b(terms, lane, i);
      b[at.row][at.column] = operand(step, false, lanes[lane].words + 4, i);
    }
  }
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      Place at = place_in_c(terms, lane, i);
      double sum = 0;
      for (int k = 0; k < 8 * terms; ++k) sum += a[at.row][k] * b[k][at.column];
      if (terms == 4) static_cast<uint32_t*>(lanes[lane].results)[i] += int64_t(sum);
      if (terms < 4) static_cast<float*>(lanes[lane].results)[i] += sum;
    }
  }
  ++emulated_tensor_steps;
}

void execute(Lane* lanes, unsigned first, unsigned count) {
  Step step = lanes[0].step;
  if (step == Step::kShuffle) {
    for (unsigned lane = 0; lane < count; ++lane) {
      unsigned source = lanes[lane].words[1];
      memcpy(lanes[lane].results, lanes[source < count ? source : lane].words, 4);
    }
    return;
  }
  if (count < kWarp) fail("a warp's instruction needs all of its lanes");
  if (step >= Step::kTf32) return multiply(step, lanes);
  count_conflicts(lanes);
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    if (step == Step::kCopy) {
      Copy& copy = copies[first + lane].open.emplace_back(Copy{lanes[lane].shared});
      memcpy(copy.words, lanes[lane].words, sizeof copy.words);
      continue;
    }
    for (int i = 0; i < 8; ++i) {
      Place at = place_loaded(step == Step::kLoadTransposed, lane, i);
      auto* row = reinterpret_cast<uint16_t*>(lanes[at.row].words);
      static_cast<uint16_t*>(lanes[lane].results)[i] = row[at.column];
    }
  }
}

// Up to its next barrier. It returns how many of its threads have ended.
unsigned run_warp(void** coroutines, unsigned first, unsigned count, bool is_backwards) {
  for (Lane lanes[kWarp];; execute(lanes, first, count)) {
    unsigned done = 0;
    for (unsigned turn = 0; turn < count; ++turn) {
      unsigned lane = is_backwards ? count - 1 - turn : turn;
      auto thread = std::coroutine_handle<>::from_address(coroutines[threadIdx.x = first + lane]);
      emulated_lane.step = Step::kNone;
      thread.resume();
      lanes[lane] = emulated_lane;
      done += thread.done();
    }
    for (unsigned lane = 1; lane < count; ++lane) {
      if (lanes[lane].step != lanes[0].step) fail("only some lanes reached a warp's instruction");
    }
    if (lanes[0].step == Step::kNone) return done;
  }
}

// Each thread runs as far as it can before the next starts, forwards in one block and backwards in
// the next, so a missing barrier gives a wrong value every time.
void run_block(const Kernel* kernel, const uint64_t* words, unsigned count) {
  bool is_backwards = blockIdx.x % 2;
  void* coroutines[kMostThreads];
  for (unsigned turn = 0; turn < count; ++turn) {
    unsigned thread = threadIdx.x = is_backwards ? count - 1 - turn : turn;
    coroutines[thread] = kernel->start(words);
  }
  if (!coroutines[0]) return;
  unsigned warps = (count + kWarp - 1) / kWarp;
  for (unsigned done = 0; done < count;) {
    for (unsigned turn = 0; turn < warps; ++turn) {
      unsigned first = kWarp * (is_backwards ? warps - 1 - turn : turn);
      done += run_warp(coroutines, first, std::min(kWarp, count - first), is_backwards);
    }
    if (0 < done && done < count) fail("only some threads reached a barrier");
  }
  for (unsigned thread = 0; thread < count; ++thread) {
    std::coroutine_handle<>::from_address(coroutines[thread]).destroy();
    copies[thread].open.clear();
    copies[thread].committed.clear();
  }
}

}  // namespace

extern "C" {

void emulated_commit_copies() {
  Copies& own = copies[threadIdx.x];
  own.committed.emplace_back().swap(own.open);
}

void emulated_await_copies(int pending) {
  for (auto& groups = copies[threadIdx.x].committed; groups.size() > pending; groups.pop_front()) {
    for (Copy& copy : groups.front()) memcpy(copy.shared, copy.words, sizeof copy.words);
  }
}
}
