/* What programs do with models. Each scenario reads a request for each model, and a model's first
 * answer, on one thread, is what all its later ones must equal.
 */
#include <dirent.h>
#include <fenv.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "driver.h"

enum { THREADS = 3, CALLERS = 3, PAGE = 4096, PATIENCE = 30000 /* naps */ };

typedef struct {
  const char *path;
  topi_model *model;
  Request request;
  uint32_t answer;
} Subject;

static void add_to_answer(uint32_t *answer, const topi_tensor *outputs, int count) {
  for (int i = 0; i < count; i++) {
    REQUIRE(outputs[i].dtype != NULL);
    *answer = topi_crc32(*answer, outputs[i].data, bytes_of(&outputs[i]));
  }
}

/* Gives the status, and a checksum of the outputs unless `answer` is NULL. */
static int call(const Subject *subject, topi_context *context, uint32_t *answer) {
  const Request *request = &subject->request;
  topi_tensor outputs[MOST_TENSORS] = {{0}};
  int count = request->output_count;
  int status = topi_run(context, request->inputs, request->input_count, outputs, count);
  if (answer && !status) add_to_answer(answer, outputs, count);
  return status;
}

static void require_right(const Subject *subject, topi_context *context) {
  uint32_t answer = 0;
  REQUIRE(!call(subject, context, &answer));
  REQUIRE(answer == subject->answer);
}

static topi_context *used_context(const Subject *subject, topi_model *model) {
  topi_context *context = topi_context_new(model, THREADS);
  require_right(subject, context);
  return context;
}

static bool said(const char *words) { return strstr(topi_error(), words) != NULL; }
static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

