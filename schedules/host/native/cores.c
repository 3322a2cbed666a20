/* The cores that the process may use: its affinity, less second threads, within its quota. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"

enum { LONGEST_PATH = 4096 };

/* Told to bind its threads, OpenMP pins the main one as it loads. Its places are the old mask. */
static void add_places_of_openmp(cpu_set_t *cpus) {
  if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY")) return;
  int (*count_places)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_num_places");
  int (*count_cpus)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
  void (*list)(int, int *) = (void (*)(int, int *))dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
  if (!count_places || !count_cpus || !list) return;
  for (int place = 0; place < count_places(); place++) {
    int listed[CPU_SETSIZE], count = count_cpus(place);
    if (count > CPU_SETSIZE) continue;
    list(place, listed);
    for (int i = 0; i < count; i++) CPU_SET((size_t)listed[i], cpus);
  }
}

/* By process id: 0 would mean the calling thread, which its owner may have pinned. */
void topi_usable_cpus(cpu_set_t *cpus) {
  CPU_ZERO(cpus);
  if (syscall(SYS_sched_getaffinity, getpid(), sizeof *cpus, cpus) < 0)
    for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) CPU_SET((size_t)cpu, cpus);
  add_places_of_openmp(cpus);
}

/* The first two numbers in a file, or -1 for each that is not there. */
static void read_numbers(const char *folder, const char *name, long numbers[2]) {
  char text[LONGEST_PATH + 64];
  numbers[0] = numbers[1] = -1;
  (void)snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file) return;
  char *rest = fgets(text, sizeof text, file);
  (void)fclose(file);
  for (int i = 0; rest && i < 2; i++) {
    char *start = rest;
    long number = strtol(start, &rest, 10);
    if (rest != start) numbers[i] = number;
  }
}

static int physical_cores(const char *root, const cpu_set_t *cpus) {
  cpu_set_t firsts;
  CPU_ZERO(&firsts);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (!CPU_ISSET(cpu, cpus)) continue;
    char folder[LONGEST_PATH];
    long siblings[2];
    (void)snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%zu/topology", root, cpu);
    read_numbers(folder, "thread_siblings_list", siblings);
    bool is_known = siblings[0] >= 0 && siblings[0] < CPU_SETSIZE;
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it loses the bound in the division */
    CPU_SET(is_known ? (size_t)siblings[0] : cpu, &firsts);
  }
  return CPU_COUNT(&firsts);
}

/* A quota binds all the groups below it, and a container sees its own group at the top. */
static long within_group(long cores, const char *root, const char *group, bool is_version_2) {
  char folder[LONGEST_PATH];
  int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, is_version_2 ? "" : "/cpu");
  if (top >= LONGEST_PATH) return cores;
  (void)snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
  for (;;) {
    long quota[2], period[2];
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!is_version_2) read_numbers(folder, "cpu.cfs_period_us", period);
    if (quota[0] > 0 && period[0] > 0 && (quota[0] - 1) / period[0] < cores)
      cores = (quota[0] - 1) / period[0] + 1;
    char *last = strrchr(folder + top, '/');
    if (!last) return cores;
    *last = '\0';
  }
}

static bool names_cpu(char *controllers) {
  for (const char *name; (name = strsep(&controllers, ","));)
    if (!strcmp(name, "cpu")) return true;
  return false;
}

static long within_quota(long cores, const char *root) {
  char line[LONGEST_PATH];
  (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *file = fopen(line, "re");
  if (!file) return cores;
  while (fgets(line, sizeof line, file)) { /* id:controllers:group */
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":");
    const char *group = strsep(&rest, "\n");
    if (!group) continue;
    bool is_version_2 = !*controllers;
    if (is_version_2 || names_cpu(controllers))
      cores = within_group(cores, root, group, is_version_2);
  }
  (void)fclose(file);
  return cores;
}

/* `root` is the folder that holds /proc and /sys. */
int topi_usable_cores(const char *root, bool counts_siblings) {
  cpu_set_t cpus;
  topi_usable_cpus(&cpus);
  long cores = within_quota(counts_siblings ? CPU_COUNT(&cpus) : physical_cores(root, &cpus), root);
  return cores < 1 ? 1 : (int)cores;
}
