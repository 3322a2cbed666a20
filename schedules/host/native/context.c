/* A context, and one call of the model on it. */
#include <inttypes.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime.h"

static const Program *const program = &topi_program;

typedef struct {
  Block block;
  bool is_in_use; /* by a tensor of this call */
} Slot;

typedef struct {
  const void *const *weights;
  Team *team;
  atomic_flag is_busy;
  int64_t *numbers;
  void **homes;
  Slot *slots;
  Block *copies;  /* of inputs that kernels cannot read where they lie */
  Arena outgrown; /* slots' old memory, which a tensor may use until the call ends */
  Packed *arguments;
  PackedTensor *tensors;
  int64_t *sizes, *output_sizes;
  struct {
    const topi_call *call;
    pthread_t thread;
    sem_t ended;
    int status;
  } background;
} Context;

static void context_free(void *state) {
  Context *context = state;
  if (context->background.call) pthread_join(context->background.thread, NULL);
  team_free(context->team);
  for (int64_t i = 0; context->slots && i < program->slot_count; i++)
    block_free(&context->slots[i].block);
  for (int64_t i = 0; context->copies && i < program->inputs.count; i++)
    block_free(&context->copies[i]);
  void *arrays[] = {context->numbers, (void *)context->homes, context->slots,
                    context->copies,  context->arguments,     context->tensors,
                    context->sizes,   context->output_sizes};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
  free(context);
}

static void *array(int64_t count, size_t each, bool *has_all) {
  void *items = calloc((size_t)count + 1, each);
  *has_all &= items != NULL;
  return items;
}

static bool furnish(Context *context, int threads) {
  int64_t output_sizes = 0;
  for (int64_t i = 0; i < program->outputs.count; i++)
    output_sizes += program->outputs.items[i].shape.count;
  context->team = team_new(threads ? threads : topi_usable_cores("", false));
  bool has_all = context->team;
  context->numbers = array(program->numbers.count, sizeof(int64_t), &has_all);
  context->homes = (void **)array(program->home_count, sizeof(void *), &has_all);
  context->slots = array(program->slot_count, sizeof(Slot), &has_all);
  context->copies = array(program->inputs.count, sizeof(Block), &has_all);
  context->arguments = array(program->most_arguments, sizeof(Packed), &has_all);
  context->tensors = array(program->most_arguments, sizeof(PackedTensor), &has_all);
  context->sizes = array(2 * program->most_sizes, sizeof(int64_t), &has_all);
  context->output_sizes = array(output_sizes, sizeof(int64_t), &has_all);
  for (int64_t i = 0; has_all && i < program->numbers.count; i++)
    context->numbers[i] = program->numbers.items[i];
  return has_all;
}

/* `weights` is read at each call, and must outlast the context. */
static void *context_new(const void *const *weights, int64_t count, int threads, char *error) {
  if (threads < 0 || threads > MOST_THREADS) {
    fail(error, TOPI_BAD_VALUE, "threads must be from 0 to %d, got %d", MOST_THREADS, threads);
    return NULL;
  }
  if (count != program->weight_count) {
    fail(error, TOPI_BAD_VALUE, "the model lists %" PRId64 " weights, but its code has %" PRId64,
         count, program->weight_count);
    return NULL;
  }
  Context *context = calloc(1, sizeof *context);
  if (context && furnish(context, threads)) {
    context->weights = weights;
    return context;
  }
  if (context) context_free(context);
  fail(error, TOPI_NO_MEMORY, "cannot allocate a context");
  return NULL;
}

/* A block that has had to grow gets room to spare, so that it seldom moves. */
static int make_room(Block *block, int64_t bytes, char *error) {
  size_t size = bytes < 0 ? 0 : (size_t)bytes;
  if (block->data && block->size >= size) return TOPI_OK;
  size_t spare = block->data ? size / 4 : 0;
  block_free(block);
  if (block_allocate(block, size + spare) || block_allocate(block, size)) return TOPI_OK;
  fail(error, TOPI_NO_MEMORY, "cannot allocate ");
  append_grouped(error, (double)size);
  append(error, " bytes");
  return TOPI_NO_MEMORY;
}

static bool is_in_an_output(const Context *context, const void *data) {
  for (int64_t i = 0; i < program->outputs.count; i++) {
    const Block *block = &context->slots[i].block;
    if ((uintptr_t)data - (uintptr_t)block->data < block->size) return true;
  }
  return false;
}

