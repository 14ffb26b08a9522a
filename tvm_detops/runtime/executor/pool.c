/* The threads that share large calls. They start when first needed, take no signals, and sleep when idle. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Waking a thread is slow, so a worker polls a while for the next call, and a caller for the parts that still run. */
#define WORKER_POLLS_SECONDS 200e-6
#define CALLER_POLLS_SECONDS 1e-3

typedef struct job {
  void (*run)(void* context, int part);
  void* context;
  int parts, begun;
  atomic_int unfinished;
  struct job* next;
} job;

static struct {
  pthread_mutex_t lock;
  pthread_cond_t offered, finished;
  job* _Atomic open; /* the jobs that have a part which has not begun */
  int workers;
} pool;

/* Also for a forked child, which has none of the workers. */
static void reset_pool(void) {
  pthread_mutex_init(&pool.lock, NULL);
  pthread_cond_init(&pool.offered, NULL);
  pthread_cond_init(&pool.finished, NULL);
  pool.open = NULL;
  pool.workers = 0;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The lock is held only briefly, and to sleep for it would cost more than the rest of a shared call. */
static void lock_pool(void) {
  for (int tries = 0; tries < 1000; ++tries)
    if (!pthread_mutex_trylock(&pool.lock)) return;
  pthread_mutex_lock(&pool.lock);
}

/* Runs the job's next part. It is called with the lock, and returns with it. */
static void run_next_part(job* own) {
  int part = own->begun++;
  if (own->begun == own->parts) {
    job* before = pool.open;
    while (before != own && before->next != own) before = before->next;
    if (before == own) pool.open = own->next;
    else before->next = own->next;
  }
  pthread_mutex_unlock(&pool.lock);
  own->run(own->context, part);
  lock_pool();
  /* From here on the caller may return, and take the job with it. */
  if (!--own->unfinished) pthread_cond_broadcast(&pool.finished);
}

static void* work(void* unused) {
  pthread_setname_np(pthread_self(), "tvm_detops");
  for (;;) {
    for (double end = now() + WORKER_POLLS_SECONDS; !pool.open && now() < end;) sched_yield();
    lock_pool();
    if (!pool.open) pthread_cond_wait(&pool.offered, &pool.lock);
    while (pool.open) run_next_part(pool.open);
    pthread_mutex_unlock(&pool.lock);
  }
  return unused;
}

static void start_workers(int count) {
  sigset_t all, usual;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &usual);
  for (pthread_t thread; pool.workers < count && !pthread_create(&thread, NULL, work, NULL); ++pool.workers)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

/* Whoever comes first runs a part, so the caller never waits for a worker that has not begun, or could not start. */
static void run_parts(void (*run)(void*, int), void* context, int parts) {
  job own = {run, context, parts, 0, parts, NULL};
  lock_pool();
  if (pool.workers < parts - 1) start_workers(parts - 1);
  own.next = pool.open;
  pool.open = &own;
  for (int part = 1; part < parts; ++part) pthread_cond_signal(&pool.offered);
  while (own.begun < parts) run_next_part(&own);
  pthread_mutex_unlock(&pool.lock);
  for (double end = now() + CALLER_POLLS_SECONDS; own.unfinished && now() < end;) sched_yield();
  if (!own.unfinished) return;
  lock_pool();
  while (own.unfinished) pthread_cond_wait(&pool.finished, &pool.lock);
  pthread_mutex_unlock(&pool.lock);
}
