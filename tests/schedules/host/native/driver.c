/* driver calls MODEL THREADS: answers each request on its standard input.
 * driver open MODEL...: says of each why it was refused, or gives its description.
 * driver SCENARIO MODEL...: see scenarios.c.
 */
#include "driver.h"

enum { NO_DATA = -1, FIRST_OUTPUT = -2, ALIGNMENT = 64 };

void stop(const char *condition, int line) {
  (void)fprintf(stderr, "line %d: %s is false; the last error: %s\n", line, condition,
                topi_error());
  _exit(1);
}

static void take(void *data, size_t size) { REQUIRE(fread(data, 1, size, stdin) == size); }
static void give(const void *data, size_t size) { REQUIRE(fwrite(data, 1, size, stdout) == size); }
static void give_number(int64_t number) { give(&number, sizeof number); }

static int64_t take_number(void) {
  int64_t number = 0;
  take(&number, sizeof number);
  return number;
}

static void give_text(const char *text) {
  give_number((int64_t)strlen(text));
  give(text, strlen(text));
}

size_t bytes_of(const topi_tensor *tensor) {
  const char *bits = strpbrk(tensor->dtype, "123456789");
  size_t bytes = bits ? strtoul(bits, NULL, 10) / 8 : 1;
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

/* The data ends where its allocation does, so that a sanitizer sees a copy of too much. */
static void read_input(Request *request, int i, size_t offset) {
  topi_tensor *input = &request->inputs[i];
  size_t bytes = bytes_of(input);
  REQUIRE(!posix_memalign(&request->allocations[i], ALIGNMENT, offset + bytes));
  input->data = (char *)request->allocations[i] + offset;
  take(input->data, bytes);
}

bool read_request(Request *request, const topi_tensor *last_outputs) {
  int64_t count = 0;
  if (fread(&count, sizeof count, 1, stdin) != 1) return false;
  REQUIRE(count >= 0 && count <= MOST_TENSORS);
  *request = (Request){.input_count = (int)count, .output_count = (int)take_number()};
  for (int i = 0; i < count; i++) {
    int64_t place = take_number();
    if (place <= FIRST_OUTPUT) {
      REQUIRE(last_outputs != NULL && place > FIRST_OUTPUT - MOST_TENSORS);
      request->inputs[i] = last_outputs[FIRST_OUTPUT - place];
      continue;
    }
    take(request->dtypes[i], DTYPE_BYTES);
    int rank = (int)take_number();
    take(request->shapes[i], (size_t)rank * sizeof(int64_t));
    request->inputs[i] = (topi_tensor){NULL, request->dtypes[i], rank, request->shapes[i]};
    if (place != NO_DATA) read_input(request, i, (size_t)place);
  }
  return true;
}

void free_request(Request *request) {
  for (int i = 0; i < MOST_TENSORS; i++) free(request->allocations[i]);
}

static void answer_calls(const char *path, int threads) {
  topi_model *model = topi_open(path);
  topi_context *context = topi_context_new(model, threads);
  REQUIRE(context != NULL);
  topi_tensor outputs[MOST_TENSORS] = {{0}};
  for (Request request; read_request(&request, outputs); free_request(&request)) {
    int count = request.output_count;
    int status = topi_run(context, request.inputs, request.input_count, outputs, count);
    give_number(status);
    if (status) give_text(topi_error());
    for (int i = 0; !status && i < count; i++) {
      give_text(outputs[i].dtype);
      give_number(outputs[i].rank);
      give(outputs[i].shape, (size_t)outputs[i].rank * sizeof(int64_t));
      give(outputs[i].data, bytes_of(&outputs[i]));
    }
  }
  topi_context_free(context);
  topi_close(model);
}

static void open_each(char **paths) {
  for (; *paths; paths++) {
    topi_model *model = topi_open(*paths);
    REQUIRE(puts(model ? topi_describe(model) : topi_error()) >= 0);
    topi_close(model);
  }
}

int main(int count, char **arguments) {
  REQUIRE(count > 2);
  if (!strcmp(arguments[1], "calls")) {
    answer_calls(arguments[2], (int)strtol(arguments[3], NULL, 10));
  } else if (!strcmp(arguments[1], "open")) {
    open_each(arguments + 2);
  } else {
    run_scenario(arguments[1], arguments + 2);
  }
  return 0;
}
