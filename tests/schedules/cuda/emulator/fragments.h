// Which element of a matrix each lane holds, from the PTX manual's sections on `mma.m16n8k8`,
// `mma.m16n8k16`, `mma.m16n8k32` and `ldmatrix`. test_fragments.py compares these with CuTe's.
//
// `terms` elements share a 32-bit register, and `element` counts through a lane's registers.
#pragma once

struct Place {
  int row, column;
};

extern "C" {

Place place_in_a(int terms, int lane, int element) {
  int word = element / terms;
  return {lane / 4 + 8 * (word % 2), terms * (lane % 4 + 4 * (word / 2)) + element % terms};
}

Place place_in_b(int terms, int lane, int element) {
  return {terms * (lane % 4 + 4 * (element / terms)) + element % terms, lane / 4};
}

Place place_in_c(int, int lane, int element) {
  return {lane / 4 + 8 * (element / 2), 2 * (lane % 4) + element % 2};
}

// Of four matrices of 16-bit elements. The row is the lane that gave that row's address.
Place place_loaded(int is_transposed, int lane, int element) {
  int first = 8 * (element / 2), pair = 2 * (lane % 4) + element % 2;
  return is_transposed ? Place{first + pair, lane / 4} : Place{first + lane / 4, pair};
}
}
