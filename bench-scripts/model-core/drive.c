/* When the adapter runs. No entry point is wrapped, so a program that bypasses the provider is seen alike.
 *
 * thread     A thread watches the doorbell records. The program runs at native speed.
 * trap       Each store to a doorbell register faults, and the adapter runs there and then. Doorbells are checked and counted.
 * ping       As trap, and the CPU's trap flag counts a window of pings. Each doorbell is held until its answer is in.
 * callgrind  The adapter runs at the first look at a CQ after a post. A window of messages is dumped.
 * step       Likewise, but the CPU's trap flag counts the window's instructions, and doorbells trap too.
 */
#include "model.h"
#include <signal.h>
#include <sys/prctl.h>
#include <ucontext.h>
#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_ZERO_STATS require(false, "built without valgrind's headers")
#define CALLGRIND_DUMP_STATS
#endif

uint64_t total_sends, total_receives;
struct counts counted;
static struct sigaction earlier;

/* Where doorbells trap, this is left with retries, flushes and events. */
static void *watch(void *unused)
{
	prctl(PR_SET_TIMERSLACK, 1000);
	for (unsigned idle = 0;; idle++) {
		lock();
		bool worked = adapter_pass();
		unlock();
		idle = worked ? 0 : idle;
		/* Spinning pays only for a sink. Otherwise both ends spin too, and need the cores. */
		if (mode != THREAD || idle > (sink ? 2000 : 20))
			usleep(mode == THREAD ? 20 : 200);
	}
	return unused;
}

/* Counting covers a window in mid-run, so that set-up and tear-down need not be subtracted. */
static enum { BEFORE, INSIDE, AFTER } window;

static void move_window(void)
{
	static uint64_t start;
	const uint64_t length = mode == STEP ? 1024 : 16384, messages = total_sends > total_receives ? total_sends : total_receives;
	if (window == BEFORE && messages >= 2 * length) {
		window = INSIDE;
		start = messages;
		memset(&counted, 0, sizeof counted);
		if (mode == CALLGRIND)
			CALLGRIND_ZERO_STATS;
	} else if (window == INSIDE && messages >= start + length) {
		window = AFTER;
		if (mode == CALLGRIND) {
			CALLGRIND_DUMP_STATS;
			say("window messages=%lu", messages - start);
		} else {
			say("window messages=%lu instructions=%lu locked=%lu fences=%lu doorbells=%lu blueflames=%lu", messages - start,
			    counted.instructions, counted.locked, counted.fences, counted.doorbells, counted.blueflames);
		}
	}
}

/* While counting, either a write to a doorbell record faults or a read of a CQ does, and each fault swaps them. */
static enum guard guarded;

bool protect(uint64_t start, size_t length, int protection, const void *address)
{
	mprotect((void *)start, length, protection);
	return (uint64_t)address - start < length;
}

/* Returns whether the address is in any memory that is ever guarded. */
bool drive_guard(enum guard wanted, const void *address)
{
	const int open = PROT_READ | PROT_WRITE;
	if (!counting())
		return false;
	guarded = wanted;
	return protect_queues(wanted == RECORDS ? PROT_READ : open, wanted == CQS ? PROT_NONE : open, address);
}

static bool swap_guards(const void *address)
{
	const bool polls = guarded == CQS;
	if (!drive_guard(NOTHING, address))
		return false;
	if (polls) {
		lock();
		adapter_pass();
		move_window();
		unlock();
	}
	drive_guard(polls ? RECORDS : CQS, NULL);
	return true;
}

#ifdef __x86_64__
enum { TRAP_FLAG = 0x100 };

/* The page stays shut, or other threads' doorbells would slip past. The store is bent to `landed` and stepped over. */
static __thread struct {
	_Alignas(64) uint64_t landed[LANDED_WORDS];
	char *line;
	greg_t bend;
	int base;
} store __attribute__((tls_model("initial-exec")));

/* The base register of a move to memory, in its plain, SSE, AVX or AVX-512 encoding. */
static int base_register(const uint8_t *code)
{
	static const int registers[] = { REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
					 REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15 };
	while (*code == 0x66 || *code == 0xf2 || *code == 0xf3)
		code++;
	bool high = *code >> 4 == 4 ? *code++ & 1 : (*code == 0xc4 || *code == 0x62) && !(code[1] & 0x20);
	code += *code == 0x62 ? 5 : *code == 0xc4 ? 4 : *code == 0xc5 ? 3 : *code != 0x0f ? 1 : code[1] == 0x38 ? 3 : 2;
	return registers[high * 8 + ((*code & 7) == 4 ? code[1] & 7 : *code & 7)];
}

static void bend_store(greg_t *registers, char *address)
{
	require(!store.line, "cannot follow the instruction at %p that rings a doorbell", (void *)registers[REG_RIP]);
	store.line = (char *)((uintptr_t)address & -64);
	store.bend = (char *)memset(store.landed, 0, sizeof store.landed) - store.line;
	store.base = base_register((uint8_t *)registers[REG_RIP]);
	registers[store.base] += store.bend;
	registers[REG_EFL] |= TRAP_FLAG;
}

