/* What the two halves of the tests' program share. */
#ifndef DRIVER_H
#define DRIVER_H

#include <stdbool.h>
#include <topi_ext.h>

enum { MOST_TENSORS = 8, MOST_AXES = 8, DTYPE_BYTES = 16 };

#define REQUIRE(condition) require(condition, #condition, __LINE__)

/* A call, as programs.py writes it. */
typedef struct {
  int input_count, output_count;
  topi_tensor inputs[MOST_TENSORS];
  char dtypes[MOST_TENSORS][DTYPE_BYTES];
  int64_t shapes[MOST_TENSORS][MOST_AXES];
  void *allocations[MOST_TENSORS];
} Request;

__attribute__((noreturn)) void stop(const char *condition, int line);
static inline void require(bool holds, const char *condition, int line) {
  if (!holds) stop(condition, line);
}

bool read_request(Request *request, const topi_tensor *last_outputs);
void free_request(Request *request);
size_t bytes_of(const topi_tensor *tensor);
void run_scenario(const char *name, char **paths);

#endif
