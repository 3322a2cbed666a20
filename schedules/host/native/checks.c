/* A call's shapes, conditions and statuses. The messages are those of runtime/signature.py. */
#include <inttypes.h>
#include <string.h>

#include "runtime.h"

enum { MOST_AXES = 64, MOST_SIZES_TRIED = 4096 };
static const double MOST_BYTES = 0x1p48; /* of one kernel's tensors: more than can be addressed */
static const Program *const program = &topi_program;

static bool has_shape(const topi_tensor *given, const Input *input, const int64_t *numbers) {
  if (given->rank != input->shape.count) return false;
  for (int axis = 0; axis < given->rank; axis++) {
    int64_t number = input->shape.items[axis];
    if (number >= program->symbols.count && numbers[number] != given->shape[axis]) return false;
  }
  return true;
}

static int check_type(const topi_tensor *given, const Input *input, const int64_t *numbers,
                      char *error) {
  const char *name = input->quoted_name;
  if (!given->dtype || strcmp(given->dtype, input->dtype) != 0)
    return fail(error, TOPI_BAD_TYPE, "input %s must have dtype %s, got %.40s", name, input->dtype,
                given->dtype ? given->dtype : "NULL");
  if (given->rank < 0 || given->rank > MOST_AXES || (given->rank && !given->shape))
    return fail(error, TOPI_BAD_VALUE, "input %s must have shape %s, got rank %d%s", name,
                input->shape_text, given->rank, given->shape ? "" : " and no shape");
  if (!has_shape(given, input, numbers)) {
    fail(error, TOPI_BAD_VALUE, "input %s must have shape %s, got (", name, input->shape_text);
    for (int axis = 0; axis < given->rank; axis++)
      append(error, "%s%" PRId64, axis ? ", " : "", given->shape[axis]);
    append(error, given->rank == 1 ? ",)" : ")");
    return TOPI_BAD_VALUE;
  }
  bool is_empty = false;
  for (int axis = 0; axis < given->rank; axis++) is_empty |= given->shape[axis] <= 0;
  if (!given->data && !is_empty) return fail(error, TOPI_BAD_VALUE, "input %s has no data", name);
  return TOPI_OK;
}

static int bind_symbols(const topi_call *call, int64_t position, int64_t *numbers) {
  const Input *input = &program->inputs.items[position];
  for (int64_t axis = 0; axis < input->shape.count; axis++) {
    int64_t number = input->shape.items[axis], size = call->inputs[position].shape[axis];
    if (number >= program->symbols.count) continue;
    const Symbol *symbol = &program->symbols.items[number];
    if (symbol->input == position && symbol->axis == axis) numbers[number] = size;
    if (numbers[number] != size)
      return fail(call->error, TOPI_BAD_VALUE,
                  "axis %" PRId64 " of input %s is %" PRId64
                  ", but must equal %s, which is %" PRId64,
                  axis, input->quoted_name, size, symbol->origin, numbers[number]);
  }
  return TOPI_OK;
}

static void append_range(char *error, int64_t least, int64_t most) {
  if (most < 0) append(error, "at least %" PRId64, least);
  else append(error, "from %" PRId64 " to %" PRId64, least, most);
}

int check_inputs(const topi_call *call, int64_t *numbers) {
  char *error = call->error;
  int64_t inputs = call->inputs ? call->input_count : 0;
  int64_t outputs = call->outputs ? call->output_count : 0;
  if (inputs != program->inputs.count)
    return fail(error, TOPI_BAD_TYPE, "the model takes %" PRId64 " tensors, but got %" PRId64,
                program->inputs.count, inputs);
  if (outputs != program->outputs.count)
    return fail(error, TOPI_BAD_TYPE,
                "the model gives %" PRId64 " tensors, but got room for %" PRId64,
                program->outputs.count, outputs);
  for (int64_t i = 0; i < inputs; i++) {
    int status = check_type(&call->inputs[i], &program->inputs.items[i], numbers, error);
    if (!status) status = bind_symbols(call, i, numbers);
    if (status) return status;
  }
  for (int64_t i = 0; i < program->symbols.count; i++) {
    const Symbol *symbol = &program->symbols.items[i];
    if (!symbol->origin) continue;
    if (numbers[i] >= symbol->least && (symbol->most < 0 || numbers[i] <= symbol->most)) continue;
    fail(error, TOPI_BAD_VALUE, "%s is %" PRId64 ", but must be ", symbol->origin, numbers[i]);
    append_range(error, symbol->least, symbol->most);
    return TOPI_BAD_VALUE;
  }
  return TOPI_OK;
}