/* A sample runs from the last reading of the clock before a doorbell to the first one after it. */
static struct { uint64_t readings, last_reading, samples, instructions; bool open; } timed;

static void note_clock_reading(void)
{
	if (timed.open) {
		timed.samples++;
		timed.instructions += counted.instructions - timed.last_reading;
	}
	timed.open = false;
	timed.readings++;
	timed.last_reading = counted.instructions;
}

static uint64_t arrivals(void)
{
	uint64_t total = 0;
	for (int at = 0; at < own_qp_count; at++)
		total += own_qps[at]->seen.arrivals;
	return total;
}

/* The program stands still meanwhile, so its first look finds the answer and no spin is counted. */
static void await_answer(uint64_t arrivals_before)
{
	enum { PAUSE_US = 50, TRIES = 200000 };
	for (int tries = 0; arrivals() == arrivals_before; tries++) {
		require(tries < TRIES, "no answer to a ping; the ping mode is for one end of a latency test");
		unlock();
		usleep(PAUSE_US);
		lock();
	}
}

/* Called, with the lock held, after the doorbell of each ping. The window skips set-up and warm-up. */
static void after_ping(uint64_t arrivals_before)
{
	enum { FIRST = 512, LENGTH = 64 };
	if (window == BEFORE && total_sends >= FIRST) {
		window = INSIDE;
		memset(&counted, 0, sizeof counted);
	} else if (window == INSIDE && counted.doorbells == LENGTH) {
		window = AFTER;
		say("window messages=%d instructions=%lu locked=%lu fences=%lu doorbells=%lu readings=%lu samples=%lu sampled=%lu", LENGTH,
		    counted.instructions, counted.locked, counted.fences, counted.doorbells, timed.readings, timed.samples, timed.instructions);
	}
	if (window != INSIDE)
		return;
	timed.open = timed.readings;
	/* A read or an atomic has been answered by now, since the adapter needs no help from the peer. */
	if (!doorbell_fetched())
		await_answer(arrivals_before);
}

/* Locked instructions and fences each cost tens of others. */
static void classify(const uint8_t *code)
{
	code += *code == 0x66;
	const uint8_t *opcode = code + (*code >> 4 == 4);
	counted.locked += *code == 0xf0 || ((*opcode & 0xfe) == 0x86 && opcode[1] < 0xc0);
	counted.fences += code[0] == 0x0f && code[1] == 0xae && code[2] >= 0xe8;
	const bool rdtsc = code[0] == 0x0f && code[1] == 0x31, rdtscp = code[0] == 0x0f && code[1] == 0x01 && code[2] == 0xf9;
	if (rdtsc || rdtscp)
		note_clock_reading();
}

static void on_step(int signal, siginfo_t *information, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	counted.instructions++;
	if (store.line) {
		const int error = errno;
		registers[store.base] -= store.bend;
		lock();
		const uint64_t doorbells_before = counted.doorbells, arrivals_before = arrivals();
		doorbell_store(store.line, store.landed);
		if (mode == PING && counted.doorbells != doorbells_before)
			after_ping(arrivals_before);
		unlock();
		store.line = NULL;
		errno = error;
	}
	if (window == INSIDE)
		classify((uint8_t *)registers[REG_RIP]);
	else
		registers[REG_EFL] &= ~TRAP_FLAG;
}
#endif

/* The cost script has callgrind leave this out by name, which works only for a function that is called. */
static __attribute__((noipa)) void model_fault(siginfo_t *information, void *context)
{
	const int error = errno;
#ifdef __x86_64__
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	if (is_doorbell(information->si_addr))
		return bend_store(registers, information->si_addr);
#endif
	if (!swap_guards(information->si_addr))
		sigaction(SIGSEGV, &earlier, NULL); /* a real fault, which now repeats for its own handler */
#ifdef __x86_64__
	if (mode == STEP && window == INSIDE)
		registers[REG_EFL] |= TRAP_FLAG;
#endif
	errno = error;
}

static void on_fault(int signal, siginfo_t *information, void *context)
{
	model_fault(information, context);
}

void drive_start(void)
{
	if (mode != THREAD)
		sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO }, &earlier);
#ifdef __x86_64__
	if (doorbells_trap())
		sigaction(SIGTRAP, &(struct sigaction){ .sa_sigaction = on_step, .sa_flags = SA_SIGINFO }, NULL);
#else
	require(!doorbells_trap(), "the trap, ping and step modes need x86-64");
#endif
	if (counting())
		return;
	/* The program's signals are not for this thread. */
	sigset_t all, before;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	require(!pthread_create(&thread, NULL, watch, NULL), "no thread for the adapter");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