static long entries(const char *path) {
  DIR *folder = opendir(path);
  REQUIRE(folder != NULL);
  long count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

/* A thread is listed for a moment after it has been joined. */
static void await_threads(long count) {
  for (int naps = 0; entries("/proc/self/task") != count; naps++) {
    REQUIRE(naps < PATIENCE);
    nap();
  }
}

static long address_space(void) {
  char text[64] = {0};
  int file = open("/proc/self/statm", O_RDONLY);
  REQUIRE(file >= 0 && read(file, text, sizeof text - 1) > 0);
  close(file);
  return strtol(text, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void in_threads(void *(*function)(void *), void *argument) {
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++) REQUIRE(!pthread_create(&threads[i], NULL, function, argument));
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}

static void await_child(pid_t child) {
  int status = 0;
  REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
}

static void nulls(Subject *subject) {
  const Request *request = &subject->request;
  int given = request->input_count, made = request->output_count;
  topi_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
  REQUIRE(!topi_open(NULL) && said("no path"));
  REQUIRE(!topi_describe(NULL) && said("topi_describe was given no model"));
  REQUIRE(!topi_context_new(NULL, 1) && said("topi_context_new was given no model"));
  REQUIRE(!topi_context_new(subject->model, -1) && said("from 0 to 1024, got -1"));
  REQUIRE(!topi_context_new(subject->model, 1025) && said("from 0 to 1024, got 1025"));
  REQUIRE(topi_run(NULL, request->inputs, given, outputs, made) && said("no context"));
  topi_context_free(NULL);
  topi_close(NULL);

  topi_context *context = used_context(subject, subject->model);
  REQUIRE(topi_run(context, NULL, given, outputs, made) && said("but got 0"));
  REQUIRE(topi_run(context, request->inputs, -1, outputs, made) && said("but got -1"));
  REQUIRE(topi_run(context, request->inputs, given, NULL, made) && said("room for 0"));
  REQUIRE(topi_run(context, request->inputs, given, outputs, 1) && said("room for 1"));
  memcpy(inputs, request->inputs, sizeof inputs);
  inputs[0].data = NULL;
  REQUIRE(topi_run(context, inputs, given, outputs, made) && said("has no data"));
  inputs[0].shape = NULL;
  REQUIRE(topi_run(context, inputs, given, outputs, made) && said("and no shape"));
  inputs[0].rank = -1;
  REQUIRE(topi_run(context, inputs, given, outputs, made) && said("got rank -1"));
  inputs[0].dtype = NULL;
  REQUIRE(topi_run(context, inputs, given, outputs, made) && said("got NULL"));
  require_right(subject, context);
  topi_context_free(context);
}

/* Each gets the descriptor, and often the address, that the other has just had. */
static void two_models(Subject *subjects) {
  for (int turn = 0; turn < 8; turn++) {
    topi_model *model = topi_open(subjects[turn % 2].path);
    topi_context_free(used_context(&subjects[turn % 2], model));
    topi_close(model);
  }
  topi_context *first = used_context(&subjects[0], subjects[0].model);
  topi_context *second = used_context(&subjects[1], subjects[1].model);
  require_right(&subjects[0], first);
  topi_context_free(first);
  require_right(&subjects[1], second);
  topi_context_free(second);
}

static void close_first(Subject *subject) {
  topi_model *model = topi_open(subject->path);
  topi_context *first = used_context(subject, model), *second = used_context(subject, model);
  topi_close(model);
  require_right(subject, first);
  topi_context_free(first);
  require_right(subject, second);
  topi_context_free(second);
}

static void *use_own_contexts(void *state) {
  const Subject *subject = state;
  for (int turn = 0; turn < 3; turn++) {
    topi_context *context = used_context(subject, subject->model);
    for (int i = 0; i < 10; i++) require_right(subject, context);
    topi_context_free(context);
  }
  REQUIRE(!*topi_error());
  return NULL;
}

static void side_by_side(Subject *subject) {
  REQUIRE(!topi_open(NULL)); /* no other thread sees this error */
  in_threads(use_own_contexts, subject);
}

typedef struct {
  const Subject *subject;
  topi_context *context;
  int refusals;
} Contest;

static void *contend(void *state) {
  Contest *contest = state;
  while (__atomic_load_n(&contest->refusals, __ATOMIC_RELAXED) < 20) {
    int status = call(contest->subject, contest->context, NULL);
    if (!status) continue;
    REQUIRE(status == TOPI_FAILED && said("the context is in another call"));
    __atomic_add_fetch(&contest->refusals, 1, __ATOMIC_RELAXED);
    nap();
  }
  return NULL;
}

static void one_context(Subject *subject) {
  Contest contest = {subject, used_context(subject, subject->model), 0};
  in_threads(contend, &contest);
  require_right(subject, contest.context);
  topi_context_free(contest.context);
}

static void forks(Subject *subject) {
  topi_context *used = used_context(subject, subject->model);
  topi_context *only_freed = used_context(subject, subject->model);
  pid_t child = fork();
  require_right(subject, used);
  if (!child) REQUIRE(entries("/proc/self/task") >= THREADS); /* it has workers of its own */
  topi_context_free(only_freed);
  topi_context_free(used);
  if (!child) _exit(0);
  await_child(child);
}

/* As Python calls: on another thread, with one output lent and another taken away. */
static void aside(Subject *subject) {
  void *library = subject->model->library;
  bool (*begin)(const topi_call *) = (bool (*)(const topi_call *))dlsym(library, "topi_begin");
  int (*await)(void *) = (int (*)(void *))dlsym(library, "topi_wait");
  void *(*take)(void *, int64_t) = (void *(*)(void *, int64_t))dlsym(library, "topi_take_output");
  const Request *request = &subject->request;
  topi_context *context = topi_context_new(subject->model, THREADS);
  topi_tensor outputs[MOST_TENSORS] = {{0}};
  int count = request->output_count, status;
  REQUIRE(!topi_run(context, request->inputs, request->input_count, outputs, count));
  REQUIRE(outputs[0].dtype != NULL);
  topi_loan loans[MOST_TENSORS] = {{NULL, (int64_t)bytes_of(&outputs[0])}};
  REQUIRE(!posix_memalign(&loans[0].data, 64, (size_t)loans[0].bytes));
  topi_call work = {context->state,
                    request->inputs,
                    request->input_count,
                    outputs,
                    count,
                    topi_last_error,
                    loans,
                    NULL};
  REQUIRE(begin(&work));
  while ((status = await(context->state)) < 0) continue;
  REQUIRE(!status && outputs[0].data == loans[0].data);
  void *taken = take(context->state, 1);
  uint32_t answer = 0;
  add_to_answer(&answer, outputs, count);
  REQUIRE(answer == subject->answer);
  free(taken);
  REQUIRE(begin(&work));
  topi_context_free(context); /* it waits */
  free(loans[0].data);
}

static void rounding_mode(Subject *subject) {
  fesetround(FE_UPWARD);
  topi_context_free(used_context(subject, subject->model));
  volatile float tiny = 1e-30F;
  REQUIRE(1 + tiny > 1);
}

/* Whether it answered. Whatever failed must work once the limit is lifted. */
static bool answers_within(const Subject *subject, long room) {
  struct rlimit before, limit;
  getrlimit(RLIMIT_AS, &before);
  limit = (struct rlimit){(rlim_t)(address_space() + room), before.rlim_max};
  REQUIRE(!setrlimit(RLIMIT_AS, &limit));
  topi_model *model = topi_open(subject->path);
  topi_context *context = model ? topi_context_new(model, THREADS) : NULL;
  uint32_t answer = 0;
  int status = context ? call(subject, context, &answer) : TOPI_NO_MEMORY;
  REQUIRE(status ? status == TOPI_NO_MEMORY && *topi_error() : answer == subject->answer);
  nap(); /* for workers to start */
  REQUIRE(!setrlimit(RLIMIT_AS, &before));
  if (context) require_right(subject, context);
  topi_context_free(context);
  topi_close(model);
  return !status;
}

/* Every amount of room around what the call needs, and around what a worker's stack needs too. */
static void little_memory(Subject *subject) {
  enum { STACK = 8 << 20, SPAN = 1 << 20, STEP = 2 * PAGE };
  int *answered = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int tries = 0;
  malloc_trim(0);
  for (long room = 0; room < STACK + SPAN; room += room == SPAN ? STACK - SPAN : STEP, tries++) {
    pid_t child = fork();
    if (!child) {
      *answered += answers_within(subject, room);
      _exit(0);
    }
    await_child(child);
  }
  REQUIRE(*answered > 0 && *answered < tries);
}

static void *call_with_no_memory(void *state) {
  const Contest *contest = state;
  struct rlimit before;
  getrlimit(RLIMIT_AS, &before);
  REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){0, before.rlim_max}));
  void **hoard = NULL;
  for (size_t size = PAGE; size; size -= sizeof hoard)
    for (void **more; (more = (void **)malloc(size)); hoard = more) *more = (void *)hoard;
  int status = call(contest->subject, contest->context, NULL);
  REQUIRE(!status || (status == TOPI_NO_MEMORY && said("cannot allocate")));
  for (void **next; hoard; hoard = next) {
    next = (void **)*hoard;
    free((void *)hoard);
  }
  REQUIRE(!setrlimit(RLIMIT_AS, &before));
  require_right(contest->subject, contest->context);
  return NULL;
}

