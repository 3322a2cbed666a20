/* client JOB MODEL SIZE...: a model with one float32 input, all ones, and one output. */
#include <time.h>

#include "topi_ext.h"

enum { MOST_AXES = 8, CALLS = 1000000, OPENS = 1000, MOST_ELEMENTS = 1 << 28 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void require(int succeeded) {
  if (succeeded) return;
  (void)fprintf(stderr, "%s\n", topi_error());
  _Exit(1);
}

/* Prints a line, and waits for one, so that the benchmark can look at this process. */
static void pause_with(double number) {
  printf("%.9g\n", number);
  (void)fflush(stdout);
  if (getchar() == EOF) _Exit(0);
}

static float answer(topi_context *context, const topi_tensor *input) {
  topi_tensor output;
  require(!topi_run(context, input, 1, &output, 1));
  return *(float *)output.data;
}

int main(int count, char **words) {
  if (count < 4 || count > 3 + MOST_AXES) return 2;
  int64_t shape[MOST_AXES];
  size_t size = 1;
  for (int i = 3; i < count; i++) size *= (size_t)(shape[i - 3] = strtol(words[i], NULL, 10));
  if (size > MOST_ELEMENTS) return 2;
  topi_tensor input = {malloc(size * sizeof(float)), "float32", count - 3, shape};
  require(input.data != NULL);
  for (size_t i = 0; i < size; i++) ((float *)input.data)[i] = 1;

  topi_model *model = topi_open(words[2]);
  require(model != NULL);
  topi_context *context = topi_context_new(model, 0);
  require(context != NULL);
  pause_with(answer(context, &input));
  for (;;) {
    int is_calling = !strcmp(words[1], "calls"), turns = is_calling ? CALLS : OPENS;
    double start = now();
    for (int turn = 0; turn < turns; turn++) {
      if (!is_calling) {
        topi_context_free(context);
        topi_close(model);
        model = topi_open(words[2]);
        context = topi_context_new(model, 0);
      }
      answer(context, &input);
    }
    pause_with((now() - start) / turns);
  }
}