/* The last call's output may be this one's input. */
static int place_inputs(Context *context, const topi_call *call) {
  for (int64_t i = 0; i < program->inputs.count; i++) {
    const Input *input = &program->inputs.items[i];
    void *data = context->homes[i] = call->inputs[i].data;
    if (data && !((uintptr_t)data % (size_t)input->element_bytes) &&
        !is_in_an_output(context, data))
      continue;
    int64_t bytes = input->element_bytes;
    for (int64_t axis = 0; axis < input->shape.count; axis++)
      if (__builtin_mul_overflow(bytes, call->inputs[i].shape[axis], &bytes)) bytes = INT64_MAX;
    int status = make_room(&context->copies[i], bytes, call->error);
    if (status) return status;
    context->homes[i] = context->copies[i].data;
    if (data) memcpy(context->homes[i], data, (size_t)bytes);
  }
  for (int64_t i = 0; i < program->weight_count; i++)
    context->homes[program->inputs.count + i] = (void *)context->weights[i];
  return TOPI_OK;
}

static int find_memory(Context *context, const topi_call *call, int64_t number, int64_t bytes,
                       void **data) {
  bool is_lent = call->loans && number < program->outputs.count;
  *data = is_lent && call->loans[number].bytes == bytes ? call->loans[number].data : NULL;
  if (*data) return TOPI_OK;
  Slot *slot = &context->slots[number];
  bool must_move = slot->is_in_use && bytes > (int64_t)slot->block.size;
  if (must_move && !arena_adopt(&context->outgrown, &slot->block))
    return fail(call->error, TOPI_NO_MEMORY, "cannot allocate a slot");
  int status = make_room(&slot->block, bytes, call->error);
  slot->is_in_use = !status;
  *data = slot->block.data;
  return status;
}

static int begin_stage(Context *context, const topi_call *call, const Stage *stage) {
  int64_t *numbers = context->numbers;
  for (int64_t i = 0; i < stage->found.count; i++) {
    const void *counts = context->homes[stage->counts_home];
    bool is_wide = stage->count_bytes == sizeof(int64_t);
    numbers[stage->found.items[i]] =
        is_wide ? ((const int64_t *)counts)[i] : ((const int32_t *)counts)[i];
  }
  stage->formulas(numbers);
  int status = check_stage(stage, numbers, call->error);
  if (!status && stage == program->stages.items) status = place_inputs(context, call);
  for (int64_t i = 0; !status && i < stage->needs.count; i++) {
    const Need *need = &stage->needs.items[i];
    status =
        find_memory(context, call, need->slot, numbers[need->bytes], &context->homes[need->home]);
  }
  return status;
}

static int64_t *write_shape(int64_t *sizes, Indices shape, const int64_t *numbers) {
  for (int64_t axis = 0; axis < shape.count; axis++) *sizes++ = numbers[shape.items[axis]];
  return sizes;
}

/* The strides go after `shape`, which has room for them. */
static PackedTensor on_cpu(void *data, int64_t rank, int64_t dtype, int64_t *shape) {
  enum { CPU = 1 }; /* in DLPack */
  int64_t *strides = shape + rank;
  uint64_t stride = 1;
  for (int64_t axis = rank - 1; axis >= 0; stride *= (uint64_t)shape[axis--])
    strides[axis] = (int64_t)stride;
  return (PackedTensor){data, CPU, 0, (int32_t)rank, (uint32_t)dtype, shape, strides, 0};
}

static int run_step(Context *context, const Step *step) {
  int64_t *sizes = context->sizes;
  for (int64_t i = 0; i < step->arguments.count; i++) {
    const Argument *argument = &step->arguments.items[i];
    Packed *packed = &context->arguments[i];
    packed->kind = (int32_t)argument->kind;
    if (argument->kind != PACKED_TENSOR) {
      packed->bits = context->numbers[argument->index];
      continue;
    }
    void *data = context->homes[argument->index];
    write_shape(sizes, argument->shape, context->numbers);
    context->tensors[i] = on_cpu(data, argument->shape.count, argument->dtype, sizes);
    sizes += 2 * argument->shape.count;
    packed->pointer = &context->tensors[i];
  }
  return step->kernel(NULL, context->arguments, (int32_t)step->arguments.count, &(Packed){0});
}

static int run_stages(Context *context, const topi_call *call) {
  int status = TOPI_OK;
  bool has_failed = false;
  double *seconds = call->seconds;
  team_enter(context->team);
  for (int64_t i = 0; !status && !has_failed && i < program->stages.count; i++) {
    const Stage *stage = &program->stages.items[i];
    status = begin_stage(context, call, stage);
    for (int64_t k = 0; !status && !has_failed && k < stage->steps.count; k++) {
      double start = seconds ? now() : 0;
      has_failed = run_step(context, &stage->steps.items[k]);
      if (seconds) *seconds++ = now() - start;
    }
  }
  return team_leave(context->team, has_failed, call->error) | status;
}