/* The loader allocates a library's thread-local data at a thread's first use of it. */
static void no_memory_in_a_new_thread(Subject *subject) {
  Contest contest = {subject, used_context(subject, subject->model), 0};
  pthread_t thread;
  REQUIRE(!pthread_create(&thread, NULL, call_with_no_memory, &contest));
  pthread_join(thread, NULL);
  topi_context_free(contest.context);
}

static long running_threads(void) {
  DIR *folder = opendir("/proc/self/task");
  REQUIRE(folder != NULL);
  long count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    char text[512] = {0};
    (void)snprintf(text, sizeof text, "/proc/self/task/%s/stat", entry->d_name);
    int file = entry->d_name[0] == '.' ? -1 : open(text, O_RDONLY);
    if (file < 0) continue;
    count += read(file, text, sizeof text - 1) > 0 && strstr(text, ") R ");
    close(file);
  }
  closedir(folder);
  return count;
}

/* Workers go to sleep, and later end. The next call starts them again. */
static void idle(Subject *subject) {
  topi_context *context = used_context(subject, subject->model);
  for (int naps = 0; running_threads() > 1; naps++) {
    REQUIRE(naps < PATIENCE);
    nap();
  }
  REQUIRE(entries("/proc/self/task") == THREADS);
  await_threads(1);
  require_right(subject, context);
  REQUIRE(entries("/proc/self/task") == THREADS);
  topi_context_free(context);
}

