/* A context's threads, and what TVM's kernels ask of them: parallel loops, scratch and errors.
 *
 * Each worker has a mailbox. The caller does the first task, and then takes back those that no
 * worker has begun, so a loop never waits for a thread that is asleep, has no core or cannot start.
 */
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime.h"

enum { ABSENT, IDLE, ASLEEP, POSTED, RUNNING, DISMISSED }; /* a mailbox */
enum { BUSY_SPINS = 256, STACK_BYTES = 8 << 20, LONGEST_MESSAGE = 1024 };
/* Seconds. A worker outwaits a serial kernel, but soon leaves its core once a call is over. */
static const double AWAKE_IN_A_CALL = 2e-3, AWAKE_AFTER_A_CALL = 1e-4;
static const struct timespec IDLE_LIFE = {.tv_sec = 5}, NAP = {.tv_nsec = 50000};

typedef struct {
  void *barrier;
  int32_t task_count;
} Group;
typedef int (*Task)(int index, Group *group, void *closure);

typedef struct {
  _Alignas(2 * ALIGNMENT) atomic_int mailbox;
  Task task;
  void *closure;
  int result;
  bool has_thread, is_in_task;
  pthread_t thread;
  Team *team;
  Arena scratch;
  int status; /* of its first failure */
  char message[LONGEST_MESSAGE];
} Member;

typedef struct Seat Seat;

struct Team {
  Block memory;
  Seat *callers_seat;
  Group group;
  pid_t process;
  bool knows_process;
  uint64_t callers_float_mode;
  cpu_set_t cpus;
  atomic_bool is_in_call;
  Member members[]; /* the first is the caller */
};

/* Which member each thread is. It cannot be thread-local: the loader allocates a library's
 * thread-local data at a thread's first use, and ends the process if memory is short.
 */
struct Seat {
  atomic_uintptr_t thread; /* or 0 */
  Member *member;
};
enum { SEAT_BITS = 14, SEATS = 1 << SEAT_BITS };
static Seat seats[SEATS];

static size_t first_seat(uintptr_t thread) {
  return thread * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SEAT_BITS); /* Fibonacci hashing */
}

/* After a fork, a seat may be in the name of a thread that had this one's number. */
static Seat *take_seat(Member *member) {
  uintptr_t thread = (uintptr_t)pthread_self();
  for (size_t i = first_seat(thread);; i++) {
    Seat *seat = &seats[i % SEATS];
    uintptr_t holder = 0;
    if (atomic_compare_exchange_strong(&seat->thread, &holder, thread) || holder == thread) {
      seat->member = member;
      return seat;
    }
  }
}

static void leave_seat(Seat *seat) {
  atomic_store_explicit(&seat->thread, 0, memory_order_release);
}

static Member *seated(void) {
  uintptr_t thread = (uintptr_t)pthread_self();
  for (size_t i = 0; i < SEATS; i++) {
    const Seat *seat = &seats[(first_seat(thread) + i) % SEATS];
    if (atomic_load_explicit(&seat->thread, memory_order_relaxed) == thread) return seat->member;
  }
  return NULL;
}

#if defined(__x86_64__)
enum { PLAIN_FLOATS = 0x1F80 };
static void relax(void) { __builtin_ia32_pause(); }
static uint64_t swap_float_mode(uint64_t mode) {
  uint32_t before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr((uint32_t)mode);
  return before;
}
#else
enum { PLAIN_FLOATS = 0 };
static void relax(void) { __asm__ volatile("isb"); }
static uint64_t swap_float_mode(uint64_t mode) {
  uint64_t before;
  __asm__ volatile("mrs %0, fpcr\nmsr fpcr, %1" : "=&r"(before) : "r"(mode));
  return before;
}
#endif

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Signals are left to the program's own threads. */
bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
  pthread_attr_t attributes;
  sigset_t blocked, before;
  sigfillset(&blocked);
  const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  bool has_started = !pthread_create(thread, &attributes, function, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return has_started;
}

static bool change(Member *member, int from, int to) {
  return atomic_compare_exchange_strong(&member->mailbox, &from, to);
}