/* Each output ends in its own memory, even one that is an input, a weight or another output. */
static int hand_over(Context *context, const topi_call *call) {
  int64_t *sizes = context->output_sizes;
  for (int64_t i = 0; i < program->outputs.count; i++) {
    const Output *output = &program->outputs.items[i];
    int64_t bytes = context->numbers[output->bytes];
    void *data, *made = context->homes[output->home];
    int status = find_memory(context, call, i, bytes, &data);
    if (status) return status;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): `fail` never gives 0 */
    if (data != made && bytes > 0) memcpy(data, made, (size_t)bytes);
    call->outputs[i] = (topi_tensor){data, output->dtype, (int)output->shape.count, sizes};
    sizes = write_shape(sizes, output->shape, context->numbers);
  }
  return TOPI_OK;
}

static int run(const topi_call *call) {
  Context *context = call->context;
  if (atomic_flag_test_and_set_explicit(&context->is_busy, memory_order_acquire))
    return fail(call->error, TOPI_FAILED,
                "the context is in another call; give each thread its own");
  int status = check_inputs(call, context->numbers);
  if (!status) status = run_stages(context, call);
  if (!status) status = check_faults(context->homes, call->error);
  if (!status) status = hand_over(context, call);
  arena_free(&context->outgrown);
  for (int64_t i = 0; i < program->slot_count; i++) context->slots[i].is_in_use = false;
  atomic_flag_clear_explicit(&context->is_busy, memory_order_release);
  return status;
}

static int check_cpu(char *error) {
  uint64_t missing = program->features & topi_cpu_lacking();
  if (!missing) return TOPI_OK;
  fail(error, TOPI_BAD_VALUE, "the code was compiled for %s, and this CPU lacks ", program->cpu);
  append_features(error, missing);
  append(error, "; compile it again for this CPU");
  return TOPI_BAD_VALUE;
}

EXPORTED const topi_abi topi_runtime = {check_file, check_cpu, context_new, run, context_free};

/* The rest serves Python, and is a part of the format too. */

/* The caller now owns the output's memory, and gives what this returns to `free`. */
EXPORTED void *topi_take_output(Context *context, int64_t index) {
  void *allocation = context->slots[index].block.allocation;
  context->slots[index].block = (Block){0};
  return allocation;
}

EXPORTED int64_t topi_size(const Context *context, const char *name) {
  for (int64_t i = 0; i < program->symbols.count; i++)
    if (!strcmp(program->symbols.items[i].name, name)) return context->numbers[i];
  return -1;
}

EXPORTED int64_t topi_count_outputs(void) { return program->outputs.count; }

EXPORTED int64_t topi_count_steps(void) {
  int64_t count = 0;
  for (int64_t i = 0; i < program->stages.count; i++) count += program->stages.items[i].steps.count;
  return count;
}

static void *run_in_background(void *state) {
  Context *context = state;
  context->background.status = run(context->background.call);
  sem_post(&context->background.ended);
  return NULL;
}

/* Begins `call` on a thread of its own, so that its caller can answer signals. */
EXPORTED bool topi_begin(const topi_call *call) {
  Context *context = call->context;
  sem_init(&context->background.ended, 0, 0);
  context->background.call = call;
  if (!start_thread(&context->background.thread, run_in_background, context))
    context->background.call = NULL;
  return context->background.call;
}

/* The status of the last call begun; or, if it runs on, -1 at a signal or in a moment. */
EXPORTED int topi_wait(Context *context) {
  enum { MOMENT = 50000000, SECOND = 1000000000 };
  if (!context->background.call) return context->background.status;
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += (until.tv_nsec + MOMENT) / SECOND;
  until.tv_nsec = (until.tv_nsec + MOMENT) % SECOND;
  if (sem_timedwait(&context->background.ended, &until)) return -1;
  pthread_join(context->background.thread, NULL);
  context->background.call = NULL;
  return context->background.status;
}

/* Runs a profile's probe on the call's inputs: one or two float32 matrices. */
EXPORTED int topi_probe(const topi_call *call, Kernel probe) {
  enum { MOST = 2, FLOAT32 = 0x12002 };
  Context *context = call->context;
  PackedTensor tensors[MOST];
  Packed arguments[MOST];
  int64_t sizes[MOST][4];
  for (int64_t i = 0; i < call->input_count && i < MOST; i++) {
    const topi_tensor *given = &call->inputs[i];
    memcpy(sizes[i], given->shape, 2 * sizeof(int64_t));
    tensors[i] = on_cpu(given->data, 2, FLOAT32, sizes[i]);
    arguments[i] = (Packed){PACKED_TENSOR, .pointer = &tensors[i]};
  }
  team_enter(context->team);
  bool has_failed = probe(NULL, arguments, (int32_t)call->input_count, &(Packed){0});
  return team_leave(context->team, has_failed, call->error);
}