static void churn(const Subject *subject, int opens, int calls) {
  for (int turn = 0; turn < opens; turn++) {
    topi_model *model = topi_open(subject->path);
    topi_context *context = used_context(subject, model);
    for (int i = 0; i < calls; i++) REQUIRE(!call(subject, context, NULL));
    REQUIRE(!topi_open("/proc/self/exe"));
    topi_context_free(context);
    topi_close(model);
  }
}

static void no_growth(Subject *subject) {
  enum { OPENS = 300, SLACK = 16 * OPENS }; /* half of malloc's smallest piece for each */
  mallopt(M_ARENA_MAX, 1); /* NOLINT(concurrency-mt-unsafe): there is one thread yet */
  churn(subject, 30, 2);
  topi_context *context = topi_context_new(subject->model, 1);
  require_right(subject, context);
  long descriptors = entries("/proc/self/fd"), space = address_space();
  size_t heap = mallinfo2().uordblks;
  churn(subject, OPENS, 2);
  for (int i = 0; i < 10 * OPENS; i++) REQUIRE(!call(subject, context, NULL));
  await_threads(1);
  REQUIRE(entries("/proc/self/fd") == descriptors);
  REQUIRE(mallinfo2().uordblks < heap + SLACK);
  REQUIRE(address_space() < space + (long)OPENS * PAGE);
  topi_context_free(context);
}

static void require_refused(const char *path) {
  REQUIRE(!topi_open(path));
  REQUIRE(said("damaged") || said("cut short") || said("it is empty"));
}

/* Every byte near the end, where the index is, and a sample of the others. */
static void damage(Subject *subject) {
  enum { END = 700, STRIDE = 211 };
  const unsigned char *whole = subject->model->file;
  size_t size = subject->model->size;
  char path[64];
  int file = memfd_create("copy", 0);
  REQUIRE(file >= 0 && write(file, whole, size) == (ssize_t)size);
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  for (size_t at = 0; at<size; at += size - at> END + STRIDE ? STRIDE : 1) {
    unsigned char flipped = whole[at] ^ (unsigned char)(1U << at % 8);
    REQUIRE(pwrite(file, &flipped, 1, (off_t)at) == 1);
    require_refused(path);
    REQUIRE(pwrite(file, &whole[at], 1, (off_t)at) == 1);
  }
  topi_model *mended = topi_open(path);
  topi_context_free(used_context(subject, mended));
  topi_close(mended);
  while (size) {
    size = size < END ? size - 1 : size - 1 - size / 16;
    REQUIRE(!ftruncate(file, (off_t)size));
    require_refused(path);
  }
  close(file);
}

#define NAMED(function) {#function, function}
static const struct {
  const char *name;
  void (*run)(Subject *subjects);
} SCENARIOS[] = {
    NAMED(nulls),         NAMED(aside),
    NAMED(two_models),    NAMED(close_first),
    NAMED(side_by_side),  NAMED(one_context),
    NAMED(forks),         NAMED(rounding_mode),
    NAMED(little_memory), NAMED(no_memory_in_a_new_thread),
    NAMED(idle),          NAMED(no_growth),
    NAMED(damage),
};

void run_scenario(const char *name, char **paths) {
  Subject subjects[2] = {{0}};
  int count = 0;
  for (; count < 2 && paths[count]; count++) {
    Subject *subject = &subjects[count];
    subject->path = paths[count];
    subject->model = topi_open(subject->path);
    topi_context *context = topi_context_new(subject->model, 1);
    REQUIRE(read_request(&subject->request, NULL) && !call(subject, context, &subject->answer));
    topi_context_free(context);
  }
  for (size_t i = 0; i < sizeof SCENARIOS / sizeof *SCENARIOS; i++) {
    if (strcmp(SCENARIOS[i].name, name) != 0) continue;
    SCENARIOS[i].run(subjects);
    REQUIRE(puts("passed") >= 0);
  }
  for (int i = 0; i < count; i++) {
    topi_close(subjects[i].model);
    free_request(&subjects[i].request);
  }
}