/* Whether the mailbox left `state` soon. Yielding lets a thread that shares this core get on. */
static bool soon_leaves(Member *member, int state) {
  for (int spin = 0; spin < BUSY_SPINS; spin++) {
    if (atomic_load(&member->mailbox) != state) return true;
    relax();
  }
  double start = now();
  while (atomic_load(&member->mailbox) == state) {
    bool is_in_call = atomic_load_explicit(&member->team->is_in_call, memory_order_relaxed);
    if (now() - start > (is_in_call ? AWAKE_IN_A_CALL : AWAKE_AFTER_A_CALL)) return false;
    sched_yield();
  }
  return true;
}

static int do_task(Member *self, Member *owner) {
  Team *team = owner->team;
  self->is_in_task = true;
  int result = owner->task((int)(owner - team->members), &team->group, owner->closure);
  self->is_in_task = false;
  return result;
}

/* A worker that nobody has needed for long ends, so that idle models hold no threads. */
static void serve(Member *self) {
  for (;;) {
    if (change(self, POSTED, RUNNING)) {
      self->result = do_task(self, self);
      atomic_store(&self->mailbox, IDLE);
    }
    if (!soon_leaves(self, IDLE)) change(self, IDLE, ASLEEP);
    while (atomic_load(&self->mailbox) == ASLEEP) {
      long failed = syscall(SYS_futex, &self->mailbox, FUTEX_WAIT_PRIVATE, ASLEEP, &IDLE_LIFE);
      if (failed && errno == ETIMEDOUT && change(self, ASLEEP, ABSENT)) return;
    }
    if (atomic_load(&self->mailbox) == DISMISSED) return;
  }
}

static void *work(void *member) {
  Member *self = member;
  Seat *seat = take_seat(self);
  swap_float_mode(PLAIN_FLOATS);
  syscall(SYS_sched_setaffinity, 0, sizeof self->team->cpus, &self->team->cpus);
  serve(self);
  leave_seat(seat);
  return NULL;
}

static void post(Member *member, int state) {
  int before = atomic_exchange(&member->mailbox, state);
  if (before == ASLEEP) syscall(SYS_futex, &member->mailbox, FUTEX_WAKE_PRIVATE, 1);
  if (member->has_thread && (before == ABSENT || state == DISMISSED)) {
    pthread_join(member->thread, NULL);
    member->has_thread = false;
  }
  if (before == ABSENT && state == POSTED)
    member->has_thread = start_thread(&member->thread, work, member);
}

static int collect(Member *self, Member *member) {
  if (change(member, POSTED, member->has_thread ? IDLE : ABSENT)) return do_task(self, member);
  if (!soon_leaves(member, RUNNING))
    while (atomic_load(&member->mailbox) == RUNNING) nanosleep(&NAP, NULL);
  return member->result;
}

/* A forked child has the team's memory, but not its threads. */
static void notice_fork(Team *team) {
  pid_t process = getpid();
  team->knows_process = true;
  if (process == team->process) return;
  team->process = process;
  topi_usable_cpus(&team->cpus);
  for (int i = 1; i < team->group.task_count; i++) {
    team->members[i].has_thread = false;
    atomic_store(&team->members[i].mailbox, ABSENT);
  }
}

Team *team_new(int threads) {
  Block memory;
  size_t size = sizeof(Team) + (size_t)threads * sizeof(Member);
  if (!block_allocate(&memory, size + _Alignof(Team))) return NULL;
  Team *team = (void *)((char *)memory.data + (-(uintptr_t)memory.data & (_Alignof(Team) - 1)));
  memset(team, 0, size);
  team->memory = memory;
  team->group.task_count = threads;
  for (int i = 0; i < threads; i++) team->members[i].team = team;
  return team;
}

void team_free(Team *team) {
  if (!team) return;
  if (team->process) notice_fork(team);
  for (int i = 0; i < team->group.task_count; i++) {
    post(&team->members[i], DISMISSED);
    arena_free(&team->members[i].scratch);
  }
  free(team->memory.allocation);
}

