/* Bare-metal firmware that runs net.c from x.bin to y.bin, through Arm semihosting. */
#include "net.h"

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };

static int host(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int host3(int operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    const uintptr_t arguments[] = {a, b, c};
    return host(operation, arguments);
}

static __attribute__((noinline)) void run(void)
{
    const int input = host3(OPEN, (uintptr_t) "x.bin", 1, 5);
    const int output = host3(OPEN, (uintptr_t) "y.bin", 5, 5);
    float y[NET_OUTPUT_SIZE];
#ifdef NET_WINDOW
    INPUT_TYPE x[NET_WINDOW * NET_INPUT_SIZE];
#else
    INPUT_TYPE x[NET_INPUT_SIZE];
    net_state state;
    net_reset(&state);
#endif
    while (host3(READ, input, (uintptr_t)x, sizeof x) == 0) {
#ifdef NET_WINDOW
        net_predict(x, y);
#else
        net_step(&state, x, y);
#endif
        host3(WRITE, output, (uintptr_t)y, sizeof y);
    }
}

void start(void)
{
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* switch the floating-point unit on */
    __asm__ volatile("dsb\n isb" ::: "memory");
    run();
    host(EXIT, (void *)FINISHED);
}

static void fault(void) { host(EXIT, (void *)FAILED); }

extern char stack_top[];
static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors __attribute__((section(".vectors"), used)) = {stack_top, {start, fault, fault}};
