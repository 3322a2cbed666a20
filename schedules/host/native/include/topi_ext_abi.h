/* What topi_ext.h and the runtime inside a model agree on. It is a part of format version 2. */
#ifndef TOPI_EXT_ABI_H
#define TOPI_EXT_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  void *data;
  const char *dtype; /* "float32", "int64", ..., as in model.json */
  int rank;
  const int64_t *shape;
} topi_tensor;

/* What topi_run returns. Python raises ValueError, TypeError, MemoryError and RuntimeError. */
enum { TOPI_OK, TOPI_BAD_VALUE, TOPI_BAD_TYPE, TOPI_NO_MEMORY, TOPI_FAILED };

enum { TOPI_ERROR_BYTES = 4096 };

/* Aligned memory of the caller's, in which an output of just that size is written. */
typedef struct {
  void *data;
  int64_t bytes;
} topi_loan;

typedef struct {
  void *context;
  const topi_tensor *inputs;
  int64_t input_count;
  topi_tensor *outputs;
  int64_t output_count;
  char *error;
  const topi_loan *loans; /* NULL, or one for each output */
  double *seconds;        /* NULL, or where each kernel's time goes */
} topi_call;

/* A model's library exports one, as `topi_runtime`. */
typedef struct {
  int (*check_file)(const unsigned char *file, size_t size, char *error);
  int (*check_cpu)(char *error);
  void *(*context_new)(const void *const *weights, int64_t count, int threads, char *error);
  int (*run)(const topi_call *call);
  void (*context_free)(void *context);
} topi_abi;

/* zlib's CRC-32, continued from `checksum`, eight bytes at a time. */
static inline uint32_t topi_crc32(uint32_t checksum, const unsigned char *bytes, size_t size) {
  uint32_t table[8][256];
  uint32_t state = ~checksum;
  unsigned i, k;
  for (i = 0; i < 256; i++) {
    table[0][i] = i;
    for (k = 0; k < 8; k++) table[0][i] = table[0][i] >> 1 ^ (table[0][i] & 1 ? 0xEDB88320U : 0);
  }
  for (k = 1; k < 8; k++)
    for (i = 0; i < 256; i++) table[k][i] = table[k - 1][i] >> 8 ^ table[0][table[k - 1][i] & 255];
  for (; size >= 8; size -= 8, bytes += 8) {
    uint32_t next = 0;
    for (k = 0; k < 4; k++)
      next ^= table[7 - k][(bytes[k] ^ state >> 8 * k) & 255] ^ table[3 - k][bytes[4 + k]];
    state = next;
  }
  for (; size; size--) state = state >> 8 ^ table[0][(state ^ *bytes++) & 255];
  return ~state;
}

#endif