/* With the caller's own float mode, a result would depend on which thread ran a piece. */
void team_enter(Team *team) {
  team->callers_seat = take_seat(team->members);
  team->knows_process = false;
  team->callers_float_mode = swap_float_mode(PLAIN_FLOATS);
  atomic_store_explicit(&team->is_in_call, true, memory_order_relaxed);
}

/* If a kernel `has_failed`, gives its status and message. Such a kernel returns no scratch. */
int team_leave(Team *team, bool has_failed, char *error) {
  atomic_store_explicit(&team->is_in_call, false, memory_order_relaxed);
  swap_float_mode(team->callers_float_mode);
  leave_seat(team->callers_seat);
  if (!has_failed) return TOPI_OK;
  int status = fail(error, TOPI_FAILED, "a kernel failed");
  for (int i = team->group.task_count - 1; i >= 0; i--) {
    Member *member = &team->members[i];
    if (member->status) status = fail(error, member->status, "%s", member->message);
    member->status = TOPI_OK;
    arena_reset(member->scratch);
  }
  return status;
}

/* A tuner's library has no context: its kernels are called directly, one at a time. */
extern const int64_t topi_standing_threads __attribute__((weak));
static Team *standing;

__attribute__((destructor)) static void dismiss_standing_team(void) { team_free(standing); }

static Member *current(void) {
  Member *self = seated();
  if (self) return self;
  if (!standing && &topi_standing_threads) standing = team_new((int)topi_standing_threads);
  if (!standing) abort();
  return take_seat(standing->members)->member;
}

static int launch(Task task, void *closure, int task_count) {
  (void)task_count; /* our kernels leave it to the pool */
  Member *self = current();
  Team *team = self->team;
  int count = team->group.task_count;
  if (count == 1 || self->is_in_task) return task(0, &(Group){NULL, 1}, closure);
  if (!team->knows_process) notice_fork(team);
  for (int i = 0; i < count; i++) {
    team->members[i].task = task;
    team->members[i].closure = closure;
    if (i) post(&team->members[i], POSTED);
  }
  int result = do_task(self, self);
  for (int i = 1; i < count; i++) result |= collect(self, &team->members[i]);
  return result;
}

static void note_failure(const char *kind, const char *const *parts, int32_t count) {
  Member *member = current();
  if (member->status) return;
  member->status = !strcmp(kind, "MemoryError")  ? TOPI_NO_MEMORY
                   : !strcmp(kind, "ValueError") ? TOPI_BAD_VALUE
                   : !strcmp(kind, "TypeError")  ? TOPI_BAD_TYPE
                                                 : TOPI_FAILED;
  member->message[0] = '\0';
  for (int32_t i = 0; i < count; i++)
    if (parts[i]) strncat(member->message, parts[i], LONGEST_MESSAGE - 1 - strlen(member->message));
}

static void *take_scratch(int device, int index, uint64_t size, int code, int bits) {
  (void)device, (void)index, (void)code, (void)bits;
  void *data = arena_take(&current()->scratch, size);
  const char *message = "cannot allocate the memory that a kernel needs";
  if (!data) note_failure("MemoryError", &message, 1);
  return data;
}

static int give_back_scratch(int device, int index, void *data) {
  (void)device, (void)index;
  arena_give_back(current()->scratch, data);
  return 0;
}

static int find_function(void *module, const char *name, void **function) {
  (void)module, (void)function;
  const char *parts[] = {"a kernel calls ", name, ", but a model holds only generated code"};
  note_failure("RuntimeError", parts, 3);
  return -1;
}

/* The names by which TVM's kernels reach all this. TVM's own loader would fill the pointers. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
int (*__TVMBackendParallelLaunch)(Task, void *, int) = launch;
void *(*__TVMBackendAllocWorkspace)(int, int, uint64_t, int, int) = take_scratch;
int (*__TVMBackendFreeWorkspace)(int, int, void *) = give_back_scratch;
int (*__TVMBackendGetFuncFromEnv)(void *, const char *, void **) = find_function;

int _ZN3tvm7runtime9threading10NumThreadsEv(void) { return current()->team->group.task_count; }
/* NOLINTEND(bugprone-reserved-identifier) */

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
  note_failure(kind, parts, count);
}

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) {
  note_failure(kind, &message, 1);
}