static bool allows(const Stage *stage, int64_t symbol, int64_t size, int64_t *numbers) {
  numbers[symbol] = size;
  stage->formulas(numbers);
  for (int64_t i = 0; i < stage->conditions.count; i++) {
    const Condition *condition = &stage->conditions.items[i];
    if (condition->only_symbol == symbol && !numbers[condition->holds]) return false;
  }
  return true;
}

/* The range of a size that is too small, where the conditions on it alone give one. */
static void append_advice(const Stage *stage, int64_t number, int64_t *numbers, char *error) {
  const Symbol *symbol = &program->symbols.items[number];
  int64_t given = numbers[number];
  int64_t last =
      symbol->most > 0 && symbol->most < MOST_SIZES_TRIED ? symbol->most : MOST_SIZES_TRIED;
  int64_t least = symbol->least;
  while (least <= last && !allows(stage, number, least, numbers)) least++;
  if (least > last || least <= given) return;
  append(error, "; %s must be ", symbol->origin);
  append_range(error, least, symbol->most);
}

static int refuse(const Stage *stage, const Condition *broken, int64_t *numbers, char *error) {
  fail(error, TOPI_BAD_VALUE, "%s", broken->refusal);
  for (int64_t i = 0; i < broken->shown.count; i++) {
    const Symbol *symbol = &program->symbols.items[broken->shown.items[i]];
    int64_t size = numbers[broken->shown.items[i]];
    append(error, "%s%s = %" PRId64, i ? ", " : "", symbol->name, size);
    if (!symbol->origin)
      append(error, " (a size that data decides%s)", size == 1 ? ", which is never broadcast" : "");
    else if (!stage->found.count) append(error, " (%s)", symbol->origin);
  }
  if (!stage->found.count && broken->only_symbol >= 0)
    append_advice(stage, broken->only_symbol, numbers, error);
  return TOPI_BAD_VALUE;
}

int check_stage(const Stage *stage, int64_t *numbers, char *error) {
  for (int64_t i = 0; i < stage->conditions.count; i++)
    if (!numbers[stage->conditions.items[i].holds])
      return refuse(stage, &stage->conditions.items[i], numbers, error);
  for (int64_t i = 0; i < stage->limits.count; i++) {
    double bytes;
    memcpy(&bytes, &numbers[stage->limits.items[i].bytes], sizeof bytes);
    if (!(bytes > MOST_BYTES)) continue;
    fail(error, TOPI_BAD_VALUE, "the tensors of %s would take ", stage->limits.items[i].kernel);
    append_grouped(error, bytes);
    append(error, " bytes, and may take at most ");
    append_grouped(error, MOST_BYTES);
    return TOPI_BAD_VALUE;
  }
  return TOPI_OK;
}

static bool skip(const char **text, const char *prefix) {
  if (strncmp(*text, prefix, strlen(prefix)) != 0) return false;
  *text += strlen(prefix);
  return true;
}

/* A status is a position and a value. A position that is not negative is a fault. */
int check_faults(void *const *homes, char *error) {
  for (int64_t i = 0; i < program->faults.count; i++) {
    const int64_t *status = homes[program->faults.items[i].home];
    if (status[0] < 0) continue;
    error[0] = '\0';
    for (const char *text = program->faults.items[i].message; *text;) {
      if (skip(&text, "{position}")) append(error, "%" PRId64, status[0]);
      else if (skip(&text, "{value}")) append(error, "%" PRId64, status[1]);
      else append(error, "%c", *text++);
    }
    return TOPI_BAD_VALUE;
  }
  return TOPI_OK;
}
